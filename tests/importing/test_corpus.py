"""Other people's real files, with the values that their own tools give."""

import pytest
from pytest import approx
from traces import corpus, imported

import rungauge

pytestmark = pytest.mark.optional

KINETO = ("a100_alexnet", "a100_counters", "a100_stream_sync", "cpu_only", "no_rank")
KERNELS = "SELECT count(*), sum(duration_ns) FROM events WHERE kind = 'kernel'"


def kineto(name, output="run"):
    return imported(corpus(f"kineto/{name}.json.gz"), output=output)


def test_the_resnet_pair():
    slow, fast = (kineto(f"resnet50_workers_{workers}", f"w{workers}") for workers in (0, 4))
    for job, step, kernels, data in ((slow, 177592, 98589, 59262), (fast, 141068, 99145, 1186)):
        [rank] = job.summary.ranks
        found = rank.step_s, rank.device.compute_s / 6, rank.phases.data_s
        assert found == approx((step / 1e6, kernels / 1e6, data / 1e6), abs=1e-6)
    first = slow.summary.findings[0]
    assert (first.id, first.source) == ("data-loading", "resnet50_profiler_api.py:42")
    assert "data-loading" not in [finding.id for finding in fast.summary.findings]
    found = rungauge.compare(slow.path, fast.path)
    assert (found.comparisons[0].verdict, found.phases[0].name) == ("faster", "data")


def test_eight_ranks():
    job = imported(corpus("kineto/dlrm_8_ranks"))
    assert [rank.rank for rank in job.summary.ranks] == list(range(8))
    device = job.summary.ranks[0].device
    assert (device.compute_s, device.idle_s) == approx((1034e-6, 6419e-6))
    assert device.overlap_s / device.communication_s == approx(0.045, abs=0.0005)


def test_two_of_128_ranks():
    job = imported(corpus("kineto/two_of_128_ranks"))
    assert job.rows(f"{KERNELS} AND rank = 0") == [(1154, 606_519_000)]
    assert "128" in job.summary.warnings[0]


def test_nccl_kernels_have_their_sizes():
    job = kineto("a100_ddp_rank0")
    assert job.rows(KERNELS)[0][0] == 2700
    assert job.rows(f"{KERNELS} AND name LIKE 'nccl%'")[0][0] == 21
    longest = "SELECT arg_max(bytes, duration_ns) FROM events WHERE name LIKE 'nccl%AllReduce%'"
    assert job.value(longest) == 4 * 2_049_000
    assert job.count("nccl:all_reduce", "kind = 'collective' AND process_group = '0'") == 15


def test_nanoseconds_keep_kernels_under_their_range():
    job = kineto("v100_nanoseconds")
    assert job.rows(KERNELS)[0][0] == 4350
    under = """WITH RECURSIVE below AS (
                   SELECT id, kind FROM events WHERE name = 'Optimizer.step#SGD.step' AND step = 103
                   UNION ALL SELECT e.id, e.kind FROM events e JOIN below b ON e.parent = b.id
               ) SELECT count(*) FROM below WHERE kind = 'kernel'"""
    assert job.value(under) == 9


@pytest.mark.parametrize(("name", "compute"), [("h100_bert", 307.2), ("mi300x_bert", 388.3)])
def test_two_vendors(name, compute):
    assert kineto(name).summary.ranks[0].device.compute_s * 1e6 == approx(compute, abs=0.05)


@pytest.mark.parametrize(
    ("name", "count", "total", "exposed"),
    [("before", 4010, 535.20, 25.40), ("after", 3587, 488.84, 33.74)],
)
def test_nsight(name, count, total, exposed):
    job = imported(corpus(f"nsys/{name}.sqlite"))
    assert job.rows(KERNELS) == [(count, approx(total * 1e6, abs=5000))]
    devices = [rank.device for rank in job.summary.ranks]
    assert sum(d.communication_s - d.overlap_s for d in devices) * 1e3 == approx(exposed, abs=0.005)


def test_tau():
    job = imported(corpus("tau"))
    own = "SELECT self_s * 1e6 FROM functions WHERE name = ? AND rank < 2 ORDER BY rank"
    assert job.column(own, "MPI_Finalize()") == approx([4458, 4894])
    assert job.column(own, "MPI_Bcast()") == approx([218, 333])


def test_otf2():
    job = imported(corpus("otf2"))
    assert [row[:3] for row in job.rows("FROM messages ORDER BY rank")] == [(0, 1, 8), (1, 0, 8)]
    assert job.value("SELECT count(*) FROM events WHERE rank = 0") == 21


@pytest.mark.parametrize(
    "name",
    [
        *(f"kineto/{name}.json.gz" for name in KINETO),
        "kineto/dlrm_8_ranks",
        "nsys/after.sqlite",
        "tau",
        "otf2",
    ],
)
def test_each_reports(name, page):
    job = imported(corpus(name))
    assert job.summary.complete
    assert page(rungauge.report(job.path)).locator("#verdict").is_visible()
