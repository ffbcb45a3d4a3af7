"""Twenty SYCL kernels and one copy back, through Intel's NumPy on SYCL."""

import dpnp

x = dpnp.ones(1000, dtype="float32", device="opencl:cpu")
for _ in range(20):
    dpnp.sin(x, out=x)
print(dpnp.asnumpy(x)[0])
