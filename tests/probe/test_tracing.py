import pytest
import rig
from rig import python, record


@pytest.mark.parametrize("version", rig.PYTHONS)
def test_exact_calls_and_times(tmp_path, version):
    patterns = ("--trace", "Store.*", "--trace", "traced.countdown,traced.py:batches")
    job = record(tmp_path, python("traced.py", interpreter=rig.interpreter(version)), *patterns)
    rows = job.rows("SELECT name, calls, total_s FROM functions WHERE calls IS NOT NULL")
    calls = {name: count for name, count, _ in rows}
    assert calls == {"Store.load": 11, "Store.save": 7, "countdown": 10, "batches": 3}
    seconds = {name: total for name, _, total in rows}
    assert 0.11 <= seconds["Store.load"] < 0.2
    assert 0.1 <= seconds["countdown"] < 0.16
    assert (
        job.value("SELECT count(*) FROM events WHERE kind = 'function' AND duration_ns IS NULL")
        == 0
    )
    assert "Traced" in job.process.stderr


def test_a_pattern_that_matches_nothing_says_so(tmp_path):
    job = record(tmp_path, python("traced.py"), "--trace", "misspelt")
    assert "matches --trace" in job.summary.coverage["trace"]
