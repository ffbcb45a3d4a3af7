/* Nanoseconds for one call that does no work, in the median of many batches. The pauses leave
   the recorder time to empty the rings, as any real program does. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#if defined(MPI)
#include <mpi.h>
static double value;
#define START() MPI_Init(NULL, NULL)
#define CALL() MPI_Send(&value, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD)
#elif defined(OPENCL)
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
static cl_command_queue queue;
static cl_kernel kernel;
static cl_context context;
static cl_event gate;
static const size_t one = 1;

static void start(void) {
    const char *source = "kernel void nothing(void) {}";
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    kernel = clCreateKernel(program, "nothing", NULL);
}
#define START() start()
/* The queue is held back, so that the device's threads do not compete with the launches. */
#define BEFORE() \
    gate = clCreateUserEvent(context, NULL), clEnqueueMarkerWithWaitList(queue, 1, &gate, NULL)
#define CALL() clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, NULL, 0, NULL, NULL)
#define AFTER() clSetUserEventStatus(gate, CL_COMPLETE), clFinish(queue)
#else
#define START()
#define CALL() _Pragma("omp parallel num_threads(2)") __asm__ volatile("")
#endif

#ifndef BEFORE
#define BEFORE()
#define AFTER()
#endif

enum { BATCHES = 200, CALLS = 200 };

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(void) {
    double each[BATCHES];
    START();
    for (int batch = 0; batch < BATCHES; batch++) {
        BEFORE();
        CALL();
        double began = nanoseconds();
        for (int call = 0; call < CALLS; call++) CALL();
        each[batch] = (nanoseconds() - began) / CALLS;
        AFTER();
        usleep(2000);
    }
    qsort(each, BATCHES, sizeof *each, ascending);
    printf("each %.1f\n", each[BATCHES / 2]);
}
