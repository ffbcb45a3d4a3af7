/* Gravity between 1,024 bodies, on the first OpenCL device.
     cc -O2 -g nbody_opencl.c -o nbody -lOpenCL && rungauge profile -- ./nbody */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BODIES = 1024, TICKS = 5000 };

static const char *source =
    "kernel void pull(global float4 *at, global float4 *speed) {"
    "  float4 own = at[get_global_id(0)], force = 0;"
    "  for (int i = 0; i < get_global_size(0); i++) {"
    "    float4 gap = at[i] - own;"
    "    float inverse = rsqrt(dot(gap, gap) + 0.01f);"
    "    force += gap * inverse * inverse * inverse;"
    "  }"
    "  speed[get_global_id(0)] += force * 1e-6f;"
    "}"
    "kernel void drift(global float4 *at, global float4 *speed) {"
    "  at[get_global_id(0)] += speed[get_global_id(0)] * 1e-2f;"
    "}";

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
    static float state[2][BODIES][4];
    for (int i = 0; i < 3 * BODIES; i++) state[0][i / 3][i % 3] = drand48();
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) ||
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        return puts("There is no OpenCL device."), 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_kernel kernels[] = {clCreateKernel(program, "pull", NULL),
                           clCreateKernel(program, "drift", NULL)};
    cl_mem buffers[2];
    for (int i = 0; i < 2; i++) {
        buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof state[i], state[i], NULL);
        for (int k = 0; k < 2; k++) clSetKernelArg(kernels[k], i, sizeof(cl_mem), &buffers[i]);
    }
    size_t count = BODIES;
    double began = 0;
    for (int tick = -1; tick < TICKS; tick++) {
        if (!tick) began = seconds(); /* The first launch compiles. */
        for (int k = 0; k < 2; k++)
            clEnqueueNDRangeKernel(queue, kernels[k], 1, NULL, &count, NULL, 0, NULL, NULL);
        clEnqueueReadBuffer(queue, buffers[0], CL_TRUE, 0, sizeof state[0], state[0], 0, NULL,
                            NULL);
    }
    printf("x = %.4f in %.4f s\n", state[0][0][0], seconds() - began);
}
