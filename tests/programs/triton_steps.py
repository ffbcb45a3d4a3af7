"""triton_steps.py DEVICE: fails unless the Triton kernels give the CPU kernels' bits."""

import sys

import torch

from rungauge.methods.precision import cpu_steps, gpu_steps, noise
from rungauge.methods.precision.update import AdamRule, SgdRule, Update

adam = AdamRule(0.99, 0.9, 0.1, 0.999, 0.001, 0.01, 1e-8)
sgd = SgdRule(1, 0.1, 0.9, 1, 1, 0.9, 0.01)
torch.manual_seed(0)
cases = [(adam, 4), (adam, 5), (sgd, 2), (sgd, 3)]
for case, (rule, count) in enumerate([*cases, (adam, 4)]):
    dtypes = [torch.bfloat16 if case < len(cases) else torch.float32] * 2 + [torch.bfloat16] * 3
    expected = [torch.randn(5003).to(dtype) for dtype in dtypes[:count]]
    expected[1][:3] = torch.tensor([torch.nan, torch.inf, 0])
    for squares in expected[3:]:
        squares.abs_()
    found = [tensor.to(sys.argv[1], copy=True) for tensor in expected]
    cpu_steps.apply([Update(expected, rule, noise.halves(case, 1))])
    gpu_steps.apply([Update(found, rule, noise.halves(case, 1))])
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True, check_device=False)
