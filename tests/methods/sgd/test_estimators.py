import numpy as np
import pytest
from pytest import approx
from scipy import sparse
from sklearn.datasets import load_diabetes, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import (
    check_class_weight_balanced_linear_classifier,
    check_estimator,
)

from rungauge import RungaugeError
from rungauge.methods.sgd import HogBatchClassifier, HogBatchRegressor, base

ALPHA = 1e-3
LOSSES = {
    "log_loss": lambda margin, y: np.logaddexp(0, -y * margin),
    "hinge": lambda margin, y: np.maximum(1 - y * margin, 0),
    "squared_hinge": lambda margin, y: np.maximum(1 - y * margin, 0) ** 2,
    "squared_error": lambda margin, y: (margin - y) ** 2 / 2,
}


def problem(kind="sparse", rows=4000):
    """Sorted by label. Sparse features differ in frequency, and dense ones in scale and mean."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 300 if kind == "sparse" else 12))
    if kind == "sparse":
        X = abs(X) * (random.random(X.shape) < 3 / np.arange(4, 304))
    margins = X @ random.standard_normal(X.shape[1]) + random.standard_normal(rows)
    X, margins = X[margins.argsort()], np.sort(margins)
    X = sparse.csr_array(X) if kind == "sparse" else (X + 3) * np.logspace(-1, 1.5, 12)
    return X, np.where(margins > np.quantile(margins, 0.6), 1, -1), margins


def objective(model, X, y, loss, l1=0.0, weights=1):
    coef = model.coef_.ravel()
    penalty = ALPHA * (l1 * abs(coef).sum() + (1 - l1) / 2 * coef @ coef)
    return (weights * LOSSES[loss](X @ coef + model.intercept_, y)).mean() + penalty


def exact(X, y, loss, weights=None):
    strength = 1 / (ALPHA * len(y))
    if loss == "squared_error":
        model = Ridge(1 / strength, tol=1e-8)
    elif loss == "log_loss":
        model = LogisticRegression(C=strength, solver="newton-cholesky")
    else:
        model = LinearSVC(C=strength, loss=loss, intercept_scaling=5, tol=1e-2, max_iter=10**5)
    return objective(
        model.fit(X, y, weights), X, y, loss, weights=1 if weights is None else weights
    )


@pytest.fixture
def threaded(monkeypatch):
    monkeypatch.setattr(base, "_ENTRIES_A_THREAD", 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [HogBatchClassifier("log_loss", max_iter=8), HogBatchRegressor(max_iter=8)]
)
def test_scikit_learns_checks(estimator):
    """SGDClassifier fails these two as well: a weight of two is not quite a row seen twice."""
    expected = {
        f"check_sample_weight_equivalence_on_{kind}_data": "stochastic"
        for kind in ("dense", "sparse")
    }
    check_estimator(estimator, expected_failed_checks=expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_defaults_reach_the_optimum(loss):
    X, y, _ = problem()
    model = HogBatchClassifier(loss, alpha=ALPHA, random_state=0).fit(X, y)
    assert objective(model, X, y, loss) < 1.005 * exact(X, y, loss)


def test_features_need_no_scaling():
    X, y, margins = problem("dense")
    model = HogBatchClassifier("log_loss", alpha=ALPHA, random_state=0).fit(X, y)
    assert objective(model, X, y, "log_loss") < 1.005 * exact(X, y, "log_loss")
    assert model.predict_proba(X)[:, 1].mean() == approx(0.4, abs=0.01)
    y = 1e8 + 1e3 * margins
    model = HogBatchRegressor(alpha=ALPHA, random_state=0).fit(X, y)
    assert objective(model, X, y, "squared_error") < 1.005 * exact(X, y, "squared_error")


@pytest.mark.usefixtures("threaded")
@pytest.mark.parametrize("scheme", ["hogbatch", "hogwild", "minibatch", "serial"])
@pytest.mark.parametrize("learning_rate", ["adagrad", "optimal"])
def test_every_scheme(scheme, learning_rate):
    X, y, _ = problem()
    options = {"scheme": scheme, "learning_rate": learning_rate, "n_jobs": 3, "random_state": 0}
    model = HogBatchClassifier("log_loss", alpha=ALPHA, **options).fit(X, y)
    assert objective(model, X, y, "log_loss") < 1.01 * exact(X, y, "log_loss")


@pytest.mark.parametrize("scheme", ["serial", "minibatch"])
def test_small_constant_steps_are_textbook_sgd(scheme):
    X, _, y = problem(rows=200)
    batch, rate = 1 if scheme == "serial" else 20, 1e-5
    model = HogBatchRegressor(
        alpha=0.5, scheme=scheme, batch_size=batch, learning_rate="constant", eta0=rate,
        fit_intercept=False, shuffle=False, average=False,
    ).partial_fit(X, y)  # fmt: skip
    coef = np.zeros(X.shape[1])
    for rows, targets in zip(
        X.toarray().reshape(-1, batch, 300), y.reshape(-1, batch), strict=True
    ):
        coef -= rate * ((rows @ coef - targets) @ rows + batch * 0.5 * coef)
    assert model.coef_ == approx(coef, abs=2e-3 * abs(coef).max())


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_l1_gives_zeros(ratio):
    X, _, y = problem()
    best = ElasticNet(10 * ALPHA, l1_ratio=ratio).fit(X, y)
    model = HogBatchRegressor(
        penalty="elasticnet", alpha=10 * ALPHA, l1_ratio=ratio, random_state=0
    )
    ours, theirs = (
        objective(own, X, y, "squared_error", ratio, weights=0.1) for own in (model.fit(X, y), best)
    )
    assert ours < 1.005 * theirs
    assert (model.coef_ == 0).sum() == approx((best.coef_ == 0).sum(), rel=0.25)


def test_l1_on_fewer_rows_than_features():
    random = np.random.default_rng(0)
    X = sparse.csr_array((random.random((400, 3000)) < 8 / np.arange(10, 3010)) / 7.0)
    y = np.where(X[:, :30] @ random.standard_normal(30) > 0, 1, -1)
    best = LogisticRegression(C=1 / (ALPHA * len(y)), l1_ratio=1, solver="saga", max_iter=999)
    model = HogBatchClassifier("log_loss", penalty="l1", alpha=ALPHA, random_state=0)
    ours, theirs = (objective(own.fit(X, y), X, y, "log_loss", 1) for own in (model, best))
    assert ours < 1.01 * theirs


def test_a_year_among_sparse_columns():
    random = np.random.default_rng(0)
    years = random.integers(2000, 2021, 3000)
    X = sparse.csr_array(np.column_stack((np.eye(50)[random.integers(50, size=3000)], years)))
    before, y = X.copy(), (years - 2010) / 6 + 0.1 * random.standard_normal(3000)
    assert HogBatchRegressor(random_state=0).fit(X, y).score(X, y) > 0.985
    assert (before != X).nnz == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_outliers_do_not_flatten_the_other_rows(kind):
    X = np.random.default_rng(0).standard_normal((1000, 8))
    y, X[0] = X.sum(axis=1) > 0, 99999
    for skewed in (X, np.exp(3 * X.clip(max=5))):
        y = y if skewed is X else skewed[:, 0] > 1
        model = HogBatchClassifier("log_loss", random_state=0, max_iter=100).fit(kind(skewed), y)
        assert model.score(skewed, y) > 0.95


def test_sample_and_class_weights():
    check_class_weight_balanced_linear_classifier("HogBatchClassifier", HogBatchClassifier())
    X, y, _ = problem()
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    model = HogBatchClassifier("log_loss", alpha=ALPHA, class_weight={1: 5}, random_state=0)
    both = weights * np.where(y == 1, 5.0, 1)
    found = objective(model.fit(X, y, weights), X, y, "log_loss", weights=both)
    assert found < 1.005 * exact(X, y, "log_loss", both)


@pytest.mark.usefixtures("threaded")
def test_many_classes_with_any_labels():
    X, digits = load_digits(return_X_y=True)
    names = np.array(list("jihgfedcba"))[digits]
    model = HogBatchClassifier(n_jobs=3, max_iter=10, tol=None).fit(X[::2], names[::2])
    assert model.coef_.shape == (10, 64)
    assert model.score(X[1::2], names[1::2]) > 0.92


def test_a_stream_of_sparse_and_dense_pieces():
    X, y, _ = problem()
    model, random = (
        HogBatchClassifier("log_loss", alpha=ALPHA, random_state=0),
        np.random.default_rng(0),
    )
    for turn in range(12):
        for rows in np.split(random.permutation(len(y)), [1, 500, 2000]):
            model.partial_fit(X[rows] if turn else X[rows].toarray(), y[rows], classes=[-1, 1])
    assert objective(model, X, y, "log_loss") < 1.01 * exact(X, y, "log_loss")
    assert model.t_ == 12 * len(y) + 1


def test_a_stream_whose_first_rows_are_nearly_equal():
    X = np.random.default_rng(0).random((300, 5))
    X[1, 0], model = X[0, 0] + 1e-4, HogBatchRegressor(random_state=0)
    y = 1000 + X @ np.arange(5)
    for row in range(len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    assert model.score(X, y) > 0.99


def test_a_seed_repeats_and_a_warm_start_goes_on():
    X, y, _ = problem()
    fits = [HogBatchClassifier(alpha=ALPHA, random_state=seed).fit(X, y) for seed in (1, 1, 2)]
    assert [np.array_equal(own.coef_, fits[0].coef_) for own in fits[1:]] == [True, False]
    fits[1].set_params(warm_start=True, max_iter=1, eta0=1e-6)
    with pytest.warns(ConvergenceWarning):
        assert fits[1].fit(X, y).coef_ == approx(fits[0].coef_, abs=1e-3)


def test_a_small_problem_does_not_stop_early():
    X, y = load_diabetes(return_X_y=True)
    model, best = HogBatchRegressor(penalty=None, random_state=0), LinearRegression()
    assert 1 - model.fit(X, y).score(X, y) < 1.005 * (1 - best.fit(X, y).score(X, y))
    with pytest.raises(RungaugeError, match="overflow"):
        model.fit(1e11 * X, 1e9 * y)


def test_no_rate_diverges():
    X, _, y = problem("dense")
    model = HogBatchRegressor(learning_rate="invscaling", eta0=1e6, penalty=None, random_state=0)
    assert model.partial_fit(X, y).score(X, y) > 0


@pytest.mark.parametrize(
    ("part", "place", "value", "message"),
    [
        ("indices", 5, 300, "column index"),
        ("indices", 5, -1, "column index"),
        ("indptr", 5, 10**6, "indptr"),
        ("indptr", -1, 10**6, "indptr"),
        ("data", 5, np.nan, "NaN"),
        ("data", 5, 1e30, "beyond"),
    ],
)
def test_a_damaged_matrix_is_refused_and_the_model_kept(part, place, value, message):
    X, y, _ = problem(rows=100)
    model = HogBatchClassifier().partial_fit(X, y, classes=[-1, 1])
    before = model.decision_function(X)
    getattr(damaged := X.copy(), part)[place] = value
    for train in (model.fit, model.partial_fit):
        with pytest.raises(RungaugeError, match=message):
            train(damaged, y)
    assert np.array_equal(model.decision_function(X), before)


@pytest.mark.parametrize(
    "option",
    [
        {"loss": "log"},
        {"alpha": -1},
        {"batch_size": 0},
        {"n_jobs": 0},
        {"average": 10},
        {"eta0": 0},
    ],
)
def test_bad_parameters_are_named(option):
    with pytest.raises(RungaugeError, match=f"{next(iter(option))} is"):
        HogBatchClassifier(**option).fit([[0], [1]], [0, 1])
