"""Linear models by parallel stochastic gradient descent (Sallinen et al., IPDPS 2016)."""

from rungauge.methods.sgd.estimators import HogBatchClassifier, HogBatchRegressor

__all__ = ["HogBatchClassifier", "HogBatchRegressor"]
