/* OpenCL, and SYCL on it, as a layer of the ICD loader. Queues are made to profile without the
   program seeing so, and finished commands are read when it next waits. */
#include <pthread.h>
#include <stdlib.h>

#include "abi.h"
#include "linking.h"
#include "system.h"

#define ARGUMENTS                                                                           \
    word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, \
        word l, word m, word n
#define LISTED a, b, c, d, e, f, g, h, i, j, k, l, m, n
#define SPREAD(v) \
    v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9], v[10], v[11], v[12], v[13]
typedef word (*function)(ARGUMENTS);
typedef word (*query)(word, word, word, word, word);

static void *below[256], *ours[256];
#define CL(name, ...) CL_(name, __VA_ARGS__, 0, 0, 0, 0)
#define CL_(name, a, b, c, d, e, ...) \
    ((query)below[AT_##name])((word)(a), (word)(b), (word)(c), (word)(d), (word)(e))
#define ASK(name, object, what, into) ((int)CL(name, object, OPENCL_##what, sizeof *(into), into))

struct queue {
    word handle, device;
    uint32_t stream, device_number;
    bool hidden; /* The program did not ask for profiling. */
    word asked[16];
    size_t asked_bytes;
    int64_t offset; /* From the device's clock to ours. */
    struct queue *next;
};

struct command {
    word event;
    struct queue *queue;
    uint64_t name;
    int64_t bytes, called, returned;
    uint32_t correlation, kind;
};

static struct queue *queues; /* The newest first, since a released handle is used again. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct command *pending;
static size_t pending_count, pending_capacity, harvest_at = 1024;
static uint32_t launches;
static pid_t owner;

static struct queue *queue_of(word handle) {
    struct queue *queue = __atomic_load_n(&queues, __ATOMIC_ACQUIRE);
    while (queue && queue->handle != handle) queue = queue->next;
    return queue;
}

static void add_queue(word handle, word device, bool hidden, const word *asked, size_t bytes) {
    struct queue *queue = handle ? malloc(sizeof *queue) : NULL;
    if (!queue) return;
    static uint32_t devices;
    pthread_mutex_lock(&lock);
    struct queue *same = queues;
    while (same && same->device != device) same = same->next;
    *queue = (struct queue){handle,
                            device,
                            queues ? queues->stream + 1 : 0,
                            same ? same->device_number : devices++,
                            hidden,
                            .asked_bytes = bytes,
                            .next = queues};
    if (bytes) memcpy(queue->asked, asked, bytes);
    __atomic_store_n(&queues, queue, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&lock);
}

/* Returns false while the command is still to finish. */
static bool store(const struct command *command) {
    int64_t queued, start, end;
    int32_t status = 0;
    if (ASK(clGetEventProfilingInfo, command->event, PROFILING_COMMAND_END, &end))
        return ASK(clGetEventInfo, command->event, EVENT_COMMAND_EXECUTION_STATUS, &status) ||
               status < 0;
    if (ASK(clGetEventProfilingInfo, command->event, PROFILING_COMMAND_START, &start) ||
        ASK(clGetEventProfilingInfo, command->event, PROFILING_COMMAND_QUEUED, &queued))
        return true;
    /* It was queued during our call. That bounds the offset anew each time, so drift is followed.
     */
    struct queue *queue = command->queue;
    if (!queue->offset || queue->offset < command->called - queued)
        queue->offset = command->called - queued;
    if (queue->offset > command->returned - queued) queue->offset = command->returned - queued;
    rg_device(start + queue->offset, end + queue->offset, command->name, command->kind,
              command->correlation, command->bytes, queue->device_number, queue->stream);
    return true;
}

static void harvest(void) {
    if (!pending_count || owner != getpid()) return;
    pthread_mutex_lock(&lock);
    size_t kept = 0, unfinished_in_a_row = 0;
    for (size_t at = 0; at < pending_count; at++) {
        if (unfinished_in_a_row < 64 && store(&pending[at])) {
            CL(clReleaseEvent, pending[at].event);
            unfinished_in_a_row = 0;
        } else {
            pending[kept++] = pending[at];
            unfinished_in_a_row++;
        }
    }
    pending_count = kept;
    harvest_at = 2 * kept + 1024;
    pthread_mutex_unlock(&lock);
}

static void remember(struct command command) {
    pthread_mutex_lock(&lock);
    if (!owner) owner = getpid(), atexit(harvest); /* Runs before the driver's own exit handlers. */
    if (pending_count == pending_capacity) {
        void *larger = realloc(pending, (2 * pending_capacity + 64) * sizeof *pending);
        if (larger) pending = larger, pending_capacity = 2 * pending_capacity + 64;
    }
    if (pending_count < pending_capacity)
        pending[pending_count++] = command;
    else
        CL(clReleaseEvent, command.event);
    bool many = pending_count >= harvest_at;
    pthread_mutex_unlock(&lock);
    if (many) harvest();
}

static uint64_t kernel_name(word kernel) {
    char name[1024];
    size_t length = 0;
    if ((int)CL(clGetKernelInfo, kernel, OPENCL_KERNEL_FUNCTION_NAME, sizeof name, name, &length) ||
        !length)
        return intern_format("kernel");
    return intern(name, length - 1);
}

/* Where a call has its event, its size and its flag for blocking. 0 is the queue, so means none. */
struct enqueuing {
    const char *name, *label;
    uint8_t kind, event, size, region, blocking;
    bool returns_pointer;
    uint64_t id, label_id;
};

static word enqueue(struct enqueuing *call, function real, word *given) {
    struct queue *queue = recording(PROBE_OPENCL) ? queue_of(given[0]) : NULL;
    if (!queue) return real(SPREAD(given));
    word own_event = 0, *event = given[call->event] ? (word *)given[call->event] : &own_event;
    given[call->event] = (word)event;
    uint32_t correlation =
        (__atomic_add_fetch(&launches, 1, __ATOMIC_RELAXED) & 0x3fffffff) | 1 << 30;
    int64_t called = begin(given, intern_once(&call->id, call->name), KIND_RUNTIME, correlation);
    word result = real(SPREAD(given));
    int64_t returned = end(given);
    if (call->returns_pointer ? !result : (int)result) return result;
    if (!own_event) CL(clRetainEvent, *event);
    const size_t *region = (const size_t *)given[call->region];
    int64_t bytes = call->size     ? (int64_t)given[call->size]
                    : call->region ? (int64_t)(region[0] * region[1] * region[2])
                                   : -1;
    uint64_t name = call->label ? intern_once(&call->label_id, call->label) : kernel_name(given[1]);
    remember(
        (struct command){*event, queue, name, bytes, called, returned, correlation, call->kind});
    if (call->blocking && (uint32_t)given[call->blocking]) harvest();
    return result;
}

#define COPY(text, ...) .label = text, .kind = KIND_MEMCPY, __VA_ARGS__
#define FILL(...) .label = "Memset", .kind = KIND_MEMSET, __VA_ARGS__
#define COMMANDS(F)                                                                           \
    F(clEnqueueNDRangeKernel, .kind = KIND_KERNEL, .event = 8)                                \
    F(clEnqueueTask, .kind = KIND_KERNEL, .event = 4)                                         \
    F(clEnqueueReadBuffer, COPY("Memcpy DtoH", .event = 8, .size = 4, .blocking = 2))         \
    F(clEnqueueWriteBuffer, COPY("Memcpy HtoD", .event = 8, .size = 4, .blocking = 2))        \
    F(clEnqueueCopyBuffer, COPY("Memcpy DtoD", .event = 8, .size = 5))                        \
    F(clEnqueueReadBufferRect, COPY("Memcpy DtoH", .event = 13, .region = 5, .blocking = 2))  \
    F(clEnqueueWriteBufferRect, COPY("Memcpy HtoD", .event = 13, .region = 5, .blocking = 2)) \
    F(clEnqueueCopyBufferRect, COPY("Memcpy DtoD", .event = 12, .region = 5))                 \
    F(clEnqueueReadImage, COPY("Memcpy AtoH", .event = 10, .blocking = 2))                    \
    F(clEnqueueWriteImage, COPY("Memcpy HtoA", .event = 10, .blocking = 2))                   \
    F(clEnqueueCopyImage, COPY("Memcpy AtoA", .event = 8))                                    \
    F(clEnqueueMapBuffer,                                                                     \
      COPY("Map", .event = 8, .size = 5, .blocking = 2, .returns_pointer = true))             \
    F(clEnqueueUnmapMemObject, COPY("Unmap", .event = 5))                                     \
    F(clEnqueueFillBuffer, FILL(.event = 8, .size = 5))                                       \
    F(clEnqueueSVMMemcpy, COPY("Memcpy", .event = 7, .size = 4, .blocking = 1))               \
    F(clEnqueueSVMMemFill, FILL(.event = 7, .size = 4))

/* SYCL moves its unified memory with these. */
#define EXTENSIONS(F)                                                             \
    F(clEnqueueMemcpyINTEL, COPY("Memcpy", .event = 7, .size = 4, .blocking = 1)) \
    F(clEnqueueMemFillINTEL, FILL(.event = 7, .size = 4))

#define ENQUEUES(function_name, real, ...)                            \
    static word our_##function_name(ARGUMENTS) {                      \
        static struct enqueuing call = {#function_name, __VA_ARGS__}; \
        return enqueue(&call, real, (word[]){LISTED});                \
    }
#define COMMAND(name, ...) ENQUEUES(name, below[AT_##name], __VA_ARGS__)
#define EXTENSION(name, ...)  \
    static void *real_##name; \
    ENQUEUES(name, real_##name, __VA_ARGS__)
COMMANDS(COMMAND)
EXTENSIONS(EXTENSION)

#define HOST_CALLS(F) \
    F(clFinish)       \
    F(clWaitForEvents) F(clBuildProgram) F(clCompileProgram) F(clLinkProgram) F(clCreateBuffer)
#define HOST_CALL(name)                                                           \
    static word our_##name(ARGUMENTS) {                                           \
        static uint64_t id;                                                       \
        char recorded = recording(PROBE_OPENCL);                                  \
        if (recorded) begin(&recorded, intern_once(&id, #name), KIND_RUNTIME, 0); \
        word result = ((function)below[AT_##name])(LISTED);                       \
        if (recorded) end(&recorded);                                             \
        harvest();                                                                \
        return result;                                                            \
    }
HOST_CALLS(HOST_CALL)

static void *our_clGetExtensionFunctionAddressForPlatform(word platform, const char *name) {
    void *real = (void *)CL(clGetExtensionFunctionAddressForPlatform, platform, name);
#define OFFER(extension, ...)                                                                 \
    if (real && !strcmp(name, #extension) && (!real_##extension || real_##extension == real)) \
        return real_##extension = real, our_##extension;
    EXTENSIONS(OFFER)
    return real;
}

static word our_clCreateCommandQueue(word context, word device, word properties, word error) {
    word queue = CL(clCreateCommandQueue, context, device,
                    properties | OPENCL_QUEUE_PROFILING_ENABLE, error);
    add_queue(queue, device, !(properties & OPENCL_QUEUE_PROFILING_ENABLE), NULL, 0);
    return queue;
}

static word our_clCreateCommandQueueWithProperties(word context, word device, const word *asked,
                                                   word error) {
    word forced[COUNT(queues->asked) + 2] = {OPENCL_QUEUE_PROPERTIES}, *free_pair = forced + 2;
    size_t count = 0;
    for (; asked && asked[count]; count += 2) {
        if (count + 3 > COUNT(queues->asked))
            return CL(clCreateCommandQueueWithProperties, context, device, asked, error);
        if (asked[count] == OPENCL_QUEUE_PROPERTIES)
            forced[1] = asked[count + 1];
        else
            *free_pair++ = asked[count], *free_pair++ = asked[count + 1];
    }
    bool hidden = !(forced[1] & OPENCL_QUEUE_PROFILING_ENABLE);
    forced[1] |= OPENCL_QUEUE_PROFILING_ENABLE;
    word queue = CL(clCreateCommandQueueWithProperties, context, device, forced, error);
    add_queue(queue, device, hidden, asked, asked ? (count + 1) * sizeof *asked : 0);
    return queue;
}

static int answer(const void *value, size_t bytes, size_t room, void *into, size_t *length) {
    if (into && room < bytes) return OPENCL_INVALID_VALUE;
    if (into) memcpy(into, value, bytes);
    if (length) *length = bytes;
    return 0;
}

static int our_clGetCommandQueueInfo(word handle, uint32_t what, size_t room, word *into,
                                     size_t *length) {
    const struct queue *queue = queue_of(handle);
    if (queue && what == OPENCL_QUEUE_PROPERTIES_ARRAY)
        return answer(queue->asked, queue->asked_bytes, room, into, length);
    int error = CL(clGetCommandQueueInfo, handle, what, room, into, length);
    if (!error && into && queue && queue->hidden && what == OPENCL_QUEUE_PROPERTIES)
        *into &= ~OPENCL_QUEUE_PROFILING_ENABLE;
    return error;
}

static int our_clGetEventProfilingInfo(word event, word what, word room, word into, word length) {
    word handle = 0;
    const struct queue *queue =
        ASK(clGetEventInfo, event, EVENT_COMMAND_QUEUE, &handle) ? NULL : queue_of(handle);
    if (queue && queue->hidden) return OPENCL_PROFILING_INFO_NOT_AVAILABLE;
    return CL(clGetEventProfilingInfo, event, what, room, into, length);
}

EXPORT int clGetLayerInfo(uint32_t what, size_t room, void *into, size_t *length) {
    uint32_t version = OPENCL_LAYER_API_VERSION_100;
    return what == OPENCL_LAYER_API_VERSION ? answer(&version, sizeof version, room, into, length)
                                            : OPENCL_INVALID_VALUE;
}

EXPORT int clInitLayer(uint32_t count, void *const *target, uint32_t *our_count,
                       void ***our_table) {
    /* Wheels bring their own loaders, and there is one table here. */
    if (ours[0] || count <= AT_clEnqueueSVMMemFill || !wanted(PROBE_OPENCL))
        return OPENCL_INVALID_VALUE;
    *our_count = count < COUNT(ours) ? count : COUNT(ours);
    memcpy(below, target, *our_count * sizeof *below);
    memcpy(ours, below, sizeof ours);
#define INSTALL(name, ...) ours[AT_##name] = our_##name;
    COMMANDS(INSTALL)
    HOST_CALLS(INSTALL)
    INSTALL(clCreateCommandQueue)
    INSTALL(clCreateCommandQueueWithProperties)
    INSTALL(clGetCommandQueueInfo)
    INSTALL(clGetEventProfilingInfo)
    INSTALL(clGetExtensionFunctionAddressForPlatform)
    *our_table = ours;
    note_runtime("opencl", NULL);
    return 0;
}

/* Newer loaders pass over a layer that lacks these two. */
EXPORT int clInitLayerWithProperties(uint32_t count, void *const *target, uint32_t *our_count,
                                     void ***our_table) {
    return clInitLayer(count, target, our_count, our_table);
}

EXPORT int clDeinitLayer(void) { return 0; }
