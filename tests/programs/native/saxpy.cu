// Twenty kernels of 2 ms on a stream, two copies and a fill, inside an NVTX range.
#include <cstdio>
#include <nvtx3/nvToolsExt.h>

__global__ void wait_and_add(float *x) {
    unsigned long long began, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(began));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - began < 2000000);
    x[threadIdx.x] += 1;
}

int main() {
    static float host[1000];
    float *device;
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaMalloc(&device, sizeof host);
    nvtxRangePushA("solve");
    cudaMemset(device, 0, 128);
    cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
    for (int i = 0; i < 20; i++) wait_and_add<<<1, 32, 0, stream>>>(device);
    cudaStreamSynchronize(stream);
    cudaMemcpy(host, device, 400, cudaMemcpyDeviceToHost);
    nvtxRangePop();
    printf("%g\n", host[0]);
}
