/* Appends fixed-size records to a mapped ring file per thread. probe/wire.py mirrors these layouts.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum type { BEGIN = 1, END, DETAIL, TEXT, NOTE, STEP, DEVICE, PLACE, COUNTER };
enum kind {
    KIND_OP = 1,
    KIND_ANNOTATION,
    KIND_COLLECTIVE,
    KIND_KERNEL,
    KIND_MEMCPY,
    KIND_MEMSET,
    KIND_RUNTIME,
    KIND_OPENMP,
    KIND_MPI,
    KIND_IO,
    KIND_FUNCTION,
};
enum phase {
    PHASE_NONE,
    PHASE_FORWARD = 2,
    PHASE_BACKWARD,
    PHASE_COMMUNICATION,
    PHASE_INFERENCE = 6
};
enum state { WAITING, RECORDING, STOPPED };
enum probe { PROBE_IO = 1, PROBE_OPENMP = 2, PROBE_MPI = 4, PROBE_OPENCL = 8, PROBE_CUDA = 16 };

/*            time     key      name          value
   BEGIN      start    pairing  name          correlation, or an MPI collective's sequence + 1
   END        end      pairing  bytes + 1     peer + 1   (both 0 unless learnt during the call)
   DETAIL     bytes    group    inputs        peer + 1   (follows a BEGIN)
   DEVICE     start    end      name          correlation
   PLACE      bytes    device   stream        -          (follows a DEVICE)
   COUNTER    time     reading  name          device + 1 */
struct record {
    int64_t time;
    uint64_t key;
    uint64_t name;
    uint8_t type, kind, phase, flags;
    uint32_t value;
};

/* Shared by every process on the node and by the recorder. */
struct control {
    volatile int64_t state, heartbeat, recorder, freed, allocated, dropped;
    volatile int64_t wanted_at, flushed_at, skipped, steady_ticks;
};

/* The first page of a ring file. Head and tail count records and never wrap. */
struct header {
    uint64_t head, closed, capacity, tid, pid, parent, namespace, started;
    uint64_t tail;
};

#define KNOWN_TEXTS 2048

struct ring {
    struct header *header;
    struct record *records;
    uint64_t head, limit, mask;
    int64_t retry_at;
    struct {
        uint64_t ticks, valid_for, scale, base_ticks;
        int64_t time, base_time, last;
    } clock;
    uint64_t known[KNOWN_TEXTS];
};

/* PyTorch's budget. Operators are recorded until `count` reaches `stop_at`. While `window` is set,
   ticks resume them for that many operators after each rest. */
struct meter {
    volatile int64_t count, stop_at, since, window, rest, resume_at, active, ranges, governs;
};

extern EXPORT struct control *rg_control;
extern EXPORT struct meter rg_meter;
extern volatile int paused;
extern __thread struct ring *own_ring;
extern __thread volatile bool writing; /* A signal handler must not write amid a record. */

static inline int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

int64_t set_clock(struct ring *ring);

/* now() at half the price: the cycle counter, set against the clock every 0.1 ms. */
static inline int64_t stamp(struct ring *ring) {
#ifdef __x86_64__
    uint64_t ticks = __builtin_ia32_rdtsc() - ring->clock.ticks;
    int64_t time = LIKELY(ticks < ring->clock.valid_for)
                       ? ring->clock.time + (int64_t)(ticks * ring->clock.scale >> 32)
                       : set_clock(ring);
#else
    int64_t time = now();
#endif
    return ring->clock.last = time > ring->clock.last ? time : ring->clock.last + 1;
}

static inline bool listening(void) { return rg_control->state != STOPPED && !paused; }
static inline bool wanted(int probe) { return listening() && !(rg_control->skipped & probe); }
static inline bool recording(int probe) { return wanted(probe) && rg_control->state == RECORDING; }

struct ring *make_room(uint64_t count);

/* The calling thread's ring with `count` free slots, or NULL when they must be dropped. */
static inline struct ring *reserve(uint64_t count) {
    if (UNLIKELY(writing)) return NULL;
    writing = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    struct ring *ring = own_ring;
    return LIKELY(ring && ring->head + count <= ring->limit) ? ring : make_room(count);
}

static inline struct record *next(struct ring *ring) {
    return &ring->records[ring->head++ & ring->mask];
}

/* Ends what reserve began. Its records become visible together. */
static inline void publish(struct ring *ring) {
    __atomic_store_n(&ring->header->head, ring->head, __ATOMIC_RELEASE);
    writing = false;
}

/* Writes a record and, unless it is NULL, its companion. A time of 0 means now. */
static inline int64_t emit_with(struct record record, const struct record *companion) {
    struct ring *ring = reserve(2);
    if (UNLIKELY(!ring)) return now();
    if (!record.time) record.time = stamp(ring);
    *next(ring) = record;
    if (companion) *next(ring) = *companion;
    publish(ring);
    return record.time;
}

static inline int64_t emit(struct record record) { return emit_with(record, NULL); }

static inline int64_t begin(const void *key, uint64_t name, int kind, uint32_t correlation) {
    return emit((struct record){0, (uintptr_t)key, name, BEGIN, kind, 0, 0, correlation});
}

static inline int64_t end(const void *key) {
    return emit((struct record){.key = (uintptr_t)key, .type = END});
}

/* The id of a text, which this thread writes out unless it did so lately. */
uint64_t intern(const char *text, size_t length);
uint64_t intern_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a name that is used often: `id` remembers it. */
static inline uint64_t intern_once(uint64_t *id, const char *text) {
    return LIKELY(*id) ? *id : (*id = intern(text, strlen(text)));
}

/* Says that a runtime is recorded in this process, or why it is not. */
void note_runtime(const char *runtime, const char *gap);

void note_peak_memory(int64_t time);

EXPORT void rg_counter(int64_t time, const char *name, uint64_t reading, uint32_t device);
EXPORT int rg_open(const char *folder);
EXPORT void rg_note(const char *python_literal);
EXPORT void rg_begin(uint64_t key, const char *name, int kind, int phase);
EXPORT void rg_end(uint64_t key);
EXPORT void rg_device(int64_t start, int64_t end, uint64_t name, int kind, uint32_t correlation,
                      int64_t bytes, uint64_t device, uint64_t stream);
