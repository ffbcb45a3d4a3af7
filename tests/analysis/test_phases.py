import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rungauge.analysis import phases
from rungauge.run.records import Phase


def split(bounds, *spans):
    columns = np.array(spans, np.int64).reshape(-1, 3).T
    bounds = np.array(bounds)
    return phases.split(bounds[:-1], bounds[1:], *columns).within(bounds[:-1], bounds[1:])


def test_the_loss_is_forward_and_waiting_is_communication():
    [step] = split(
        [0, 100],
        (Phase.DATA, 2, 10),
        (Phase.FORWARD, 11, 30),
        (Phase.BACKWARD, 35, 80),
        (Phase.COMMUNICATION, 60, 80),
        (Phase.OPTIMIZER, 84, 100),
    )
    expected = {"data": 8, "forward": 24, "backward": 25, "communication": 20, "optimizer": 16}
    assert dict(zip(phases.NAMES, step, strict=True)) == expected | {"other": 7}


@given(
    st.lists(st.integers(0, 200), min_size=2, unique=True).map(sorted),
    st.lists(st.tuples(st.sampled_from(Phase), st.integers(0, 200), st.integers(0, 50))),
)
def test_every_moment_has_one_phase(bounds, spans):
    found = split(bounds, *((phase, start, start + length) for phase, start, length in spans))
    assert found.min() >= 0
    assert found.sum(axis=1).tolist() == np.diff(bounds).tolist()
    waiting = {
        moment
        for phase, start, length in spans
        for moment in range(max(start, bounds[0]), min(start + length, bounds[-1]))
        if phase == Phase.COMMUNICATION
    }
    assert found[:, Phase.COMMUNICATION].sum() == len(waiting)
