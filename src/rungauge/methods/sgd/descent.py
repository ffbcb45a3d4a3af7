"""Trains one linear model: the four schemes, their rates, and when to stop."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import float32

from rungauge.methods.arguments import ArgumentError
from rungauge.methods.compiler import Array
from rungauge.methods.sgd import kernels, losses
from rungauge.methods.sgd.crew import Crew
from rungauge.methods.sgd.kernels import Data, Order, Private, Schedule
from rungauge.methods.sgd.model import Model, apart
from rungauge.methods.sgd.rows import Rows
from rungauge.methods.sgd.survey import Scales

SCHEMES = ("hogbatch", "hogwild", "minibatch", "serial")
LEARNING_RATES = ("adagrad", "optimal", "invscaling", "constant")

_ENTRIES_A_SWEEP = 12  # A batch has this many entries for each feature that settling up sweeps.
_SMALLEST_BATCH = 512  # Rows that hide the latency of taking cache lines from another core.
_FEWEST_BATCHES = 8  # In each thread's share of an epoch, or of a stream so far.
_MINIBATCH = 256
_LARGEST_SQUARES = 1e34  # Of gradients, in an epoch.
_BOLDNESS = 0.7  # A thread allows for this many fewer threads than there are. Below 1 is stable.
_COMMON = 40  # A feature that occurs this often in all threads' batches is half way to common.
# On a few rows, two objectives can agree by chance, and going on costs next to nothing.
_FEWEST_ROWS, _CHEAP_EPOCHS = 30_000, 64
_WORTH_WARNING = 10  # Times `tol`.
_NEGLIGIBLE = 0.1  # About a sixth of the loss of a model that knows nothing.
# A problem that takes many epochs is ill-conditioned, and gains from longer steps if smooth.
_GROWTH, _MOST_BOOST = 0.5, 12  # The limit is divided among threads, whose steps arrive late.
_ETA = {losses.LOGISTIC: 2.0, losses.HINGE: 1.3, losses.SQUARED_HINGE: 0.3, losses.SQUARED: 0.3}


@dataclass(frozen=True)
class Settings:
    loss: int
    l1: float
    l2: float
    fit_intercept: bool
    scheme: str
    batch_size: int | None
    learning_rate: str
    eta0: float | None
    power_t: float
    shuffle: bool
    average: bool


@dataclass
class Problem:
    """What the models of all classes share."""

    settings: Settings
    rows: Rows
    importance: Array
    scales: Scales
    centre: Array
    unit: float  # The targets' spread.

    @cached_property
    def spread(self) -> tuple[Array, Array]:
        typical, frequency = self.scales.spread(self.centre)
        return np.append(typical, float32(1)), np.append(frequency, float32(1))

    @cached_property
    def mean_importance(self) -> float:
        return float(self.importance.mean())

    def batch(self, threads: int) -> int:
        if self.settings.batch_size:
            return self.settings.batch_size
        _, frequency = self.spread
        wanted = max(_ENTRIES_A_SWEEP * len(frequency) / float(frequency.sum()), _SMALLEST_BATCH)
        if self.settings.scheme == "minibatch":
            wanted = _MINIBATCH
        return math.ceil(min(wanted, self.scales.rows / (_FEWEST_BATCHES * threads)))

    def share(self, replicas: int, batch: int) -> Array:
        """Threads that all correct a common feature would together overshoot. So each sees its own
        steps there magnified, as if the others made them too (as in Ma et al.'s CoCoA+)."""
        occurrences = self.spread[1] * (batch * replicas)
        others = max(replicas - 1 - _BOLDNESS, 0) * occurrences / (occurrences + _COMMON)
        return (1 / (1 + others)).astype(float32, copy=False)

    def schedule(self, threads: int, share: Array, rows_a_round: int) -> Schedule:
        """Rates are in units of each feature's scale, as in Ross et al.'s normalised updates."""
        given, (typical, frequency) = self.settings, self.spread
        importance = self.mean_importance
        entries, norm = float(frequency.sum()), float((typical * frequency).sum())
        adagrad = given.learning_rate == "adagrad"
        if adagrad:
            eta = (given.eta0 or _ETA[given.loss]) * self.unit / math.sqrt(entries)
        else:
            eta = given.eta0 or _ETA[given.loss] / (norm * importance)
        # Rates stand still during a batch, so they allow for the squares that it will bring.
        expected = (0.5 * self.unit * importance) ** 2
        if expected * float(typical.max()) * self.scales.rows > _LARGEST_SQUARES:
            raise ArgumentError(
                f"X varies by {typical.max() ** 0.5:g}, and y times its weights by "
                f"{self.unit * importance:g}. Together they overflow float32, so rescale one."
            )
        inverse = given.learning_rate == "invscaling"
        return Schedule(
            adagrad=adagrad,
            scale=(np.sqrt(typical) / eta).astype(float32, copy=False),
            prior=(expected * typical * (1 + rows_a_round * frequency)).astype(float32, copy=False),
            boost=1.0,
            eta=float(eta),
            patience=1.0 if given.eta0 else entries,
            power=float(given.power_t) if inverse else 0.0,
            counted=float(given.learning_rate in ("adagrad", "optimal")),
            l1=given.l1,
            l2=given.l2,
            threads=float(threads),
            share=share,
        )


def _shuffled(count: int, random: np.random.Generator) -> Order:
    """A stride whose ratio to `count` has a continued fraction of small terms, as the golden
    ratio has, spreads every stretch of the order evenly over the rows, even if they are sorted."""
    ratio = 0.0
    for term in random.integers(1, 4, 24).tolist():
        ratio = 1 / (term + ratio)
    stride = max(round(ratio * count), 1)
    while math.gcd(stride, count) > 1:
        stride += 1
    return Order(int(random.integers(count)), stride % count)


class Outcome(NamedTuple):
    weights: Array
    epochs: int
    converged: bool


class Descent:
    def __init__(
        self, problem: Problem, model: Model, targets: Array, seed: int, crew: Crew
    ) -> None:
        given = self._settings = problem.settings
        self._rows, self._model, self._crew = problem.rows, model, crew
        self._data = Data(targets, problem.importance, given.loss, float32(given.fit_intercept))
        # Separable data have a loss near zero, which would never be reached in proportion.
        self._negligible = _NEGLIGIBLE * problem.unit**2 * problem.mean_importance
        self._random = np.random.default_rng(seed)
        threads, self._batch = crew.size, problem.batch(crew.size)
        self._together = given.scheme == "minibatch"
        replicated = given.scheme == "hogbatch" and threads > 1
        rows_a_round = min(self._batch * (1 if self._together else threads), len(targets))
        share = problem.share(threads if replicated else 1, self._batch)
        schedule = self._schedule = problem.schedule(threads, share, rows_a_round)
        if problem.scales.sums is not None:  # Only a variance can look far smaller than it is.
            model.rescale(problem.spread[0])
        model.recentre(problem.centre)

        def prepare(_: int) -> Private:
            weights, length = model.shared.weights, len(model.squares)
            own = Private(
                weights=apart(length) if replicated or self._together else weights,
                base=apart(length if replicated else 0),
                rates=apart(length),
                squares=apart(length),
            )
            np.divide(model.squares, threads, out=own.squares)
            kernels.set_rates(own, schedule, float(model.shared.clock[0]))
            return own

        self._private = crew.each(prepare, threads)

    def run(self, max_iter: int, tol: float | None) -> Outcome:
        """The distance to the optimum falls as 1/t or faster, so it is at most what the objective
        gained in the later half of the epochs. That is checked at 2, 4, 6, 8, 12, 16, 24 …
        """
        objectives: dict[int, float] = {}
        given, gained = self._settings, math.inf
        # Under L1, long steps would fit each batch by themselves, only to be shrunk to zero.
        grows = given.average and given.eta0 is None and given.loss != losses.HINGE and not given.l1
        fewest = min(_FEWEST_ROWS / len(self._data.targets), _CHEAP_EPOCHS)
        for epoch in range(1, max_iter + 1):
            self._epoch()
            if grows:
                boost = min(epoch**_GROWTH, max(_MOST_BOOST / self._crew.size, 1.0))
                self._schedule = self._schedule._replace(boost=boost)
            if tol is not None and epoch // (epoch & -epoch) in (1, 3):
                now = objectives[epoch] = self._objective()
                if epoch % 2 == 0:
                    gained = abs(objectives[epoch // 2] - now) / max(now, self._negligible)
                    if not gained > tol and epoch >= fewest:
                        break
        self._model.squares = sum(own.squares for own in self._private)
        return Outcome(self._result(), epoch, tol is None or gained <= _WORTH_WARNING * tol)

    def _result(self) -> Array:
        """Averaging removes noise, but makes little of the latest rows. A weight whose rate is
        all the penalty's 1 / (l2 × t) is already the mean of its gradients, and is left alone."""
        (latest, average, *_, clock), schedule = self._model.shared, self._schedule
        if not self._settings.average:
            return latest
        kernels.set_rates(self._private[0], schedule, float(clock[0]))
        curvature = float32(schedule.counted * schedule.l2 * clock[0])
        settled = np.square(np.square(self._private[0].rates * schedule.share * curvature))
        settled[-1] = min(settled[-1], 1)
        blend = average + settled * (latest - average)
        # An average has no exact zeros, so it takes those of the latest weights.
        return blend * (latest != 0) if schedule.l1 else blend

    def _epoch(self) -> None:
        count, threads = len(self._data.targets), self._crew.size
        order = _shuffled(count, self._random) if self._settings.shuffle else Order(0, 1 % count)
        if self._together:
            for start in range(0, count, self._batch):
                self._minibatch(order, start, min(self._batch, count - start))
            return

        def share(thread: int) -> None:
            start, stop = count * thread // threads, count * (thread + 1) // threads
            state = self._model.shared, self._private[thread], self._schedule
            kernels.descend(self._rows, self._data, order, start, stop, self._batch, *state)

        self._crew.each(share, threads)

    def _minibatch(self, order: Order, start: int, size: int) -> None:
        """Every row sees the same weights, and all threads wait for the sum of their steps."""
        shared, threads = self._model.shared, self._crew.size

        def share(thread: int) -> None:
            span = start + size * thread // threads, start + size * (thread + 1) // threads
            own, lag = self._private[thread], float32(size)
            kernels.step_rows(self._rows, self._data, order, *span, shared.weights, own, lag)

        self._crew.each(share, threads)
        for own in self._private:
            np.add(shared.weights, own.weights, out=shared.weights)
            own.weights.fill(0)
        first, *others = self._private
        kernels.settle(shared, first, self._schedule, size)
        for own in others:
            own.rates[:] = first.rates

    def _objective(self) -> float:
        given, count = self._settings, len(self._data.targets)
        weights = self._result()

        def loss(start: int, stop: int) -> float:
            return kernels.total_loss(self._rows, self._data, start, stop, weights)

        parts = self._crew.start(loss, count, self._crew.size)
        sizes = np.abs(weights[:-1])
        penalty = given.l1 * sizes.sum(dtype=float) + given.l2 / 2 * (sizes**2).sum(dtype=float)
        return sum(parts()) / count + float(penalty)
