"""The scikit-learn estimators. They minimise the objectives of SGDClassifier and SGDRegressor."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from rungauge.methods.arguments import ArgumentError
from rungauge.methods.compiler import Array
from rungauge.methods.sgd import losses
from rungauge.methods.sgd.base import Linear, Targets
from rungauge.methods.sgd.survey import LARGEST


def _distinct(y: Array) -> Array:
    """Labels are usually small integers, of which few differ; sorting them all would take a
    fifth of an epoch."""
    labels = np.unique(y[:: max(len(y) // 1000, 1)])
    if len(labels) > 2:
        return np.unique(y)
    return np.union1d(labels, y[(y != labels[0]) & (y != labels[-1])])


class HogBatchClassifier(ClassifierMixin, Linear):  # type: ignore[misc]
    """A linear classifier, one class against the rest. See docs/hogbatch.md."""

    _LOSSES = losses.NAMES

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 3e-3,
        shuffle: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        scheme: str = "hogbatch",
        batch_size: int | None = None,
        learning_rate: str = "adagrad",
        eta0: float | None = None,
        power_t: float = 0.5,
        class_weight: dict[Any, float] | str | None = None,
        warm_start: bool = False,
        average: bool = True,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._train(X, y, sample_weight, partial=False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One epoch over these rows. The first call must list every class."""
        if classes is None and not hasattr(self, "classes_"):
            raise ArgumentError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ArgumentError(
                "class_weight='balanced' needs all the labels at once. For partial_fit, pass the "
                "result of sklearn.utils.compute_class_weight as a dict."
            )
        return self._train(X, y, sample_weight, partial=True, classes=classes)

    def _targets(self, y: Array, importance: Array, resume: bool, classes: Any) -> Targets:
        present = unique_labels(_distinct(y))
        given = None if classes is None else unique_labels(classes)
        known = self.classes_ if resume else present if given is None else given
        if given is not None and not np.array_equal(given, known):
            raise ArgumentError(f"classes is {given}, but was {known} before. Keep it the same.")
        if unknown := set(present.tolist()) - set(known.tolist()):
            raise ArgumentError(f"y has {unknown}, but the classes are {known}. Fit a new model.")
        if len(known) < 2:
            raise ArgumentError(f"y has one class, {known[0]}. Give it two or more.")
        if self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=known, y=y)
            importance = importance * by_class.astype(np.float32)[np.searchsorted(known, y)]
            if not (importance.min() >= 0 and 0 < importance.max() < math.inf):
                raise ArgumentError(
                    f"class_weight is {self.class_weight}. Weights must be finite, and not "
                    "negative, nor all zero."
                )
        positive = known[1:] if len(known) == 2 else known

        def signs(index: int) -> Array:
            return (y == positive[index]) * np.float32(2) - np.float32(1)

        return Targets(len(positive), signs, importance, {"classes_": known})

    def decision_function(self, X: Any) -> Array:
        margins = self._margins(X)
        return margins.ravel() if margins.shape[1] == 1 else margins

    def predict(self, X: Any) -> Array:
        margins = self.decision_function(X)
        return self.classes_[(margins > 0).astype(int) if margins.ndim == 1 else margins.argmax(1)]

    @available_if(lambda self: self.loss == "log_loss")  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        margins = self.decision_function(X)
        if margins.ndim == 1:
            return log_expit(np.stack((-margins, margins), axis=1))
        return log_softmax(log_expit(margins), axis=1)

    @available_if(lambda self: self.loss == "log_loss")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        return np.exp(self.predict_log_proba(X))


class HogBatchRegressor(RegressorMixin, Linear):  # type: ignore[misc]
    """Least squares with a penalty. See docs/hogbatch.md."""

    _LOSSES = ("squared_error",)

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 3e-3,
        shuffle: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        scheme: str = "hogbatch",
        batch_size: int | None = None,
        learning_rate: str = "adagrad",
        eta0: float | None = None,
        power_t: float = 0.5,
        warm_start: bool = False,
        average: bool = True,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._train(X, y, sample_weight, partial=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch over these rows."""
        return self._train(X, y, sample_weight, partial=True)

    def _targets(self, y: Array, importance: Array, resume: bool, classes: Any) -> Targets:
        """The first call's mean is taken off, so that float32 spends its digits on the rest."""
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        mean = float(y.mean()) if self.fit_intercept else 0.0
        offset, count, squares = self._target_sums if resume else (mean, 0, 0.0)
        centred = y - offset
        count, squares = count + len(y), squares + float(np.square(centred).sum())
        if (unit := math.sqrt(squares / count)) > LARGEST:
            raise ArgumentError(f"y varies by {unit:g}. Rescale it to below {LARGEST:g}.")
        targets, fitted = centred.astype(np.float32), {"_target_sums": (offset, count, squares)}
        return Targets(1, lambda _: targets, importance, fitted, offset, unit or 1.0)

    def _shaped(self, coef: Array) -> Array:
        return coef[0]

    def predict(self, X: Any) -> Array:
        return self._margins(X).ravel()
