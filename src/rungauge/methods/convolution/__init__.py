"""Convolutions with large kernels, after ZNN (Zlateski et al., IPDPS 2016)."""

from rungauge.methods.convolution.buffers import release_memory
from rungauge.methods.convolution.dense import MaxFilter2d, MaxFilter3d, sliding_window
from rungauge.methods.convolution.layers import Conv2d, Conv3d, accelerate

__all__ = [
    "Conv2d",
    "Conv3d",
    "MaxFilter2d",
    "MaxFilter3d",
    "accelerate",
    "release_memory",
    "sliding_window",
]
