"""Time to within 0.5% of the optimal loss, beside SGDClassifier, liblinear and Vowpal Wabbit.

Each contender gets the least effort (epochs, or tolerance) that reaches the goal, and each peer the
best of several settings; HogBatch has its defaults. Needs `pip install vowpalwabbit`, and Debian's
dataset-fashion-mnist.
"""

import tempfile
import time
import warnings
from functools import partial

import linear_problems as shapes
import numpy as np
from harness import main, row
from linear_problems import Problem
from method_timing import QUICK, THREADS, first_call, gain, ms, race
from scipy import sparse
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.svm import LinearSVC

from rungauge.methods.sgd import HogBatchClassifier

SHRINK = 50 if QUICK else 1
EPOCHS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26, 32, 48, 64)
PATIENCE_S = 0.2 if QUICK else 6  # A setting whose fit takes longer is given no more effort.
GOAL = 1.005


def by_epochs(problem, kind, **options):
    for epochs in EPOCHS:
        model = kind(problem.loss, alpha=problem.alpha, max_iter=epochs, tol=None, random_state=0)
        yield f"{epochs} epochs", partial(fitted, model.set_params(**options), problem)


def fitted(model, problem):
    model.fit(problem.X, problem.y)
    return model.coef_, model.intercept_


def liblinear(problem, dual):
    """Its intercept is penalised, so that feature is scaled up to make the penalty negligible."""
    options = {"C": 1 / (problem.alpha * len(problem.y)), "dual": dual, "intercept_scaling": 2}
    kind = partial(LogisticRegression, solver="liblinear")
    if problem.loss == "hinge":
        kind = partial(LinearSVC, loss="hinge")
    for tol in (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 1e-4):
        yield f"tol {tol}", partial(fitted, kind(tol=tol, random_state=0, **options), problem)


def wabbit(problem, folder):
    """From its own binary cache, which is made beforehand. Reading its weights is not timed."""
    from vowpalwabbit import Workspace

    X, bits = sparse.csr_array(problem.X), problem.X.shape[1].bit_length()
    with open(f"{folder}/data", "w") as file:
        for label, start, stop in zip(problem.y, X.indptr, X.indptr[1:], strict=False):
            pairs = zip(X.indices[start:stop].tolist(), X.data[start:stop].tolist(), strict=True)
            file.write(f"{label} | {' '.join(['%d:%.5g' % pair for pair in pairs])}\n")  # noqa: UP031
    loss = problem.loss.replace("log_loss", "logistic")
    common = (
        f"--quiet -b {bits + 2} --loss_function {loss} --holdout_off --cache_file {folder}/cache"
    )

    def learn(options):
        workspace = Workspace(f"{common} {options}")
        workspace.run_parser()
        return workspace

    def weights(workspace):
        coef = [workspace.get_weight(j) for j in range(X.shape[1])]
        intercept = workspace.get_weight(11650396 % (4 << bits))  # The constant's hash.
        # Its L2 penalty is a factor that only predictions show.
        factor = workspace.predict("|") / intercept
        workspace.finish()
        return factor * np.array(coef), factor * intercept

    def efforts(options):
        for passes in EPOCHS[:8]:
            yield (
                f"{passes} passes",
                partial(learn, f"{options} --passes {passes} --l2 {problem.alpha}"),
            )

    learn(f"-d {folder}/data").finish()
    rate = 4 * len(problem.y) / float(np.square(X.data).sum())
    settings = (
        "",
        f"--sgd -l {rate} --power_t 1 --initial_t {1 / (rate * problem.alpha)}",  # 1 / (alpha t)
        f"--sgd -l {rate / 4} --power_t 0.5 --initial_t 1000",
    )
    return map(efforts, settings), weights


def least_effort(problem, optimum, settings, weights=lambda result: result):
    """Of the setting that reaches the goal soonest, or else the attempt that came closest."""
    attempts, quickest_s = [], PATIENCE_S
    for efforts in settings:
        for label, fit in efforts:
            began = time.perf_counter()
            result = fit()
            spent_s = time.perf_counter() - began
            ratio = problem.objective(*weights(result)) / optimum
            ratio = ratio if np.isfinite(ratio) else np.inf
            attempts.append((max(ratio, GOAL), spent_s, label, fit))
            if ratio <= GOAL:
                quickest_s = min(quickest_s, spent_s)
            if ratio <= GOAL or spent_s > quickest_s / 1.3:
                break
    ratio, _, label, fit = min(attempts, key=lambda attempt: attempt[:2])
    return label + f", still {ratio - 1:.1%} above the optimum" * bool(ratio > GOAL), fit


def contest(name, problem, count):
    warnings.simplefilter("ignore")
    optimum = problem.optimum()
    search, ours = (
        partial(least_effort, problem, optimum),
        partial(by_epochs, problem, HogBatchClassifier),
    )
    next(ours())[1]()  # Compiles.
    theirs = partial(by_epochs, problem, SGDClassifier)
    rate = 0.3 * len(problem.y) / float((problem.X * problem.X).sum())
    duals = (True,) if problem.loss == "hinge" else (False, True)
    with tempfile.TemporaryDirectory() as folder:
        found = {
            "one": search([ours()]),
            "two": search([ours(n_jobs=THREADS[-1])]),
            "hogwild": search([ours(n_jobs=THREADS[-1], scheme="hogwild")]),
            "SGDClassifier": search(
                [theirs(), theirs(average=True, learning_rate="constant", eta0=rate)]
            ),
            "liblinear": search([liblinear(problem, dual) for dual in duals]),
            "Vowpal Wabbit": search(*wabbit(problem, folder)),
        }
        times = race({key: fit for key, (_, fit) in found.items()}, min(count, 5), 0.2)

    def cell(key):
        return f"{ms(times[key])} ({found[key][0]})"

    for peer, target in (("SGDClassifier", "4×"), ("liblinear", "1×"), ("Vowpal Wabbit", "1×")):
        figure = f"{cell('one')}, {gain(times['one'], times[peer])}"
        row(f"{name}, one thread", target, figure, f"{peer} {cell(peer)}")
    figure = f"{cell('two')}, {gain(times['two'], times['one'])}"
    row(f"{name}, second core", "1.6×", figure, f"our Hogwild {cell('hogwild')}")
    model = HogBatchClassifier(problem.loss, alpha=problem.alpha, random_state=0)
    gap = problem.objective(*fitted(model, problem)) / optimum - 1
    row(f"{name}, default stopping", "0.5%", f"{gap:.2%} after {model.n_iter_} epochs", "")


def text(count):
    data = shapes.text(300_000 // SHRINK, 47_000, 77)
    contest("sparse 300,000 × 47,000", Problem(*data, "log_loss", 1e-5 * SHRINK), count)


def hinge(count):
    data = shapes.text(300_000 // SHRINK, 47_000, 77)
    contest("the same, hinge loss", Problem(*data, "hinge", 3e-5 * SHRINK), count)


def wide(count):
    data = shapes.text(200_000 // SHRINK, 1_000_000 // SHRINK, 100)
    contest("sparse 200,000 × 1,000,000", Problem(*data, "log_loss", 1e-5 * SHRINK), count)


def table(count):
    data = shapes.table(500_000 // SHRINK, 54)
    contest("dense 500,000 × 54", Problem(*data, "log_loss", 1e-4), count)


def images(count):
    data = shapes.images(60_000 // SHRINK)
    contest("Fashion-MNIST 60,000 × 784", Problem(*data, "log_loss", 1e-3), count)


def compiling(_):
    setup = "import numpy, scipy.sparse; from rungauge.methods.sgd import HogBatchClassifier as H"
    for kind, X in (("dense", "numpy.eye(2)"), ("sparse", "scipy.sparse.eye(2).tocsr()")):
        first_call(f"fit, {kind}", setup, f"H().fit({X}, [0, 1])")


if __name__ == "__main__":
    main(__doc__, text, compiling, on_request=[hinge, wide, table, images])
