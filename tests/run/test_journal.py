import pytest
from hypothesis import given
from hypothesis import strategies as st

from rungauge.run import journal
from rungauge.run.records import Entry, Status

ENTRIES = [Entry(status=Status(time_ns=n), names={n: "x" * 9 * n}) for n in range(4)]
FRAMES = [journal.frame(entry) for entry in ENTRIES]
WHOLE = b"".join(FRAMES)


@given(st.integers(0, len(WHOLE)), st.sampled_from([0, 300]))
def test_a_torn_end_costs_only_the_last_entry(length, zeros):
    whole = sum(len(b"".join(FRAMES[: n + 1])) <= length for n in range(len(FRAMES)))
    assert list(journal.entries(WHOLE[:length] + bytes(zeros))) == ENTRIES[:whole]


def test_damage_in_the_middle_is_not_taken_for_the_end():
    with pytest.raises(ValueError, match="corrupt"):
        list(journal.entries(WHOLE[:12] + b"\xff" + WHOLE[13:]))
