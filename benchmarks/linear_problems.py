"""Data of several shapes for linear models, and each problem's true optimum."""

import gzip
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit

FASHION = Path("/usr/share/datasets/fashion-mnist")


def fashion_mnist(part="train"):
    """Pixels from 0 to 1, and labels (Xiao, Rasul and Vollgraf, 2017)."""
    if not FASHION.exists():
        sys.exit("This needs Fashion-MNIST: apt-get install dataset-fashion-mnist")
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784) / np.float32(255), labels[8:].astype(np.int64)


def labelled(X, random, sharpness=4.0):
    margins = X @ random.standard_normal(X.shape[1]).astype(X.dtype)
    margins = sharpness * (margins - np.median(margins)) / margins.std()
    return X, np.where(random.random(len(margins)) < expit(margins), 1, -1)


def text(rows, features, entries):
    """As TF-IDF of documents: words by Zipf's law, varied lengths, rows of unit norm."""
    random = np.random.default_rng(0)
    lengths = np.maximum(random.lognormal(np.log(entries), 0.4, rows).astype(int), 1)
    ranks = (5 * (features / 5 + 1) ** random.random(lengths.sum()) - 5).astype(np.int32)
    words = random.permutation(features).astype(np.int32)[ranks]
    values = np.log(ranks + 6, dtype=np.float32) - np.float32(1)
    starts = np.concatenate(([0], lengths.cumsum())).astype(np.int32)
    X = sparse.csr_array((values, words, starts), (rows, features))
    X.sum_duplicates()
    X.data /= np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])).repeat(np.diff(X.indptr))
    return labelled(X, random)


def table(rows, features):
    """Standardised columns that share a few factors."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, features), np.float32)
    X += X[:, :8] @ random.standard_normal((8, features), np.float32) / np.float32(8**0.5)
    return labelled(X / X.std(axis=0), random)


def images(rows):
    """Tops, pullovers, coats and shirts against the rest."""
    X, labels = fashion_mnist()
    return X[:rows], np.where(np.isin(labels[:rows], (0, 2, 4, 6)), 1, -1)


class Problem(NamedTuple):
    X: object
    y: np.ndarray
    loss: str
    alpha: float

    def objective(self, coef, intercept):
        coef = np.ravel(coef).astype(self.X.dtype)
        agreement = self.y * (self.X @ coef + np.ravel(intercept)).astype(float)
        hinge = self.loss == "hinge"
        each = np.maximum(1 - agreement, 0) if hinge else np.logaddexp(0, -agreement)
        return each.mean() + self.alpha / 2 * np.square(coef, dtype=float).sum()

    def optimum(self):
        """By L-BFGS. The hinge is approached through ever sharper softplus functions."""
        X, y = self.X, self.y
        scale = np.sqrt(np.append((X * X).mean(axis=0), 1) / 10 + self.alpha)

        def smooth(scaled, softness):
            weights = scaled / scale
            coef = weights[:-1]
            agreement = y * (X @ coef.astype(X.dtype) + weights[-1]).astype(float)
            shortfall = ((self.loss == "hinge") - agreement) / softness
            slopes = -y * expit(shortfall) / len(y)
            gradient = np.append(slopes.astype(X.dtype) @ X + self.alpha * coef, slopes.sum())
            value = softness * np.logaddexp(0, shortfall).mean() + self.alpha / 2 * coef @ coef
            return value, gradient / scale

        scaled = np.zeros(X.shape[1] + 1)
        for softness in (0.1, 0.01) if self.loss == "hinge" else (1,):
            options = {"maxiter": 500, "ftol": 1e-7, "gtol": 0}
            scaled = optimize.minimize(
                smooth, scaled, softness, "L-BFGS-B", jac=True, options=options
            ).x
        weights = scaled / scale
        return self.objective(weights[:-1], weights[-1])
