import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rungauge.benchmarking.worker import timing


def measure(times, seconds=1):
    source = iter(times)
    return timing.steps_for(lambda n: list(itertools.islice(source, n)), seconds, lambda n: n)


@given(st.integers(0, 20), st.floats(1.3, 3), st.sampled_from([0.001, 0.01]))
def test_a_planted_warm_up_is_left_out(count, factor, step_s):
    times, cut = measure(itertools.chain([factor * step_s] * count, itertools.repeat(step_s)))
    assert np.mean(times) == approx(step_s, rel=0.006)
    assert sum(times) >= 0.999
    assert cut <= count + 1 / step_s / 15


def test_stalls_that_recur_stay_in_the_result():
    times, _ = measure(itertools.cycle([0.051] + [0.001] * 49), 4)
    assert np.mean(times) == approx(0.002, rel=0.02)


def test_steps_that_never_settle_still_end():
    times, cut = measure(1 / n for n in itertools.count(1))
    assert len(times) >= timing.FEWEST_STEPS
    assert cut + len(times) < 1000


@given(st.lists(st.floats(1e-6, 10), min_size=1, max_size=500))
def test_quantiles_keep_the_median(times):
    kept = timing.quantiles(times)
    assert kept == sorted(kept)
    low, high = np.quantile(times, 0.49, method="lower"), np.quantile(times, 0.51, method="higher")
    assert 0.999 * low <= kept[len(kept) // 2] <= 1.001 * high
