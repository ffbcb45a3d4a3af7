import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from rungauge.prediction.cluster import Cluster, Node
from rungauge.prediction.cluster import Network as Wiring
from rungauge.prediction.planning import costs, step
from rungauge.prediction.planning.accelerators import ACCELERATORS
from rungauge.prediction.planning.constants import Constants
from rungauge.prediction.planning.job import Job, Opaque, Parallel, Training, Transformer
from rungauge.prediction.planning.layouts import groups, stages
from rungauge.prediction.planning.network import Network
from rungauge.prediction.planning.schedule import finishes, schedule, warm_up
from rungauge.prediction.planning.transfers import Pattern, Traffic
from rungauge.prediction.simulation import Setting
from rungauge.prediction.simulation import simulate as run_engine
from rungauge.prediction.work import Work
from rungauge.run.planned import Layout

A100 = ACCELERATORS["a100-80gb"]
IDEAL = Constants(launch_s=0, collective_s=0, interference=0)
SWITCH = Cluster(nodes=16, node=Node(), network=Wiring(bandwidth=1e9))
MODEL = Transformer(8, 1024, 16, 512, tied_embeddings=False)
few = settings(max_examples=30)


def simulate(job, layout, constants=IDEAL):
    traffic = Traffic(job, layout, A100)
    seconds = Network(SWITCH, Setting()).seconds(layout, traffic.step())
    return step.simulate(costs.Costs(traffic, costs.Rates(A100, constants), seconds))


@few
@given(st.integers(2, 5), st.integers(1, 3), st.integers(1, 3))
def test_an_even_pipeline_has_the_textbook_bubble(pipeline, interleave, rounds):
    count, layout = pipeline * rounds, Layout(pipeline=pipeline, interleave=interleave)
    table = np.zeros((pipeline, 2 * interleave + 2, costs.CAUSES))
    table[:, :interleave, 0], table[:, interleave:-2, 0] = 1 / interleave, 2 / interleave
    job = Job(MODEL, Training(count))
    done = step.simulate(SimpleNamespace(job=job, layout=layout, table=lambda: table))
    assert done.seconds == pytest.approx(3 * count + 3 * (pipeline - 1) / interleave)
    assert done.breakdown.bubble_s == pytest.approx(3 * (pipeline - 1) / interleave)


@few
@given(st.integers(1, 5), st.integers(1, 3), st.integers(1, 7))
def test_memory_counts_the_passes_that_the_schedule_has_in_flight(pipeline, interleave, count):
    count *= pipeline if interleave > 1 else 1
    order, layout = schedule(pipeline, interleave, count), Layout(1, 1, pipeline, 1, interleave)
    for stage in range(pipeline):
        passes = order.column[stage]
        assert Counter(passes) == dict.fromkeys(range(2 * interleave), count)
        in_flight = np.where(passes < interleave, 1, -1).cumsum().max()
        assert in_flight == min(warm_up(layout, stage) + 1, count * interleave)


@few
@given(st.integers(2, 5), st.integers(1, 3), st.integers(1, 3), st.integers(0, 99))
def test_uneven_passes_end_when_the_engine_says(pipeline, interleave, rounds, seed):
    order, work = schedule(pipeline, interleave, pipeline * rounds), Work(pipeline)
    seconds = np.random.default_rng(seed).random(order.source.shape)
    tasks = work.compute(seconds, np.arange(pipeline)[:, None], "pass")
    work.chain(tasks)
    work.after(tasks, order.source)
    assert finishes(order, seconds) == pytest.approx(run_engine(work, SWITCH).finish_s[tasks])


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9), st.integers(0, 9)), max_size=4))
def test_overlap_is_that_of_two_streams(rows):
    computed = sent = 0
    for count, compute, transfer in rows:
        for _ in range(count):
            computed += compute
            sent = max(sent, computed) + transfer
    assert costs.overlapped(rows) == sent


def test_groups_partition_the_ranks_in_megatrons_order():
    layout = Layout(data=4, tensor=2, pipeline=3, expert=2)
    firsts = {
        "tensor": [0, 1],
        "expert": [0, 2],
        "replica": [0, 4],
        "data": [0, 2, 4, 6],
        "pipeline": [0, 8, 16],
    }
    for kind, first in firsts.items():
        assert groups(layout, kind)[0].tolist() == first
        assert sorted(groups(layout, kind).ravel()) == list(range(24))


def test_uneven_stages_spare_the_ends():
    model = Transformer(126, 1024, 8, 128, experts=4, dense_layers=9)
    held = [chunks[0] for chunks in stages(model, 16, 1)]
    assert [dense + sparse for _, dense, sparse, _ in held] == [7, *[8] * 14, 7]
    assert [dense for _, dense, _, _ in held[:3]] == [7, 2, 0]


def test_gradients_take_a_rings_time_once_however_many_are_accumulated():
    for batch in (8, 64):
        job = Job(Opaque(1e9), Training(batch, precision="fp32"))
        assert simulate(job, Layout(data=8)).breakdown.data_s == pytest.approx(2 * 7 / 8 * 4)


def test_overlap_leaves_only_the_last_bucket_exposed():
    job = Job(Opaque(10 * 25 * 2**18), Training(8, precision="fp32"), Parallel(overlap=True))
    one_bucket = 2 * 7 / 8 * 25 * 2**20 / 1e9
    assert simulate(job, Layout(data=8)).breakdown.data_s == pytest.approx(one_bucket)
    # So slow a link takes next to nothing from the device.
    disturbed = simulate(job, Layout(data=8), Constants(interference=1)).breakdown.data_s
    assert one_bucket < disturbed < 1.05 * one_bucket


@pytest.mark.parametrize(("recompute", "sums"), [("none", 4), ("full", 6)])
@pytest.mark.parametrize("sequence", [False, True])
def test_tensor_parallelism_sums_activations_twice_a_pass(recompute, sums, sequence):
    layout = Layout(tensor=4, sequence=sequence, recompute=recompute)
    one_sum = 2 * 3 / 4 * 512 * 1024 * 2 / 1e9
    spent = simulate(Job(MODEL, Training(3)), layout).breakdown
    assert spent.tensor_s == pytest.approx(3 * (8 * sums + 2) * one_sum)


def test_full_sharding_moves_the_model_three_times_for_each_micro_batch():
    job, layout = Job(MODEL, Training(8, precision="fp16")), Layout(data=4, sharding="full")
    whole = simulate(job, Layout(data=4)).breakdown.data_s  # Two of those moves.
    done = simulate(job, layout)
    assert 2 * 1.5 * whole <= done.seconds < 2 * 1.5 * whole * 1.01


def test_a_middle_stage_sends_once_each_way_for_a_micro_batch():
    model = Transformer(6, 1024, 16, 512, vocabulary=8, tied_embeddings=False)
    spent = simulate(Job(model, Training(5)), Layout(pipeline=3)).breakdown
    assert spent.pipeline_s == pytest.approx(5 * 2 * (512 * 1024 * 2) / 1e9)


def test_experts_exchange_each_tokens_copies():
    model = Transformer(2, 1024, 16, 512, experts=4, experts_per_token=2)
    spent = simulate(Job(model, Training(4)), Layout(data=4, expert=4)).breakdown
    assert spent.expert_s == pytest.approx(2 * 4 * 3 / 4 * (2 * 512 * 1024 * 2) / 1e9)


def test_groups_on_one_node_share_its_network_card():
    cluster = Cluster(nodes=2, node=Node(accelerators=4, link=1e15), network=Wiring(bandwidth=1e9))
    pattern = Pattern("all-reduce", "data", 1e9)
    seconds = Network(cluster, Setting()).seconds(Layout(data=2, tensor=4), {pattern: 1})
    assert seconds[pattern] == pytest.approx(4)


def test_every_combination_simulates_and_its_causes_sum_to_the_step():
    model = Transformer(8, 1024, 16, 512, experts=4, experts_per_token=2, dense_layers=1)
    shardings = ("none", "optimizer", "gradients", "full")
    for sharding, overlap, (interleave, expert, sequence) in itertools.product(
        shardings, (False, True), [(1, 1, False), (2, 2, True), (1, 4, True)]
    ):
        layout = Layout(4, 2, 2, 1, interleave, expert, sequence, sharding, "full")
        done = simulate(Job(model, Training(16), Parallel(overlap=overlap)), layout)
        assert sum(astuple(done.breakdown)) == pytest.approx(done.seconds)
        assert min(astuple(done.breakdown)) >= 0
