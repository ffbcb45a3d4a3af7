import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rungauge.errors import RungaugeError
from rungauge.prediction.cluster import Cluster, Node
from rungauge.prediction.cluster import Network as Wiring
from rungauge.prediction.planning import measured, search
from rungauge.prediction.planning.job import Job, Training, Transformer
from rungauge.prediction.planning.layouts import fault
from rungauge.prediction.planning.network import Network
from rungauge.prediction.simulation import Setting
from rungauge.run.planned import Layout

CLUSTER = Cluster(1, Node("v100-16gb", 8, 150e9), Wiring())
JOB = Job(Transformer(8, 3072, 24, 1024), Training(16, precision="fp16", attention="standard"))
RATES = measured.rates(JOB, CLUSTER)[0]


def test_pruning_finds_what_timing_every_layout_finds():
    network, (_, layouts) = Network(CLUSTER, Setting()), search.candidates(JOB, 8, RATES)
    everything = search.fastest(JOB, layouts, RATES, network, len(layouts))
    assert len(everything) == len(layouts) > 30
    for most in (1, 5):
        pruned = search.fastest(JOB, layouts, RATES, network, most)
        assert [row[0] for row in pruned] == [row[0] for row in everything[:most]]


@settings(max_examples=10)
@given(st.builds(Layout, *[st.integers(1, 9)] * 5))
def test_the_nearest_layout_works_and_is_its_own_nearest(wanted):
    found = search.nearest(JOB, wanted, 8, RATES)
    assert (found.ranks, fault(JOB, found)) == (8, None)
    assert search.fits(JOB, found, RATES.device)
    assert search.nearest(JOB, found, 8, RATES) == found


def test_a_search_ranks_layouts_that_give_the_same_time_when_stated(predict):
    best = predict(search=True)
    ranked = best.plan.search.layouts
    assert [own.step_s for own in ranked] == sorted(own.step_s for own in ranked)
    assert (ranked[0].layout, ranked[0].step_s) == (best.plan.layout, pytest.approx(best.step_s))
    assert {own.layout.recompute for own in ranked} == {"full"}
    assert {"pipeline bubble", "recomputation"} <= {own.limit for own in ranked}
    last = ranked[-1]
    names = ("data", "tensor", "pipeline", "interleave", "sequence", "sharding")
    stated = [f"parallel.{name}={getattr(last.layout, name)}" for name in names]
    again = predict(*stated, f"training.micro_batch={last.layout.micro_batch}")
    assert (again.step_s, again.plan.limit) == (pytest.approx(last.step_s), last.limit)


@pytest.mark.parametrize(
    ("settings", "reason", "nearest"),
    [
        ("training.micro_batch=3", "not a multiple of data 4 × micro-batch 3", "micro-batch 4"),
        ("model.layers=9", "pipeline 2 does not divide the 9 layers", "pipeline 1"),
        ("model.kv_heads=1", "does not divide the 1 key-value heads", "tensor 1"),
        ("parallel.data=8", "takes 32 devices, and there are 16", "data 4 × tensor 2"),
        ("parallel.expert=2", "a model without experts", "pipeline 2, micro-batch 2, full"),
        ("model.hidden=14336", r"needs [\d.]+ GB \(weights .* has 85.9 GB", "optimizer sharding"),
    ],
)
def test_a_layout_that_fails_gets_its_reason_and_a_neighbour(predict, settings, reason, nearest):
    with pytest.raises(RungaugeError, match=f"{reason}.*nearest that works is .*{nearest}"):
        predict(settings)


def test_a_model_too_large_for_the_cluster_is_told_how_many_devices_it_needs(predict):
    with pytest.raises(RungaugeError, match=r"None of this .* on 8 devices fits") as refusal:
        predict("training.global_batch=32", source="llama", ranks=8)
    needed = re.search(r"--ranks (\d+)", str(refusal.value))[1]
    assert needed == "16"
