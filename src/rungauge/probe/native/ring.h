/* Appends fixed-size records to a mapped ring file per thread. probe/wire.py mirrors these layouts. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)

enum type { BEGIN = 1, END, DETAIL, TEXT, NOTE, STEP };
enum kind { KIND_OP = 1, KIND_ANNOTATION, KIND_COLLECTIVE, KIND_RUNTIME = 7 };
enum phase { PHASE_NONE, PHASE_FORWARD = 2, PHASE_BACKWARD, PHASE_INFERENCE = 6 };
enum state { WAITING, RECORDING, STOPPED };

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
    uint64_t known[KNOWN_TEXTS];
};

extern EXPORT struct control *rg_control;
extern volatile int paused;
extern __thread struct ring *own_ring;

static inline int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static inline int listening(void) { return rg_control->state != STOPPED && !paused; }

struct ring *make_room(uint64_t count);

/* The calling thread's ring with `count` free slots, or NULL when they must be dropped. */
static inline struct ring *reserve(uint64_t count) {
    struct ring *ring = own_ring;
    return LIKELY(ring && ring->head + count <= ring->limit) ? ring : make_room(count);
}

static inline struct record *next(struct ring *ring) {
    return &ring->records[ring->head++ & ring->mask];
}

/* Records written between two calls become visible together. */
static inline void publish(struct ring *ring) {
    __atomic_store_n(&ring->header->head, ring->head, __ATOMIC_RELEASE);
}

static inline void emit(struct record record) {
    struct ring *ring = reserve(1);
    if (LIKELY(ring)) {
        *next(ring) = record;
        publish(ring);
    }
}

/* The id of a text, which this thread writes out unless it did so lately. */
uint64_t intern(const char *text, size_t length);

EXPORT void rg_begin(uint64_t key, const char *name, int kind, int phase);
EXPORT void rg_end(uint64_t key);
