import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rungauge.importing import json_stream

TRAPS = st.sampled_from(['"}, {"', "\\", '\\"', "]", "[", "}", "é", ",", "\n"])
TEXTS = st.lists(TRAPS, max_size=4).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
EVENTS = st.lists(st.fixed_dictionaries({"ph": TEXTS, "args": VALUES}), max_size=12)


def read(data, piece=64, packed=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "PIECE", piece)
        file = io.BytesIO(data)
        events = json_stream.Events(gzip.GzipFile(fileobj=file) if packed else file, dict)
        return [event for found, _ in events for event in found], events


@given(EVENTS, st.integers(8, 300), st.sampled_from([None, 1]))
def test_any_piece_size_gives_what_json_does(events, piece, indent):
    document = {
        "before": [{"a": 1}, {"b": 2}],
        "traceEvents": events,
        "after": [{"c": 3}, {"d": 4}],
    }
    found, stream = read(json.dumps(document, indent=indent).encode(), piece)
    assert (found, stream.cut) == (events, False)
    assert stream.metadata == document | {"traceEvents": []}


@given(EVENTS.filter(bool), st.data())
def test_a_cut_file_gives_exactly_its_whole_events(events, data):
    opening, texts = b'{"rank": 3, "traceEvents": [', [json.dumps(e).encode() for e in events]
    body = b",".join(texts)
    kept = data.draw(st.integers(0, len(body)))
    whole = sum(len(b",".join(texts[: n + 1])) <= kept for n in range(len(texts)))
    found, stream = read(opening + body[:kept])
    assert (found, stream.cut, stream.metadata["rank"]) == (events[:whole], True, 3)


def test_a_cut_gzip_stream():
    events = [{"ph": "X", "ts": n * n} for n in range(20_000)]
    packed = gzip.compress(json.dumps({"traceEvents": events}).encode())
    found, stream = read(packed[: len(packed) // 2], 4096, packed=True)
    assert stream.cut
    assert found == events[: max(len(found), 8000)]


def test_what_kineto_writes_that_is_not_json():
    found, _ = read(b'[{"name": "a\x01\xff", "rate": inf, "x": NaN, "y": "is NaN"},]')
    assert found == [{"name": "a\x01\ufffd", "rate": None, "x": None, "y": "is NaN"}]


@pytest.mark.parametrize("damage", [b'"', b"}", b"]", b"{", b"\0\0\0"])
def test_damage_is_never_taken_for_a_cut(damage):
    event = b'{"ph": "X", "ts": 1}'
    with pytest.raises(ValueError, match="damaged near byte"):
        read(
            b'{"traceEvents": [%b, {"ph": "X"%b, "ts": 2}, %b]}'
            % (event, damage, b",".join([event] * 9))
        )
