import json

import pytest
from forecasts import predicted, write
from rig import corpus

from rungauge import RungaugeError

LINKS = [{"id": "a", "capacity": 10}, {"id": 7, "capacity": 2, "latency": 1}]


def listed(*flows):
    return write("flows.json", json.dumps({"links": LINKS, "flows": flows}))


def test_sharing_latency_and_order():
    path = listed(
        {"id": 0, "route": ["a"], "bytes": 26},
        {"id": 1, "route": ["a", 7], "bytes": 10},
        {"id": 2, "route": ["a", "a"], "bytes": 5, "after": [0, 1], "start": 2},
        {"id": 3, "route": [], "bytes": 5, "start": 2},
    )
    assert predicted(path).finish_s == pytest.approx([3, 6, 7, 2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"after": [0]}, "cycle: 0 after 0"),
        ({"after": [5]}, "names flow 5"),
        ({"route": [5]}, "names link 5"),
        ({"afterr": []}, r"flows\[0\].afterr is not a key. Did you mean after"),
        ({"bytes": -1}, r"flows\[0\].bytes"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(RungaugeError, match=message):
        predicted(listed({"id": 0, "route": ["a"], "bytes": 1} | change))


@pytest.mark.optional
@pytest.mark.parametrize("name", ["alltoall_16", "ring_16", "staggered_32"])
def test_it_agrees_with_simgrid(name):
    path = corpus(f"networks/flows/{name}.json")
    expected = [flow["finish"] for flow in json.loads(path.read_text())["flows"]]
    assert predicted(path).finish_s == pytest.approx(expected, rel=1e-9)
