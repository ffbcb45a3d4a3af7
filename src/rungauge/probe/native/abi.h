/* What the probe assumes of other projects' binary interfaces. It is built without their headers;
   the tests compile this file beside them and compare every value and offset. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* OMPT: omp-tools.h */
enum {
    OMPT_PARALLEL_BEGIN = 3,
    OMPT_PARALLEL_END = 4,
    OMPT_IMPLICIT_TASK = 7,
    OMPT_SYNC_REGION = 23,
    OMPT_SCOPE_BEGIN = 1,
    OMPT_SCOPE_END = 2,
    OMPT_TASK_INITIAL = 1,
    OMPT_PARALLEL_LEAGUE = 0x40000000,
    OMPT_SYNC_TASKWAIT = 5,
    OMPT_SYNC_REDUCTION = 7,
    OMPT_SYNC_IMPLICIT_PARALLEL = 9,
};

struct ompt_tool {
    void *initialize, *finalize;
    uint64_t data;
};

/* OpenCL: places in cl_icd_dispatch, and constants from cl.h and cl_layer.h */
#define OPENCL_ENTRIES(F)                                                                          \
    F(clCreateCommandQueue, 9)                                                                     \
    F(clGetCommandQueueInfo, 12)                                                                   \
    F(clCreateBuffer, 14) F(clBuildProgram, 30) F(clGetKernelInfo, 39) F(clWaitForEvents, 41)      \
        F(clGetEventInfo, 42) F(clRetainEvent, 43) F(clReleaseEvent, 44)                           \
            F(clGetEventProfilingInfo, 45) F(clFinish, 47) F(clEnqueueReadBuffer, 48)              \
                F(clEnqueueWriteBuffer, 49) F(clEnqueueCopyBuffer, 50) F(clEnqueueReadImage, 51)   \
                    F(clEnqueueWriteImage, 52) F(clEnqueueCopyImage, 53) F(clEnqueueMapBuffer, 56) \
                        F(clEnqueueUnmapMemObject, 58) F(clEnqueueNDRangeKernel, 59)               \
                            F(clEnqueueTask, 60) F(clEnqueueReadBufferRect, 86)                    \
                                F(clEnqueueWriteBufferRect, 87) F(clEnqueueCopyBufferRect, 88)     \
                                    F(clCompileProgram, 98) F(clLinkProgram, 99)                   \
                                        F(clEnqueueFillBuffer, 102)                                \
                                            F(clGetExtensionFunctionAddressForPlatform, 107)       \
                                                F(clCreateCommandQueueWithProperties, 123)         \
                                                    F(clEnqueueSVMMemcpy, 129)                     \
                                                        F(clEnqueueSVMMemFill, 130)

#define OPENCL_CONSTANTS(F)                                                                        \
    F(QUEUE_DEVICE, 0x1091)                                                                        \
    F(QUEUE_PROPERTIES, 0x1093)                                                                    \
    F(QUEUE_PROPERTIES_ARRAY, 0x1098) F(QUEUE_PROFILING_ENABLE, 2) F(KERNEL_FUNCTION_NAME, 0x1190) \
        F(EVENT_COMMAND_QUEUE, 0x11D0) F(EVENT_COMMAND_EXECUTION_STATUS, 0x11D3)                   \
            F(PROFILING_COMMAND_QUEUED, 0x1280) F(PROFILING_COMMAND_START, 0x1282)                 \
                F(PROFILING_COMMAND_END, 0x1283) F(PROFILING_INFO_NOT_AVAILABLE, -7)               \
                    F(INVALID_VALUE, -30) F(LAYER_API_VERSION, 0x4240)                             \
                        F(LAYER_API_VERSION_100, 100)

#define ENTRY(name, place) AT_##name = place,
#define CONSTANT(name, value) OPENCL_##name = value,
enum { OPENCL_ENTRIES(ENTRY) OPENCL_CONSTANTS(CONSTANT) };

/* CUPTI. Each release appends to its records; these first fields are the same since CUDA 11. */
enum {
    ACTIVITY_MEMCPY = 1,
    ACTIVITY_MEMSET = 2,
    ACTIVITY_KERNEL = 10,
    ACTIVITY_PEER_COPY = 22,
    DOMAIN_DRIVER = 1,
    DOMAIN_RUNTIME = 2,
    API_ENTER = 0,
    FLUSH_FORCED = 1,
    COPY_PEER = 10,
};

struct cupti_kernel {
    uint32_t kind, unused[3];
    uint64_t start, end, completed;
    uint32_t device, context, stream, launch[10], correlation;
    int64_t grid;
    const char *name;
};

/* Copies and fills. A copy between devices has four more words before its correlation. */
struct cupti_transfer {
    uint32_t kind;
    uint8_t direction, unused[3];
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation, peers[3], peer_correlation;
};

struct cupti_call {
    uint32_t site;
    const char *function;
    const void *parameters, *result, *symbol, *context;
    uint32_t context_id;
    uint64_t *shared;
    uint32_t correlation;
};

/* NVTX 3: nvToolsExt.h and nvtxTypes.h */
enum {
    TOOLS_TABLE = 1,
    TOOLS_CORE = 1,
    TOOLS_DOMAINS = 5,
    MESSAGE_ASCII = 1,
    MESSAGE_WIDE = 2,
    MESSAGE_REGISTERED = 3
};
enum { NO_PUSH_POP_TRACKING = -2 };

#define NVTX_CORE(F)                                                                       \
    F(MarkEx, 1)                                                                           \
    F(MarkA, 2)                                                                            \
    F(RangeStartEx, 4) F(RangeStartA, 5) F(RangeEnd, 7) F(RangePushEx, 8) F(RangePushA, 9) \
        F(RangePushW, 10) F(RangePop, 11)
#define NVTX_DOMAINS(F)                                                                            \
    F(DomainMarkEx, 1)                                                                             \
    F(DomainRangeStartEx, 2)                                                                       \
    F(DomainRangeEnd, 3) F(DomainRangePushEx, 4) F(DomainRangePop, 5) F(DomainRegisterStringA, 10) \
        F(DomainCreateA, 12)

struct nvtx_attributes {
    uint64_t unused[4];
    int32_t message_type;
    const void *message;
};

struct nvtx_tools {
    size_t size;
    int (*functions)(int module, void ****table, unsigned *count);
};
