/* Two writes, twelve kernels, a fill and a read, on a queue that does not ask for profiling. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>

#define N 100000

int main(void) {
    static float x[N], y[N];
    const char *source = "kernel void saxpy(global float *x, global float *y) {"
                         "  y[get_global_id(0)] += 2 * x[get_global_id(0)]; }";
    cl_platform_id platform;
    cl_device_id device;
    cl_event event;
    size_t count = N;
    for (int i = 0; i < N; i++) x[i] = 1;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "saxpy", NULL);
    cl_mem buffers[2];
    for (int i = 0; i < 2; i++) {
        buffers[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof x, NULL, NULL);
        clEnqueueWriteBuffer(queue, buffers[i], CL_FALSE, 0, sizeof x, i ? y : x, 0, NULL, NULL);
        clSetKernelArg(kernel, i, sizeof buffers[i], &buffers[i]);
    }
    for (int i = 0; i < 12; i++)
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &count, NULL, 0, NULL, i ? NULL : &event);
    clEnqueueFillBuffer(queue, buffers[0], x, 4, 0, 64, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, buffers[1], CL_TRUE, 0, 400, y, 0, NULL, NULL);
    cl_ulong properties, time;
    clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    int refusal = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
    printf("%g %lu %d\n", y[0], properties, refusal);
}
