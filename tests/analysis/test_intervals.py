import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rungauge.analysis import tracks
from rungauge.analysis.intervals import Cover
from rungauge.run import nesting

SPANS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)).map(lambda s: (s[0], sum(s))))


def columns(spans):
    return np.array(spans, np.int64).reshape(-1, 2).T


@given(SPANS, SPANS, st.lists(st.integers(-5, 90), min_size=2, unique=True).map(sorted))
def test_a_cover_is_its_set_of_moments(spans, others, edges):
    cover, moments = Cover(*columns(spans)), {t for span in spans for t in range(*span)}
    windows = list(zip(edges[::2], edges[1::2], strict=False))
    inside = [len(moments.intersection(range(*window))) for window in windows]
    assert cover.within(*columns(windows)).tolist() == inside
    assert set(np.flatnonzero(cover.holds(np.arange(90)))) == moments
    own = moments - {t for span in others for t in range(*span)}
    left = cover.without(Cover(*columns(others)), *columns(windows))
    assert left.tolist() == [len(own.intersection(range(*window))) for window in windows]
    free = {(w, t) for w, window in enumerate(windows) for t in range(*window) if t not in moments}
    gaps = zip(*cover.gaps(*columns(windows)), strict=True)
    assert {(w, t) for w, start, end in gaps for t in range(start, end)} == free


@given(SPANS.filter(bool), st.sampled_from([1, 300, 5000]))
def test_any_spans_become_balanced_brackets(spans, unit):
    starts, ends = columns(spans) * unit
    order, overflow, parent, strict = tracks.nest(np.zeros(len(starts), np.int64), starts, ends)
    events = {"parent": parent, "depth": nesting.depths(parent)}
    stack, now = [], {}
    for row, begins in zip(*tracks.Tracks([], events, [], 0, None).brackets(), strict=True):
        time = starts[order][row] if begins else strict[row]
        assert time >= now.get(overflow[row], 0)
        now[overflow[row]] = time
        assert stack.append(row) is None if begins else stack.pop() == row
    assert not stack
    if unit == 5000 and overflow.max() < 7:
        assert (strict == ends[order]).all()
