"""Classifies rows whose features have scales from 1 to 100, with no scaling and no tuning."""

import time

from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

from rungauge.methods.sgd import HogBatchClassifier

X, y = make_classification(50_000, 100, n_informative=30, scale=None, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, random_state=0)
for kind in (SGDClassifier, HogBatchClassifier):
    began = time.perf_counter()
    model = kind("log_loss", n_jobs=-1, random_state=0).fit(X, y)
    print(
        f"{kind.__name__}: {model.score(X_test, y_test):.1%} after {model.n_iter_} epochs, "
        f"in {time.perf_counter() - began:.2f} s"
    )
