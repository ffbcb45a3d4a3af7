#define _GNU_SOURCE
#include "ring.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HEADER_BYTES 4096
#define FIRST_CAPACITY 1024
#define LARGEST_CAPACITY (512 * 1024)
#define LONGEST_NAME 1024
#define TEXT_PER_RECORD 16

/* Unread rings may take this much of the node, and far less once the recorder is silent. */
#define BACKLOG_BYTES (512LL << 20)
#define ORPHAN_BACKLOG_BYTES (64LL << 20)
#define SILENCE_NS 10000000000LL
#define RETRY_NS 100000000LL

EXPORT struct control *rg_control;
volatile int paused;
__thread struct ring *own_ring;

static char spool[PATH_MAX - 128];
static pthread_key_t on_thread_exit;
static struct header identity;

/* The pid, its namespace and the start time name a process for good. */
static void identify(void) {
    char text[1024] = "";
    struct stat namespace;
    identity.pid = getpid();
    identity.parent = getppid();
    identity.namespace = stat("/proc/self/ns/pid", &namespace) ? 0 : namespace.st_ino;
    int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        if (read(file, text, sizeof text - 1) < 0) text[0] = 0;
        close(file);
    }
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
    /* The job may need this file system too. */
    return !statvfs(spool, &disk) && (!disk.f_blocks || disk.f_bavail * disk.f_frsize > 8 * bytes);
}

static struct header *map_ring(uint64_t capacity) {
    size_t bytes = file_bytes(capacity);
    if (!affordable(bytes)) return NULL;
    long tid = syscall(SYS_gettid);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%020lld-%ld.ring", spool, (long long)now(), tid);
    int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return NULL;
    /* Blocks are claimed now, so that a full disk is an error here and never a SIGBUS later. */
    struct header *header = MAP_FAILED;
    if (!posix_fallocate(file, 0, bytes))
        header = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    close(file);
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

struct ring *make_room(uint64_t count) {
    if (rg_control->state == STOPPED) return NULL;
    int saved_errno = errno;
    struct ring *ring = own_ring;
    if (!ring && (ring = own_ring = calloc(1, sizeof *ring))) pthread_setspecific(on_thread_exit, ring);
    if (ring && ring->header)
        ring->limit = __atomic_load_n(&ring->header->tail, __ATOMIC_ACQUIRE) + ring->mask + 1;
    if (!ring || (ring->head + count > ring->limit && !advance(ring, count))) {
        __atomic_add_fetch(&rg_control->dropped, 1, __ATOMIC_RELAXED);
        ring = NULL;
    }
    errno = saved_errno;
    return ring;
}

static void thread_exits(void *ring) {
    own_ring = NULL;
    retire(ring);
    free(ring);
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

EXPORT int rg_open(const char *folder) {
    char path[PATH_MAX];
    snprintf(spool, sizeof spool, "%s", folder);
    snprintf(path, sizeof path, "%s/control", spool);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return errno;
    void *page = mmap(NULL, sizeof *rg_control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (page == MAP_FAILED) return ENOMEM;
    rg_control = page;
    identify();
    int error = pthread_key_create(&on_thread_exit, thread_exits);
    return error ? error : pthread_atfork(NULL, NULL, forked);
}

EXPORT void rg_pause(int on) { paused = on; }

EXPORT void rg_begin(uint64_t key, const char *name, int kind, int phase) {
    if (!listening()) return;
    uint64_t id = intern(name, strlen(name));
    emit((struct record){now(), key, id, BEGIN, kind, phase, 0, 0});
}

EXPORT void rg_end(uint64_t key) {
    if (rg_control->state != STOPPED) emit((struct record){.time = now(), .key = key, .type = END});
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
    if (listening()) emit((struct record){end, start, index, STEP, source, 0, flags, overhead_us});
}
