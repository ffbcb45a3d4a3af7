"""The small jobs that `doctor` profiles: `trials.py NAME`, in the job's own Python.

Each does a known thing through a runtime's C interface, so that no compiler is needed.
"""

import contextlib
import ctypes
import gc
import sys
import tempfile
import time
import zlib
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

ABSENT = 3  # The exit code when this machine has no such runtime.


def _load(*names: str) -> Any:
    for name in names:
        try:
            return ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
        except OSError:
            continue
    sys.exit(ABSENT)


def planted() -> None:
    block = bytes(1 << 22)
    while time.process_time() < 0.6:
        zlib.adler32(block)


def python() -> None:
    gc.collect()
    with tempfile.NamedTemporaryFile(suffix=".planted", buffering=0) as file:
        file.write(bytes(1234))
    bytearray(1 << 26)[::4096] = bytes(1 << 14)  # Faults its pages in.
    planted()


def pytorch() -> None:
    try:
        torch: Any = __import__("torch")
    except ImportError:
        sys.exit(ABSENT)
    model = torch.nn.Linear(7, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        model(torch.ones(5, 7)).sum().backward()
        optimizer.step()
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_gloo_available():
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
        distributed.all_reduce(torch.ones(11))
        distributed.destroy_process_group()


def gnu_openmp() -> None:
    _load("libgomp.so.1")
    ctypes.CDLL(None).GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)


def llvm_openmp() -> None:
    runtime = _load("libomp.so.5", "libomp.so", "libiomp5.so")
    runtime.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)


def mpi() -> None:
    _load("libmpi.so.12", "libmpich.so.12", "libmpi.so.40", "libmpi.so")
    ctypes.CDLL(None).MPI_Init(None, None)
    ctypes.CDLL(None).MPI_Finalize()


def opencl() -> None:
    cl, platform, device = _load("libOpenCL.so.1"), c_void_p(), c_void_p()
    if cl.clGetPlatformIDs(1, byref(platform), None):
        sys.exit(ABSENT)
    if cl.clGetDeviceIDs(platform, c_uint64(0xFFFFFFFF), 1, byref(device), None):
        sys.exit(ABSENT)
    for creates in (cl.clCreateContext, cl.clCreateCommandQueue, cl.clCreateBuffer):
        creates.restype = c_void_p
    context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))
    queue = c_void_p(cl.clCreateCommandQueue(context, device, c_uint64(0), None))
    buffer = c_void_p(cl.clCreateBuffer(context, c_uint64(1), c_size_t(1234), None, None))
    cl.clEnqueueWriteBuffer(
        queue, buffer, 1, c_size_t(0), c_size_t(1234), bytes(1234), 0, None, None
    )
    cl.clFinish(queue)


def cuda() -> None:
    driver, context, memory = _load("libcuda.so.1"), c_void_p(), c_void_p()
    with contextlib.suppress(ImportError):
        __import__("torch")  # It brings the CUPTI that the job would use.
    if driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(byref(context), 0):
        sys.exit(ABSENT)
    driver.cuCtxSetCurrent(context)
    driver.cuMemAlloc_v2(byref(memory), c_size_t(1234))
    driver.cuMemcpyHtoD_v2(memory, bytes(1234), c_size_t(1234))
    driver.cuCtxSynchronize()
    time.sleep(1.5)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
