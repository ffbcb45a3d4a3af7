"""Limits end the recording, and never the job."""

import pytest
import rig
from rig import python, record, torchrun


def test_steps(tmp_path):
    job = record(tmp_path, torchrun("ddp.py", 30), "--steps", 5)
    assert [rank.steps for rank in job.summary.ranks] == [5, 5]
    assert job.count("my range") == 10
    assert job.summary.complete
    assert "hang" not in [finding.id for finding in job.summary.findings]
    end = job.value("SELECT max(start_ns + duration_ns) FROM steps")
    assert job.value("SELECT max(time_ns) FROM samples") <= end


def test_delay_and_duration(tmp_path):
    job = record(tmp_path, python("shares.py", 3), "--delay", "1s", "--duration", "1000ms")
    assert sum(job.truth.values()) > 2.9
    [(first, last)] = job.rows("SELECT min(time_ns) / 1e9, max(time_ns) / 1e9 FROM samples")
    assert 0.7 < first < last < 2.3
    assert job.value("SELECT total_s FROM functions WHERE name = '<module>'") == pytest.approx(
        1, abs=0.35
    )
    assert job.summary.complete


def test_a_delay_keeps_step_numbers(tmp_path, start_profile):
    process = start_profile(python("train.py", 10**6), "--delay", 9, "--steps", 4)
    rig.eventually(
        lambda: (found := rig.live_summary("run")) and found.ranks and found.ranks[0].steps == 4
    )
    assert process.poll() is None
    first, *rest = rig.Recorded("run").column("SELECT step FROM steps ORDER BY step")
    assert first > 5
    assert rest == [first + 1, first + 2, first + 3]


def test_a_delay_that_never_passes(tmp_path):
    job = record(tmp_path, python("shares.py", 0.3), "--delay", "1h")
    assert "the --delay has not passed" in job.process.stderr
    assert not job.summary.functions


def test_rate(tmp_path):
    job = record(tmp_path, python("shares.py", 2), "--rate", "20")
    assert job.summary.sampling_rate == pytest.approx(20, rel=0.3)


def test_max_size_thins_old_detail_and_keeps_every_step(tmp_path):
    job = record(tmp_path, python("many_ops.py", 2000, 1000), "--ops", "all", "--max-size", "1MB")
    assert sum(file.stat().st_size for file in job.path.rglob("*") if file.is_file()) < 1e6
    assert job.column("SELECT step FROM steps ORDER BY step") == list(range(2000))
    assert any("thinned" in warning for warning in job.summary.warnings)
    assert job.count("aten::neg_", "step = 1") == 0
    [operator] = [found for found in job.summary.operators if found.name == "aten::neg_"]
    assert operator.calls == 1000
