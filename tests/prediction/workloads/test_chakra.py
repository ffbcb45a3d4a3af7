import contextlib
import io
from pathlib import Path

import pytest
import traces
from chakra.schema.protobuf import et_def_pb2 as schema
from forecasts import cluster, predicted, step_times
from google.protobuf import proto
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rungauge
from rungauge import RungaugeError
from rungauge.prediction.workloads import chakra


def node(number, sort, after=(), micros=0, **attributes):
    listed = [schema.AttributeProto(name=name, int64_val=v) for name, v in attributes.items()]
    return schema.Node(
        id=number,
        name=f"n{number}",
        type=sort,
        data_deps=after,
        duration_micros=micros,
        attr=listed,
    )


def save(rank, *nodes):
    Path("job").mkdir(exist_ok=True)
    with open(f"job/trace.{rank}.et", "wb") as file:
        for message in (schema.GlobalMetadata(version="0.0.4"), *nodes):
            proto.serialize_length_prefixed(message, file)
    return Path(f"job/trace.{rank}.et")


def test_collectives_wait_for_every_rank_and_overlap_with_compute():
    for rank in range(2):
        save(
            rank,
            node(0, schema.COMP_NODE, micros=1000 * (1 + rank)),
            node(1, schema.COMM_COLL_NODE, [0], comm_type=schema.ALL_REDUCE, comm_size=4_000_000),
            *(node(n, schema.COMP_NODE, [0], 2500) for n in (2, 3)),
            node(4, schema.COMP_NODE, [1, 2, 3], 500),
        )
    for source in ("job", "job/trace"):
        assert step_times(source, cluster(), ranks="2,8") == pytest.approx([0.0075, 0.0095])


def test_a_send_meets_its_receive():
    message = {"comm_src": 0, "comm_dst": 1, "comm_size": 2_000_000}
    save(0, node(1, schema.COMP_NODE, micros=1000), node(2, schema.COMM_SEND_NODE, [1], **message))
    save(1, node(1, schema.COMM_RECV_NODE, **message), node(2, schema.COMP_NODE, [1], 1000))
    assert step_times("job", cluster()) == pytest.approx([0.004])


def test_a_cycle_is_named():
    save(0, node(1, schema.COMP_NODE, [2]), node(2, schema.COMP_NODE, [1]))
    with pytest.raises(
        RungaugeError, match=r"trace\.0\.et.*cycle: 1 \(n1\) after 2 \(n2\) after 1"
    ):
        predicted("job", cluster())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 60), st.binary(max_size=4))
def test_damage_gets_a_message(at, junk):
    path = save(
        0, node(1, schema.COMP_NODE), node(2, schema.COMM_COLL_NODE, [1], comm_type=0, comm_size=8)
    )
    data = path.read_bytes()
    path.write_bytes(data[:at] + junk + data[at + 2 :])
    with contextlib.suppress(RungaugeError):
        assert chakra.read([path])[0].nodes


def test_an_export_is_read_by_chakra_and_predicts_as_its_run_does():
    run = traces.imported(traces.ranks(lates=(0, 2000), transfer=3000)).path
    folder = rungauge.export(run, "chakra")
    file = io.BytesIO((folder / "chakra.1.et").read_bytes())
    assert proto.parse_length_prefixed(schema.GlobalMetadata, file).version
    nodes = list(iter(lambda: proto.parse_length_prefixed(schema.Node, file), None))
    [reduces] = [own for own in nodes if own.type == schema.COMM_COLL_NODE]
    assert {a.name: a.int64_val for a in reduces.attr}["comm_size"] == 4_000_000
    assert sum(own.duration_micros for own in nodes) == pytest.approx(13_000, abs=50)
    assert step_times(folder, cluster()) == pytest.approx(step_times(run, cluster()), rel=1e-3)
    assert rungauge.export(run, "chakra", output=folder, force=True).name == folder.name


def test_a_lone_trace_without_shapes_exports_its_compute():
    run = traces.imported(traces.training().save()).path
    assert step_times(rungauge.export(run, "chakra"), cluster()) == pytest.approx(
        [rungauge.summary(run).step_s], rel=0.01
    )


@pytest.mark.optional
def test_a_real_trace():
    fast, slow = step_times(traces.corpus("chakra"), cluster(), bandwidth="1TB/s,10MB/s")
    assert fast < 0.5
    assert slow == pytest.approx(102.4e6 * 7 / 4 / 1e7, rel=0.03)
