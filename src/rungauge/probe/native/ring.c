#define _GNU_SOURCE
#include "ring.h"
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HEADER_BYTES 4096
#define FIRST_CAPACITY 1024
#define LARGEST_CAPACITY (512 * 1024)
#define LONGEST_NAME 4096
#define TEXT_PER_RECORD 16

/* Unread rings may take this much of the node, and far less once the recorder is silent. */
#define BACKLOG_BYTES (512LL << 20)
#define ORPHAN_BACKLOG_BYTES (64LL << 20)
#define SILENCE_NS 10000000000LL
#define RETRY_NS 100000000LL

static struct control no_spool = {.state = STOPPED};

EXPORT struct control *rg_control = &no_spool;
EXPORT struct meter rg_meter;
EXPORT char rg_spool[512];
volatile int paused;
__thread struct ring *own_ring;
__thread volatile bool writing;

static pthread_key_t on_thread_exit;
static struct header identity;
static long inherited_peak;

/* The pid, its namespace and the start time name a process for good. */
static void identify(void) {
    char text[512];
    identity.pid = getpid();
    identity.parent = getppid();
    ssize_t length = readlink("/proc/self/ns/pid", text, sizeof text - 1);
    text[length > 0 ? length : 0] = 0;
    identity.namespace = length > 0 ? strtoull(text + strlen("pid:["), NULL, 10) : 0;
    read_text("/proc/self/stat", text, sizeof text);
    char *field = strrchr(text, ')');
    for (int skipped = 0; field && skipped < 20; skipped++) field = strchr(field + 1, ' ');
    identity.started = field ? strtoull(field, NULL, 10) : 0;
    /* Under Yama only ancestors may read a process, and the recorder is not always one. */
    if (rg_control->recorder) prctl(0x59616d61 /* PR_SET_PTRACER */, rg_control->recorder, 0, 0, 0);
}

static size_t file_bytes(uint64_t capacity) {
    return HEADER_BYTES + capacity * sizeof(struct record);
}

static int affordable(size_t bytes) {
    int silent = now() - rg_control->heartbeat > SILENCE_NS;
    int64_t backlog = rg_control->allocated - rg_control->freed + bytes;
    struct statvfs disk;
    if (backlog > (silent ? ORPHAN_BACKLOG_BYTES : BACKLOG_BYTES)) return 0;
    /* Going past this limit would kill the job with SIGXFSZ. */
    struct rlimit largest;
    if (getrlimit(RLIMIT_FSIZE, &largest) || largest.rlim_cur < bytes) return 0;
    /* The job may need this file system too. */
    return !statvfs(rg_spool, &disk) &&
           (!disk.f_blocks || disk.f_bavail * disk.f_frsize > 8 * bytes);
}

static struct header *map_ring(uint64_t capacity) {
    size_t bytes = file_bytes(capacity);
    if (!affordable(bytes)) return NULL;
    long tid = syscall(SYS_gettid);
    char path[sizeof rg_spool + 64];
    snprintf(path, sizeof path, "%s/%020lld-%ld.ring", rg_spool, (long long)now(), tid);
    int file = open_file(path, O_RDWR | O_CREAT | O_EXCL);
    if (file < 0) return NULL;
    /* Blocks are claimed now, so that a full disk is an error here and never a SIGBUS later. */
    struct header *header = MAP_FAILED;
    if (!posix_fallocate(file, 0, bytes))
        header = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    close_file(file);
    if (header == MAP_FAILED) {
        unlink(path);
        return NULL;
    }
    __atomic_add_fetch(&rg_control->allocated, bytes, __ATOMIC_RELAXED);
    *header = identity;
    header->tid = tid;
    __atomic_store_n(&header->capacity, capacity, __ATOMIC_RELEASE);
    return header;
}

static void retire(struct ring *ring) {
    if (!ring->header) return;
    __atomic_store_n(&ring->header->closed, 1, __ATOMIC_RELEASE);
    munmap(ring->header, file_bytes(ring->mask + 1));
}

/* A thread never waits for the recorder: when its ring is full it moves on to a larger one. */
static int advance(struct ring *ring, uint64_t count) {
    uint64_t capacity = ring->header ? (ring->mask + 1) * 4 : FIRST_CAPACITY;
    if (capacity > LARGEST_CAPACITY) capacity = LARGEST_CAPACITY;
    while (capacity < count) capacity *= 4;
    if (now() < ring->retry_at) return 0;
    /* The file keeps its records. The job's memory should never hold both rings. */
    if (ring->header) madvise(ring->header, file_bytes(ring->mask + 1), MADV_DONTNEED);
    struct header *header = map_ring(capacity);
    if (!header) {
        ring->retry_at = now() + RETRY_NS;
        return 0;
    }
    retire(ring);
    ring->header = header;
    ring->records = (struct record *)((char *)header + HEADER_BYTES);
    ring->head = 0;
    ring->limit = capacity;
    ring->mask = capacity - 1;
    return 1;
}

/* Not from malloc, which a signal handler's write may have interrupted. */
static struct ring *new_ring(void) {
    void *ring =
        mmap(NULL, sizeof *own_ring, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (ring == MAP_FAILED) return NULL;
    pthread_setspecific(on_thread_exit, ring);
    return own_ring = ring;
}

struct ring *make_room(uint64_t count) {
    int saved_errno = errno;
    struct ring *ring = NULL;
    if (rg_control->state != STOPPED) {
        ring = own_ring ? own_ring : new_ring();
        if (ring && ring->header)
            ring->limit = __atomic_load_n(&ring->header->tail, __ATOMIC_ACQUIRE) + ring->mask + 1;
        if (!ring || (ring->head + count > ring->limit && !advance(ring, count))) {
            __atomic_add_fetch(&rg_control->dropped, 1, __ATOMIC_RELAXED);
            ring = NULL;
        }
    }
    errno = saved_errno;
    writing = ring != NULL;
    return ring;
}

#ifdef __x86_64__
int64_t set_clock(struct ring *ring) {
    uint64_t before = __builtin_ia32_rdtsc();
    int64_t time = now();
    uint64_t ticks = __builtin_ia32_rdtsc();
    ring->clock.valid_for = 0;
    if (!rg_control->steady_ticks || ticks - before > 1000) return time; /* Or interrupted. */
    int64_t elapsed = time - ring->clock.base_time;
    if (elapsed > 5000000) {
        if (ring->clock.base_time)
            ring->clock.scale = elapsed * 0x1p32 / (ticks - ring->clock.base_ticks);
        ring->clock.base_time = time;
        ring->clock.base_ticks = ticks;
    }
    ring->clock.time = time;
    ring->clock.ticks = ticks;
    if (ring->clock.scale) ring->clock.valid_for = 250000;
    return time;
}
#endif

static void thread_exits(void *ring) {
    own_ring = NULL;
    retire(ring);
    munmap(ring, sizeof *own_ring);
}

static void forked(void) {
    int saved_errno = errno;
    struct ring *ring = own_ring;
    if (ring) {
        if (ring->header) munmap(ring->header, file_bytes(ring->mask + 1));
        memset(ring, 0, sizeof *ring);
    }
    identify();
    errno = saved_errno;
}

static inline uint64_t mix(uint64_t state, uint64_t word) {
    __uint128_t product = (__uint128_t)(state ^ word) * 0x9e3779b97f4a7c15ULL;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Ids are hashes, so threads and processes agree on them without a table or a lock. */
static inline uint64_t hash(const char *text, size_t length) {
    uint64_t state = mix(0x2545f4914f6cdd1dULL, length), word = 0;
    if (length < 8) {
        for (size_t i = 0; i < length; i++) word = word << 8 | (uint8_t)text[i];
    } else {
        for (size_t i = 0; i + 8 < length; i += 8) {
            memcpy(&word, text + i, 8);
            state = mix(state, word);
        }
        memcpy(&word, text + length - 8, 8);
    }
    return mix(state, word) >> 1 | 1ULL << 62;
}

static uint64_t text_records(size_t length) { return length / TEXT_PER_RECORD + 1; }

static void write_text(struct ring *ring, uint64_t id, const char *text, size_t length) {
    for (size_t at = 0; at <= length; at += TEXT_PER_RECORD) {
        struct record *record = next(ring);
        *record = (struct record){.name = id, .type = TEXT, .value = at};
        memcpy(record, text + at, length - at < TEXT_PER_RECORD ? length - at : TEXT_PER_RECORD);
    }
}

uint64_t intern(const char *text, size_t length) {
    if (length > LONGEST_NAME) length = LONGEST_NAME;
    uint64_t id = hash(text, length);
    size_t slot = id % KNOWN_TEXTS, other = slot ^ 1;
    struct ring *ring = own_ring;
    if (LIKELY(ring && (ring->known[slot] == id || ring->known[other] == id))) return id;
    if ((ring = reserve(text_records(length)))) {
        write_text(ring, id, text, length);
        publish(ring);
        if (ring->known[slot]) ring->known[other] = ring->known[slot];
        ring->known[slot] = id;
    }
    return id;
}

uint64_t intern_format(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return intern(text, strlen(text));
}

EXPORT int rg_open(const char *folder) {
    char path[sizeof rg_spool + 16];
    snprintf(path, sizeof path, "%s/control", folder);
    int file = open_file(path, O_RDWR);
    if (file < 0) return errno;
    void *page = MAP_FAILED;
    if (is_ours(file))
        page = mmap(NULL, sizeof *rg_control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close_file(file);
    if (page == MAP_FAILED || pthread_key_create(&on_thread_exit, thread_exits)) return EPERM;
    on_fork(NULL, NULL, forked);
    snprintf(rg_spool, sizeof rg_spool, "%s", folder);
    rg_control = page;
    struct rusage usage;
    if (!getrusage(RUSAGE_SELF, &usage)) inherited_peak = usage.ru_maxrss;
    identify();
    return 0;
}

EXPORT void rg_pause(int on) { paused = on; }

EXPORT void rg_begin(uint64_t key, const char *name, int kind, int phase) {
    if (!listening()) return;
    uint64_t id = intern(name, strlen(name));
    emit((struct record){0, key, id, BEGIN, kind, phase, 0, 0});
}

EXPORT void rg_end(uint64_t key) {
    if (rg_control->state != STOPPED) end((void *)key);
}

EXPORT void rg_note(const char *text) {
    size_t length = strlen(text);
    struct ring *ring = reserve(text_records(length) + 1);
    if (!ring) return;
    write_text(ring, 0, text, length);
    *next(ring) = (struct record){.time = now(), .type = NOTE, .value = text_records(length)};
    publish(ring);
}

EXPORT void rg_step(int64_t start, int64_t end, uint64_t index, int source, int flags,
                    uint32_t overhead_us) {
    if (!listening()) return;
    emit((struct record){end, start, index, STEP, source, 0, flags, overhead_us});
    note_peak_memory(end - 1);
}

/* getrusage is quick, but starts from the peak of whatever process called exec. */
void note_peak_memory(int64_t time) {
    struct rusage usage;
    char status[2048];
    getrusage(RUSAGE_SELF, &usage);
    if (usage.ru_maxrss <= inherited_peak) {
        read_text("/proc/self/status", status, sizeof status);
        const char *line = strstr(status, "VmHWM:");
        if (!line) return;
        usage.ru_maxrss = strtol(line + strlen("VmHWM:"), NULL, 10);
    }
    rg_counter(time, "peak_rss_bytes", usage.ru_maxrss * 1024, -1);
}

EXPORT void rg_counter(int64_t time, const char *name, uint64_t reading, uint32_t device) {
    uint64_t id = intern(name, strlen(name));
    if (listening()) emit((struct record){time, reading, id, COUNTER, 0, 0, 0, device + 1});
}

/* For one that is heard of after its end. */
EXPORT void rg_span(int64_t start, int64_t end, uint64_t name, int kind, uint32_t correlation) {
    struct record closing = {.time = end, .key = 1ULL << 61 | correlation, .type = END};
    emit_with((struct record){start, closing.key, name, BEGIN, kind, 0, 0, correlation}, &closing);
}

EXPORT void rg_device(int64_t start, int64_t end, uint64_t name, int kind, uint32_t correlation,
                      int64_t bytes, uint64_t device, uint64_t stream) {
    struct record place = {bytes, device, stream, PLACE, 0, 0, 0, 0};
    emit_with((struct record){start, end, name, DEVICE, kind, 0, 0, correlation}, &place);
}

void note_runtime(const char *runtime, const char *gap) {
    char text[256];
    snprintf(text, sizeof text, "{'runtime': '%s', 'gap': \"%s\"}", runtime, gap ? gap : "");
    rg_note(text);
}
