"""A linear model's state."""

import numpy as np
from numpy import float32

from rungauge.methods.compiler import Array
from rungauge.methods.sgd.kernels import Shared


def apart(length: int, dtype: type = float32) -> Array:
    """Zeros that start a cache line, and share none with anything that another thread writes."""
    memory: Array = np.zeros(length + 64, dtype)
    return memory[-memory.ctypes.data % 128 // memory.itemsize :][:length]


class Model:
    """All that descent remembers between calls. Its intercept is for rows less `centre`."""

    def __init__(self, coef: Array, intercept: float) -> None:
        weights, average, owed, paid = (apart(len(coef) + 1) for _ in range(4))
        weights[:-1], weights[-1] = coef, intercept
        average[:] = weights
        self.shared = Shared(weights, average, owed, paid, apart(1, np.float64))
        self.squares: Array = np.zeros(len(weights), float32)
        self.centre = np.zeros(len(coef))
        self._typical: Array = None  # Each feature's mean square, when its weight was learnt.

    def rescale(self, typical: Array) -> None:
        """A stream's first rows can make a feature look tiny, and so give it a weight too large
        for later rates to undo. When it proves twice as large, its weight shrinks to match."""
        if self._typical is not None:
            grown = typical > 4 * self._typical
            for weights in self.shared[:2]:
                weights[grown] *= np.sqrt(self._typical[grown] / typical[grown])
            typical = np.where(grown, typical, np.minimum(typical, self._typical))
        self._typical = typical

    def recentre(self, centre: Array) -> None:
        if (shift := centre - self.centre).any():
            for weights in self.shared[:2]:
                weights[-1] += (weights[:-1] * shift).sum()
        self.centre = centre
