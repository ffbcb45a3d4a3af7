import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rungauge.run import clocks


@given(st.lists(st.integers(-(10**12), 10**12), min_size=2, max_size=5), st.integers(0, 99))
def test_planted_offsets_are_found_along_a_chain(skews, seed):
    """Each node shares calls with its neighbours only."""
    random, calls = np.random.default_rng(seed), {}
    for node, skew in enumerate(skews):
        ids = np.arange(50 * node, 50 * node + 100)
        starts = ids * 10**7 - random.integers(0, 5 * 10**6, 100)
        ends = ids * 10**7 + random.integers(10_000, 60_000, 100)
        calls[str(node)] = ids, starts + skew, ends + skew
    found = clocks.align(calls)
    for node, skew in enumerate(skews):
        assert abs(found[str(node)] + skew - skews[0]) < 40_000
