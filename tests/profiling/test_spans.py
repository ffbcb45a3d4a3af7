"""The decoder against a plain stack machine, however the records are cut into batches."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rungauge.probe import wire
from rungauge.profiling.decoder import Batch, Decoder
from rungauge.profiling.rings import RECORD
from rungauge.run import tables


@given(st.lists(st.tuples(st.integers(1, 3), st.booleans(), st.booleans()), max_size=80))
def test_nesting_and_self_time(moves):
    decoder, batch = Decoder(), Batch()
    stacks, pending, expected = {1: [], 2: [], 3: []}, {}, {}

    def flush():
        if pending:
            decoder.decode(1, [(t, np.array(r, RECORD)) for t, r in pending.items()], batch)
        pending.clear()

    def end(tid, time):
        key, start = 100 * tid + len(stacks[tid]), stacks[tid].pop()
        pending.setdefault(tid, []).append((time, key, 0, wire.END, 0, 0, 0, 0))
        expected[start]["duration"] = time - start
        if stacks[tid]:
            expected[stacks[tid][-1]]["children"] += time - start

    time = 0
    for tid, begins, cut in moves:
        time += 3
        if begins or not stacks[tid]:
            expected[time] = {"parent": (stacks[tid] or [None])[-1], "children": 0}
            stacks[tid].append(time)
            key = 100 * tid + len(stacks[tid])  # An address, reused as the stack unwinds.
            pending.setdefault(tid, []).append((time, key, 5, wire.BEGIN, wire.OP, 0, 0, 0))
        else:
            end(tid, time)
        if cut:
            flush()
    for tid, stack in stacks.items():
        while stack:
            end(tid, time := time + 3)
    flush()

    events = tables.concatenate(batch.tables["operators"])
    rows = [dict(zip(events, row, strict=True)) for row in zip(*events.values(), strict=True)]
    starts = {row["id"]: row["start_ns"] for row in rows}
    assert expected == {
        row["start_ns"]: {
            "parent": starts[row["id"] - gap] if (gap := row.get("parent_gap", -1)) > 0 else None,
            "children": row["child_ns"],
            "duration": row["duration_ns"],
        }
        for row in rows
    }
