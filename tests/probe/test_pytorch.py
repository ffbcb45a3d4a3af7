import sys

import pytest
from rig import python, record, torchrun, unprofiled

DATA, FORWARD, BACKWARD, OPTIMIZER, OTHER = 0.010, 0.020, 0.030, 0.015, 0.005


def assert_phases(rank, **planted):
    """A sleep is never short, and on a busy machine may be long."""
    for name, seconds in planted.items():
        assert 0.98 * seconds <= getattr(rank.phases, f"{name}_s") < seconds * 1.3 + 0.009, name
    known = [getattr(rank.phases, name) or 0 for name in rank.phases.__struct_fields__]
    assert sum(known) == pytest.approx(rank.step_s)


def test_phases_operators_ranges_and_shapes(tmp_path):
    job = record(tmp_path, python("train.py", 20), "--ops", "all", "--rate", 200)
    assert job.process.stdout == unprofiled(python("train.py", 20))
    [rank] = job.summary.ranks
    assert rank.steps == 20
    assert_phases(
        rank, data=DATA, forward=FORWARD, backward=BACKWARD, optimizer=OPTIMIZER, other=OTHER
    )
    steps = job.column("SELECT step FROM events WHERE name = 'aten::linear' ORDER BY start_ns")
    assert steps == list(range(20))
    assert job.count("my range", "kind = 'annotation'") == 20
    assert job.rows(
        "SELECT DISTINCT p.name FROM events e JOIN events p ON p.id = e.parent "
        "WHERE e.name = 'aten::addmm'"
    ) == [("aten::linear",)]
    shapes = job.rows("SELECT step, inputs FROM events WHERE name = 'aten::linear' AND inputs > ''")
    assert shapes == [(2, "float32[5,7] float32[3,7] float32[3]")]
    assert job.summary.operators[0].name == "SlowIdentityBackward"
    assert job.summary.functions[0].name == "SlowIdentity.backward"
    assert job.value("SELECT count(*) = count(DISTINCT id) FROM events")


@pytest.mark.parametrize(("accumulate", "optimizers"), [(3, 1), (1, 2), (2, 3)])
def test_a_step_is_one_round_of_the_optimizers(tmp_path, accumulate, optimizers):
    job = record(tmp_path, python("train.py", 8, accumulate, optimizers))
    [rank] = job.summary.ranks
    assert rank.steps == 8
    assert_phases(rank, backward=BACKWARD * accumulate, optimizer=OPTIMIZER * optimizers)


@pytest.mark.parametrize("source", ["backward", "module", "batch"])
def test_steps_without_an_optimizer(tmp_path, source):
    job = record(tmp_path, python("no_optimizer.py", source))
    assert job.column("SELECT ended_by FROM steps") == [source] * 9
    [rank] = job.summary.ranks
    assert_phases(rank, data=DATA)
    assert rank.phases.optimizer_s is None
    assert "counts as a step" in job.summary.coverage["steps"]


def test_the_budget_records_whole_steps_and_times_the_others(tmp_path):
    job = record(tmp_path, python("many_ops.py", 400, 2000))
    counts = dict(
        job.rows("SELECT step, count(*) FROM events WHERE name = 'aten::neg_' GROUP BY 1")
    )
    marked = job.column("SELECT step FROM steps WHERE has_operators AND step > 0")
    assert 2 <= len(marked) < 100
    assert {counts[step] for step in marked} == {2000}
    clean = job.column("SELECT duration_ns / 1e9 FROM steps WHERE overhead_ns = 0")
    [rank] = job.summary.ranks
    assert rank.steps == 400
    assert rank.timed_steps <= len(clean) <= 400 - len(marked)
    [operator] = [found for found in job.summary.operators if found.name == "aten::neg_"]
    assert operator.calls == 2000


def test_every_operator_of_a_million(tmp_path):
    job = record(tmp_path, python("many_ops.py", 100, 10_000), "--ops", "all")
    assert job.count("aten::neg_") == 1_000_000
    assert job.summary.complete


def test_a_range_that_backward_opens_only_late(tmp_path):
    job = record(tmp_path, python("late_range.py"), "--ops", "none")
    assert job.column("SELECT step FROM events WHERE name = 'late' ORDER BY step") == [7, 9]


def test_no_operators_when_asked(tmp_path):
    job = record(tmp_path, python("train.py", 4), "--ops", "none")
    assert job.value("SELECT count(*) FROM events WHERE kind = 'op'") == 0
    assert job.summary.ranks[0].steps == 4
    assert job.summary.coverage["operators"] == "not recorded: --ops none"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ddp_with_workers(tmp_path, method):
    job = record(tmp_path, torchrun("ddp.py", 30, method))
    first, second = job.summary.ranks
    assert [(r.rank, r.steps, r.workers) for r in (first, second)] == [(0, 30, 2), (1, 30, 2)]
    assert_phases(first, forward=FORWARD, backward=BACKWARD, optimizer=OPTIMIZER)
    assert_phases(second, forward=FORWARD + 0.04, backward=BACKWARD)
    assert first.phases.communication_s - second.phases.communication_s > 0.03
    fetches = "SELECT rank, count(*) FROM events WHERE name = 'DataLoader fetch' GROUP BY 1"
    assert sorted(job.rows(fetches)) == [(0, 30), (1, 30)]
    # 7 × 3 weights and 3 biases, of four bytes each.
    assert job.count("gloo:all_reduce", "bytes = 96 AND process_group = '0'") == 60
    assert job.column("SELECT DISTINCT rank FROM processes WHERE role = 'launcher'") == [None]


def test_collectives_have_bytes_groups_and_peers(tmp_path):
    job = record(tmp_path, python("collectives.py"))
    sql = """SELECT name, bytes, process_group, sequence, peer FROM events
             WHERE kind = 'collective' AND rank = ? AND name <> 'gloo:barrier' ORDER BY start_ns"""
    everyone = [("gloo:all_reduce", 4000, "0", n, None) for n in range(3)]
    everyone.append(("gloo:broadcast", 80, "0", 3, None))
    pair = ("gloo:all_reduce", 200, "1", 0, None)
    assert job.rows(sql, 0) == [*everyone, pair, ("gloo:send", 28, "0", 0, 2)]
    assert job.rows(sql, 1) == everyone
    assert job.rows(sql, 2) == [*everyone, pair, ("gloo:recv", 28, "0", 0, 0)]


def test_fsdp(tmp_path):
    job = record(tmp_path, torchrun("fsdp.py"))
    for rank in job.summary.ranks:
        assert rank.steps == 8
        assert_phases(rank, data=DATA, forward=FORWARD, backward=BACKWARD)
        assert rank.phases.communication_s > 0
    assert any("gather" in call.name and call.bytes for call in job.summary.collectives)


@pytest.mark.parametrize("what", ["model", "step"])
def test_compiled_code_is_the_same_and_has_steps(tmp_path, what):
    job = record(tmp_path, python("compiled.py", what))
    assert job.process.stdout == unprofiled(python("compiled.py", what))
    assert job.column("SELECT ended_by FROM steps") == ["optimizer"] * 8
    phases = job.summary.ranks[0].phases
    assert min(phases.forward_s, phases.backward_s, phases.optimizer_s) > 0


def test_the_jobs_own_profiler_sees_what_it_would_have(tmp_path):
    job = record(tmp_path, python("own_profiler.py"), "--ops", "all")
    assert job.process.stdout == unprofiled(python("own_profiler.py"))
    assert job.truth["aten::linear"] == 4
    assert job.count("aten::linear") == 10


def test_hugging_face_trainer(tmp_path):
    job = record(tmp_path, python("hugging_face.py"))
    [rank] = job.summary.ranks
    assert rank.steps == 8
    assert job.count("backward") == job.count("forward GPT2LMHeadModel") == 24
    assert min(rank.phases.data_s, rank.phases.forward_s, rank.phases.optimizer_s) > 0


def test_lightning_runs_its_passes_inside_the_optimizer(tmp_path):
    [rank] = record(tmp_path, python("with_lightning.py")).summary.ranks
    assert rank.steps == 10
    assert_phases(rank, data=DATA, forward=FORWARD, backward=BACKWARD, optimizer=OPTIMIZER)


def test_hooks_are_invisible(tmp_path):
    job = record(tmp_path, python("oddities.py"), "--ops", "all")
    assert job.process.stdout == unprofiled(python("oddities.py"))
    assert job.summary.ranks[0].steps == 4


def test_a_failed_self_test_turns_operators_off_and_says_so(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    crash = "import os, sys\nif 'selftest' in ' '.join(sys.orig_argv): os.abort()\n"
    (site / "sitecustomize.py").write_text(crash)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    job = record(tmp_path, python("train.py", 6))
    assert job.summary.coverage["operators"].startswith("not recorded: its self-test")
    [rank] = job.summary.ranks
    assert rank.steps == 6
    assert_phases(rank, data=DATA, forward=FORWARD, backward=BACKWARD, optimizer=OPTIMIZER)


def test_persistent_workers_record_each_fetch_once(tmp_path):
    source = """import torch
loader = torch.utils.data.DataLoader(range(4), num_workers=1, persistent_workers=True)
for _ in range(3): list(loader)"""
    assert record(tmp_path, [sys.executable, "-c", source]).count("DataLoader fetch") == 12
