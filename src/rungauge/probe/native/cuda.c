/* CUDA, through the job's own CUPTI. The driver calls InitializeInjection as it starts. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "abi.h"
#include "linking.h"
#include "system.h"

#define BUFFER_BYTES (1 << 20)
#define FLUSH_US 250000
#define LAUNCH_COST 4 /* In operators, for PyTorch's budget. */

#define CUPTI_FUNCTIONS(F)                                                                \
    F(Subscribe)                                                                          \
    F(Unsubscribe)                                                                        \
    F(EnableCallback) F(GetCallbackName) F(GetTimestamp) F(ActivityRegisterCallbacks)     \
        F(ActivityEnable) F(ActivityDisable) F(ActivityFlushAll) F(ActivityGetNextRecord) \
            F(ActivityGetNumDroppedRecords)

#define DECLARE(name) int (*name)(word, word, word, word);
static struct {
    CUPTI_FUNCTIONS(DECLARE)
} cupti;
#define CUPTI(name, ...) CUPTI_(name, __VA_ARGS__, 0, 0, 0)
#define CUPTI_(name, a, b, c, d, ...) cupti.name((word)(a), (word)(b), (word)(c), (word)(d))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *subscriber;
static bool attached, taken, tracing, budgeted = true;
static pid_t owner;
static uint16_t calls[512][2]; /* The domains and ids of the API calls worth recording. */
static size_t call_count;
static __thread bool attaching; /* CUPTI may call its own entry points. */
static __thread int depth;      /* The runtime calls the driver. */

static void called(void *context, uint32_t domain, uint32_t id, const struct cupti_call *call) {
    (void)context, (void)domain, (void)id;
    if (call->site != API_ENTER) {
        if (depth && !--depth) rg_end((uintptr_t)&depth);
    } else if (!depth++ && recording(PROBE_CUDA)) {
        rg_meter.count += LAUNCH_COST;
        begin(&depth, intern(call->function, strlen(call->function)), KIND_RUNTIME,
              call->correlation);
    }
}

static void choose_calls(void) {
    static const char *const wanted[] = {"Launch",      "Memcpy",          "Memset",
                                         "Synchronize", "StreamWaitEvent", "Malloc",
                                         "MemAlloc",    "HostAlloc",       "Free"};
    for (uint32_t domain = DOMAIN_DRIVER; domain <= DOMAIN_RUNTIME; domain++)
        for (uint32_t id = 1; id < 2048 && call_count < COUNT(calls); id++) {
            const char *name = NULL;
            if (CUPTI(GetCallbackName, domain, id, &name) || !name || strstr(name, "Node"))
                continue;
            for (size_t i = 0; i < COUNT(wanted); i++)
                if (strstr(name, wanted[i])) {
                    calls[call_count][0] = domain;
                    calls[call_count++][1] = id;
                    break;
                }
        }
}

/* NVML knows a device by this, whatever CUDA_VISIBLE_DEVICES says. */
static void introduce(uint32_t device) {
    static uint64_t introduced;
    if (device >= 64 ||
        __atomic_fetch_or(&introduced, 1ULL << device, __ATOMIC_RELAXED) >> device & 1)
        return;
    int (*bus_of)(char *, int, int) = original("cuDeviceGetPCIBusId", NULL);
    char bus[32], text[96];
    if (!bus_of || bus_of(bus, sizeof bus, device)) return;
    snprintf(text, sizeof text, "{'device': %u, 'bus': '%s'}", device, bus);
    rg_note(text);
}

static uint64_t used_devices;

static void store(const void *record, int64_t offset) {
    static const char *const directions[] = {"",      " HtoD", " DtoH", " HtoA", " AtoH", " AtoA",
                                             " AtoD", " DtoA", " DtoD", " HtoH", " PtoP"};
    const struct cupti_kernel *kernel = record;
    const struct cupti_transfer *copy = record;
    if (kernel->kind == ACTIVITY_KERNEL && kernel->start && kernel->end >= kernel->start) {
        const char *name = kernel->name ? kernel->name : "kernel";
        rg_device(kernel->start + offset, kernel->end + offset, intern(name, strlen(name)),
                  KIND_KERNEL, kernel->correlation, -1, kernel->device, kernel->stream);
        __atomic_or_fetch(&used_devices, 1ULL << kernel->device % 64, __ATOMIC_RELAXED);
    }
    bool fills = copy->kind == ACTIVITY_MEMSET, peers = copy->kind == ACTIVITY_PEER_COPY;
    if ((fills || peers || copy->kind == ACTIVITY_MEMCPY) && copy->start &&
        copy->end >= copy->start) {
        const char *direction =
            directions[copy->direction < COUNT(directions) ? copy->direction : 0];
        rg_device(copy->start + offset, copy->end + offset,
                  fills ? intern_format("Memset") : intern_format("Memcpy%s", direction),
                  fills ? KIND_MEMSET : KIND_MEMCPY,
                  peers ? copy->peer_correlation : copy->correlation, copy->bytes, copy->device,
                  copy->stream);
        __atomic_or_fetch(&used_devices, 1ULL << copy->device % 64, __ATOMIC_RELAXED);
    }
}

static void requested(void **buffer, size_t *size, size_t *records) {
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *records = 0;
}

/* From the tightest of a few readings. */
static int64_t clock_offset(void) {
    int64_t tightest = INT64_MAX, offset = 0;
    for (int i = 0; i < 4; i++) {
        int64_t before = now(), theirs = 0;
        CUPTI(GetTimestamp, &theirs);
        int64_t gap = now() - before;
        if (gap < tightest) tightest = gap, offset = before + gap / 2 - theirs;
    }
    return offset;
}

static void completed(void *context, uint32_t stream, void *buffer, size_t size, size_t filled) {
    (void)size;
    int64_t offset = clock_offset();
    const void *record = NULL;
    size_t dropped = 0;
    while (!CUPTI(ActivityGetNextRecord, buffer, filled, &record)) store(record, offset);
    if (!CUPTI(ActivityGetNumDroppedRecords, context, stream, &dropped) && dropped)
        __atomic_add_fetch(&rg_control->dropped, dropped, __ATOMIC_RELAXED);
    free(buffer);
}

/* Under the lock. */
static void update(void) {
    static const int kinds[] = {ACTIVITY_KERNEL, ACTIVITY_MEMCPY, ACTIVITY_MEMSET,
                                ACTIVITY_PEER_COPY};
    bool on = attached && !taken && budgeted && recording(PROBE_CUDA);
    if (on == tracing) return;
    tracing = on;
    for (size_t i = 0; i < call_count; i++)
        CUPTI(EnableCallback, on, subscriber, calls[i][0], calls[i][1]);
    for (size_t i = 0; i < COUNT(kinds); i++)
        on ? CUPTI(ActivityEnable, kinds[i]) : CUPTI(ActivityDisable, kinds[i]);
}

/* CUPTI hands a buffer over only when asked or full, and a killed job would lose it. */
static void *keep_flushing(void *unused) {
    for (bool going = true; going;) {
        usleep(FLUSH_US);
        pthread_mutex_lock(&lock);
        if ((going = attached)) {
            update();
            CUPTI(ActivityFlushAll, 0);
            for (uint32_t device = 0; device < 64; device++)
                if (used_devices >> device & 1) introduce(device);
        }
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void detach(void) {
    if (owner != getpid()) return; /* CUDA does not survive a fork. */
    pthread_mutex_lock(&lock);
    if (attached) {
        CUPTI(ActivityFlushAll, FLUSH_FORCED);
        attached = false;
        if (taken) {
            update();
            CUPTI(Unsubscribe, subscriber);
            note_runtime("cuda",
                         "the job started a profiler of its own, which has had the GPU since");
        }
    }
    pthread_mutex_unlock(&lock);
}

/* PyTorch's budget switches tracing between steps. Tells whether CUPTI is ours. */
EXPORT int rg_trace_cuda(int on) {
    budgeted = on;
    if (owner != getpid()) return 0;
    pthread_mutex_lock(&lock);
    update();
    pthread_mutex_unlock(&lock);
    return attached;
}

static bool try_beside(const struct library *library, void *found) {
    static const char *const places[] = {"", "../../cuda_cupti/lib/", "../extras/CUPTI/lib64/",
                                         "../../../extras/CUPTI/lib64/"};
    const char *name = strstr(library->path, "/libcudart.so.");
    for (size_t i = 0; name && i < COUNT(places) && !*(void **)found; i++) {
        char path[1024];
        snprintf(path, sizeof path, "%.*s/%slibcupti.so.%d", (int)(name - library->path),
                 library->path, places[i], atoi(name + strlen("/libcudart.so.")));
        *(void **)found = dlopen(path, RTLD_LAZY);
    }
    return *(void **)found;
}

/* One that the job has loaded, one beside its CUDA runtime, or the toolkit's. */
static void *find_cupti(void) {
    static const char *const places[] = {"/lib64/", "/lib/", "/extras/CUPTI/lib64/"};
    void *found = NULL, *loaded = original("cuptiActivityEnable", NULL);
    struct library library;
    if (library_at(loaded, &library)) return dlopen(library.path, RTLD_LAZY | RTLD_NOLOAD);
    each_library(try_beside, &found);
    const char *toolkits[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
    for (size_t i = 0; i < COUNT(toolkits) * COUNT(places) && !found; i++) {
        char path[1024];
        if (!toolkits[i / COUNT(places)]) continue;
        snprintf(path, sizeof path, "%s%slibcupti.so", toolkits[i / COUNT(places)],
                 places[i % COUNT(places)]);
        found = dlopen(path, RTLD_LAZY);
    }
    if (!found) found = dlopen("libcupti.so.13", RTLD_LAZY);
    return found ? found : dlopen("libcupti.so.12", RTLD_LAZY);
}

static const char *attach(void) {
    if (taken) return "the job runs a profiler of its own";
    void *library = find_cupti();
    dlerror();
    if (!library) return "libcupti was not found; set CUDA_HOME to the CUDA toolkit";
#define FIND(name) \
    if (!(cupti.name = dlsym(library, "cupti" #name))) return "libcupti is too old";
    CUPTI_FUNCTIONS(FIND)
    if (CUPTI(Subscribe, &subscriber, called, NULL))
        return "CUPTI refused: another tool has it, or it does not fit the driver";
    if (CUPTI(ActivityRegisterCallbacks, requested, completed)) return "CUPTI refused to trace";
    choose_calls();
    owner = getpid();
    attached = true;
    update();
    atexit(detach);
    sigset_t all, before;
    pthread_t flusher;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* The job's signals are not for our thread. */
    if (!pthread_create(&flusher, NULL, keep_flushing, NULL)) pthread_detach(flusher);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return NULL;
}

EXPORT int InitializeInjection(void) {
    attaching = true;
    if (wanted(PROBE_CUDA) && !owner) note_runtime("cuda", attach());
    attaching = false;
    return 1;
}

/* CUPTI serves one client. These calls announce the job's own profiler, which wins. */
#define YIELD_AT(name)                                              \
    EXPORT int name(word a, word b, word c, word d) {               \
        int (*real)(word, word, word, word) = ORIGINAL(#name);      \
        if (!attaching) taken = true, detach();                     \
        return real ? real(a, b, c, d) : 15; /* Not initialized. */ \
    }

YIELD_AT(cuptiSubscribe)
YIELD_AT(cuptiSubscribe_v2)
YIELD_AT(cuptiActivityRegisterCallbacks)
YIELD_AT(cuptiActivityRegisterTimestampCallback)
