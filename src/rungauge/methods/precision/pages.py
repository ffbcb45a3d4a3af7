"""Large tensors on huge pages, which PyTorch's allocator does not ask for.

Faulting small pages in takes seven times as long as rounding what they hold.
"""

import ctypes
import mmap

import torch
from torch import Tensor

_HUGE = 2 << 20
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)  # Only Linux has it.


def empty_like(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    made = torch.empty_like(like, dtype=dtype)
    if _ADVICE and made.is_cpu and made.nbytes >= 2 * _HUGE:
        skipped = -made.data_ptr() % _HUGE
        span = map(ctypes.c_size_t, (made.data_ptr() + skipped, (made.nbytes - skipped) & -_HUGE))
        ctypes.CDLL(None).madvise(*span, _ADVICE)
    return made
