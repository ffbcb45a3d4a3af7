import random

import pytest

from rungauge.methods.convolution import buffers
from rungauge.methods.convolution.tasks import Stage, as_graph, as_loops


def program(seed):
    """Stages that each mix two whole buffers into a third."""
    draw, memory, stages = random.Random(seed), {name: [ord(name)] * 7 for name in "abcde"}, []
    for _ in range(25):
        target, *sources = draw.sample(list(memory), 3)

        def work(start, stop, target=target, sources=sources):
            for i in range(start, stop):
                memory[target][i] = hash((i, *(tuple(memory[name]) for name in sources)))

        stages.append(Stage(work, 7, tuple(sources), target, urgent=draw.random() < 0.5))
    return stages, memory


@pytest.mark.parametrize("count", [1, 3])
def test_a_graph_gives_what_its_stages_give_in_order(count, threads):
    threads(count)
    for seed in range(8):
        (in_order, expected), (in_graph, found) = program(seed), program(seed)
        for stage in in_order:
            stage.work(0, stage.size)
        as_graph(in_graph)
        assert found == expected


def test_urgent_tasks_go_first():
    done = []
    as_graph(
        [
            Stage(lambda *_: done.append("update"), 1, (), "a", urgent=False),
            Stage(lambda *_: done.append("product"), 1, (), "b"),
            Stage(lambda *_: done.append("inverse"), 1, ("b",), "c"),
        ]
    )
    assert done == ["product", "inverse", "update"]


@pytest.mark.parametrize("schedule", [as_graph, as_loops])
def test_a_failure_leaves_no_thread_waiting(schedule, threads):
    threads(3)
    with pytest.raises(ZeroDivisionError):
        schedule([Stage(lambda *_: 1 / 0, 1, (), "a"), Stage(pytest.fail, 9, ("a",), "b")])


def test_memory_is_reused_only_after_its_last_view_is_gone():
    buffers.release_memory()
    view = buffers.lease(1000)[16:].reshape(2, -1)
    address, other = view.ctypes.data - 64, buffers.lease(1000)
    assert address % 64 == 0
    assert other.ctypes.data != address
    del view
    assert buffers.lease(900).ctypes.data == address
