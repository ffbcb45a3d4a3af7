"""Training with limited precision and stochastic rounding (Gupta et al., ICML 2015)."""

from rungauge.methods.precision.emulation import Emulation, emulate
from rungauge.methods.precision.formats import FixedPoint, FloatingPoint
from rungauge.methods.precision.optimizers import SGD, AdamW
from rungauge.methods.precision.rounding import quantize
from rungauge.methods.precision.search import Sweep, Trial, sweep

__all__ = [
    "SGD",
    "AdamW",
    "Emulation",
    "FixedPoint",
    "FloatingPoint",
    "Sweep",
    "Trial",
    "emulate",
    "quantize",
    "sweep",
]
