"""Classifies digits from the products of their pixels, with no scaling and no tuning."""

from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import PolynomialFeatures

from rungauge.methods.sgd import HogBatchClassifier

images, labels = load_digits(return_X_y=True)
features = PolynomialFeatures(2).fit_transform(images)
for kind in (SGDClassifier, HogBatchClassifier):
    model = kind("log_loss", n_jobs=-1, random_state=0)
    print(f"{kind.__name__}: {cross_val_score(model, features, labels).mean():.1%}")
