"""What the classifier and the regressor share: checks, threads, and the fitted attributes."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs  # type: ignore[import-untyped]
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model._base import SparseCoefMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from rungauge.methods.arguments import ArgumentError, number, one_of, whole
from rungauge.methods.compiler import Array
from rungauge.methods.sgd import conditioning, losses, survey
from rungauge.methods.sgd.crew import Crew
from rungauge.methods.sgd.descent import (
    LEARNING_RATES,
    SCHEMES,
    Descent,
    Outcome,
    Problem,
    Settings,
)
from rungauge.methods.sgd.model import Model

_ENTRIES_A_THREAD = 100_000  # An epoch over fewer is over before another thread wakes.
_FLOATS = (np.float64, np.float32)


class Targets(NamedTuple):
    models: int
    of: Callable[[int], Array]  # For each model, in float32.
    importance: Array
    fitted: dict[str, Any]  # Attributes to set once the fit has succeeded.
    offset: float = 0.0
    unit: float = 1.0


def _importance(sample_weight: Any, count: int) -> Array:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(count, 1 if sample_weight is None else sample_weight, np.float32)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float32, order="C", input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise ArgumentError(f"sample_weight has shape {weights.shape}. Give it ({count},).")
    if weights.min() < 0 or not weights.max():
        raise ArgumentError(
            f"sample_weight spans {weights.min():g} to {weights.max():g}. Weights must not be "
            "negative, nor all zero."
        )
    return np.require(weights, requirements="W")


class Linear(SparseCoefMixin, BaseEstimator):  # type: ignore[misc]
    _LOSSES: tuple[str, ...]
    coef_: Array
    intercept_: Array

    def _targets(self, y: Array, importance: Array, resume: bool, classes: Any) -> Targets:
        raise NotImplementedError

    def _keep(self, arguments: dict[str, Any]) -> None:
        """scikit-learn wants each of the constructor's arguments stored as it was given."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _shaped(self, coef: Array) -> Array:
        return coef

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _settings(self) -> Settings:
        one_of("loss", self.loss, self._LOSSES)
        one_of("penalty", self.penalty, ("l2", "l1", "elasticnet", None))
        one_of("scheme", self.scheme, SCHEMES)
        one_of("learning_rate", self.learning_rate, LEARNING_RATES)
        whole("max_iter", self.max_iter, 1)
        if self.tol is not None:
            number("tol", self.tol)
        if (ratio := number("l1_ratio", self.l1_ratio or 0)) > 1:
            raise ArgumentError(f"l1_ratio is {ratio}. Use a number from 0 to 1.")
        for name in ("fit_intercept", "shuffle", "average", "warm_start"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ArgumentError(f"{name} is {value!r}. Use True or False.")
        alpha = number("alpha", self.alpha) * (self.penalty is not None)
        ratio = {"l1": 1.0, "elasticnet": ratio}.get(self.penalty, 0.0)
        batch_size = None if self.batch_size is None else whole("batch_size", self.batch_size, 1)
        return Settings(
            loss=losses.NAMES.index(self.loss),
            l1=alpha * ratio,
            l2=alpha * (1 - ratio),
            fit_intercept=bool(self.fit_intercept),
            scheme=self.scheme,
            batch_size=batch_size,
            learning_rate=self.learning_rate,
            eta0=None if self.eta0 is None else number("eta0", self.eta0, 1e-30),
            power_t=number("power_t", self.power_t),
            shuffle=bool(self.shuffle),
            average=bool(self.average),
        )

    def _threads(self, X: Any) -> int:
        if self.n_jobs is not None and not whole("n_jobs", self.n_jobs, -4096, 4096):
            raise ArgumentError("n_jobs is 0. Use 1 or more, or -1 for every CPU.")
        wanted = 1 if self.scheme == "serial" else effective_n_jobs(self.n_jobs)
        return int(max(min(wanted, X.size // _ENTRIES_A_THREAD, X.shape[0]), 1))

    def _train(
        self, X: Any, y: Any, sample_weight: Any, partial: bool, classes: Any = None
    ) -> Self:
        """A refused call leaves the fitted model as it was."""
        before = dict(vars(self))
        try:
            self.__dict__.update(self._fitted(X, y, sample_weight, partial, classes))
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _fitted(
        self, X: Any, y: Any, sample_weight: Any, partial: bool, classes: Any
    ) -> dict[str, Any]:
        settings = self._settings()
        resume = (partial or self.warm_start) and hasattr(self, "_models")
        if y is None:
            raise ArgumentError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        # The survey checks that X is finite, on every thread and in a pass that it makes anyway.
        X = validate_data(
            self, X, accept_sparse="csr", dtype=_FLOATS, order="C",
            ensure_all_finite=False, reset=not resume,
        )  # fmt: skip
        with Crew(self._threads(X)) as crew:
            surveyed = survey.start(X, crew)
            y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
            if len(y) != X.shape[0]:
                raise ArgumentError(f"X has {X.shape[0]} rows and y has {len(y)}. Make them equal.")
            targets = self._targets(y, _importance(sample_weight, len(y)), resume, classes)
            scales, offsets = surveyed(), None
            centres = sparse.issparse(X) and settings.fit_intercept
            if centres and (shifted := conditioning.without_offsets(X, scales)):
                X, offsets = shifted
                scales = survey.start(X, crew)()
            conditioning.ignore_outliers(X, scales)
            scales = self._scales + scales if resume and partial else scales
            centre = scales.centre(settings.fit_intercept) if offsets is None else offsets
            centre = centre.astype(X.dtype)
            rows = survey.as_rows(X, centre)
            problem = Problem(settings, rows, targets.importance, scales, centre, targets.unit)
            models = self._start(targets, resume, partial)
            outcomes = self._descend(problem, models, targets, partial, crew)

        results = np.array([outcome.weights for outcome in outcomes], X.dtype)
        epochs = max(outcome.epochs for outcome in outcomes)
        if not np.isfinite(results).all():
            raise ArgumentError("The weights overflowed float32. Rescale X, y or sample_weight.")
        coef = results[:, :-1]
        intercept = results[:, -1] + (targets.offset - (coef * centre).sum(axis=1, dtype=float))
        return targets.fitted | {
            "coef_": self._shaped(np.ascontiguousarray(coef)),
            "intercept_": intercept.astype(X.dtype),
            "n_iter_": epochs,
            "t_": (self.t_ if resume and partial else 1.0) + epochs * len(y),
            "_models": models,
            "_scales": scales,
        }

    def _start(self, targets: Targets, resume: bool, partial: bool) -> list[Model]:
        if not resume:
            return [Model(np.zeros(self.n_features_in_), 0) for _ in range(targets.models)]
        if partial:
            return list(copy.deepcopy(self._models))
        rows = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        fitted = zip(np.atleast_2d(rows), self.intercept_, strict=True)
        return [Model(coef, intercept - targets.offset) for coef, intercept in fitted]

    def _descend(
        self, problem: Problem, models: list[Model], targets: Targets, partial: bool, crew: Crew
    ) -> list[Outcome]:
        first_seed = int(check_random_state(self.random_state).randint(2**31))
        limits = (1, None) if partial else (self.max_iter, self.tol)

        def train(index: int, crew: Crew) -> Outcome:
            seed = first_seed + (index << 32) + (int(models[index].shared.clock[0]) << 64)
            return Descent(problem, models[index], targets.of(index), seed, crew).run(*limits)

        # Classes share nothing, so each thread takes whole ones, while there are enough for all.
        alone = len(models) // crew.size * crew.size if self.scheme == "hogbatch" else 0
        outcomes = crew.each(lambda index: train(index, Crew(1)), alone)
        outcomes += [train(index, crew) for index in range(alone, len(models))]
        if not all(outcome.converged for outcome in outcomes):
            message = f"The loss was still falling after max_iter={self.max_iter} epochs. Raise it."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return outcomes

    def _margins(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        if sparse.issparse(X):
            X.check_format()  # SciPy's product trusts the indices.
        return safe_sparse_dot(X, self.coef_.T, dense_output=True) + self.intercept_
