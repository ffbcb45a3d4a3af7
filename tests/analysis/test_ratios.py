import numpy as np
import pytest
from pytest import approx
from scipy import stats

from rungauge.analysis import ratios


def sequential_verdict(logarithms):
    for count in range(ratios.FEWEST_ROUNDS, len(logarithms) + 1):
        if ratios.is_settled(seen := logarithms[:count]):
            break
    return ratios.verdict(*ratios.interval(np.exp(seen.mean()), ratios.mean_width(seen, True)))


@pytest.mark.parametrize("noise", ["normal", "exponential", "pareto"])
def test_looking_after_every_round_keeps_the_error_rate(noise):
    random = np.random.default_rng(1)
    draw = {"pareto": lambda size: random.pareto(3, size)}.get(noise) or getattr(random, noise)
    trials = 0.05 * (draw(size=(300, 80)) - draw(size=(300, 80)))
    assert sum(sequential_verdict(trial) in ("faster", "slower") for trial in trials) <= 15


def test_the_rule_holds_up_to_the_last_round():
    counts = np.arange(1, ratios.MOST_ROUNDS + 1)
    values = np.random.default_rng(2).normal(size=(4000, len(counts)))
    # The rule's width, in standard errors, after each round.
    limits = [ratios.mean_width(values[0, :n], True) / stats.sem(values[0, :n]) for n in counts[2:]]
    means = (values.cumsum(1) / counts)[:, 2:]
    variances = ((values**2).cumsum(1)[:, 2:] - counts[2:] * means**2) / (counts[2:] - 1)
    alarms = (abs(means) / np.sqrt(variances / counts[2:]) > limits).any(1)
    assert 0.035 < alarms.mean() < 0.055


def test_a_planted_slowdown_is_found():
    trials = np.log(1.05) + np.random.default_rng(3).normal(0, 0.05, (100, 40))
    assert sum(sequential_verdict(trial) == "slower" for trial in trials) >= 95


def test_a_fixed_count_has_students_interval():
    values = np.random.default_rng(4).normal(size=7)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert ratios.mean_width(values) == approx((expected.high - expected.low) / 2)
    assert ratios.mean_width(values[:1]) is None
