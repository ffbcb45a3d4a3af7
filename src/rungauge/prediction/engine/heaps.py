"""The kernel's two priority queues.

A binary heap is an array of SLOT records that counts from 1; slot 0's `item` is its size. Slot i's
`place` says where item i stands, or 0 if it is absent. A skew heap is linked through its tasks.
"""

import numpy as np
from numpy.typing import NDArray

Records = NDArray[np.void]

SLOT = np.dtype([("key", "f8"), ("item", "i4"), ("place", "i4")])


def lowest(heap: Records) -> float:
    return float(heap[1]["key"]) if heap[0]["item"] else np.inf


def put(heap: Records, item: int, key: float) -> None:
    """Adds the item, or changes its key."""
    at = heap[item]["place"]
    if at == 0:
        heap[0]["item"] += 1
        at = heap[0]["item"]
    while at > 1 and heap[at >> 1]["key"] > key:
        _fill(heap, at, heap[at >> 1]["item"], heap[at >> 1]["key"])
        at >>= 1
    _sink(heap, at, item, key)


def pop(heap: Records) -> int:
    item, last = heap[1]["item"], heap[0]["item"]
    heap[0]["item"] = last - 1
    _sink(heap, 1, heap[last]["item"], heap[last]["key"])
    heap[item]["place"] = 0
    return int(item)


def _sink(heap: Records, at: int, item: int, key: float) -> None:
    size = heap[0]["item"]
    while 2 * at <= size:
        child = 2 * at
        child += child < size and heap[child + 1]["key"] < heap[child]["key"]
        if heap[child]["key"] >= key:
            break
        _fill(heap, at, heap[child]["item"], heap[child]["key"])
        at = child
    _fill(heap, at, item, key)


def _fill(heap: Records, at: int, item: int, key: float) -> None:
    heap[at]["key"] = key
    heap[at]["item"] = item
    heap[item]["place"] = at


def meld(tasks: Records, one: int, other: int) -> int:
    """Joins two skew heaps that are ordered by `finish`, and returns the root. -1 is empty."""
    if one < 0 or other < 0:
        return max(one, other)
    if tasks[other]["finish"] < tasks[one]["finish"]:
        one, other = other, one
    root = one
    while other >= 0:
        rest = tasks[one]["right"]
        tasks[one]["right"] = tasks[one]["left"]
        if rest >= 0 and tasks[rest]["finish"] <= tasks[other]["finish"]:
            rest, other = other, rest
        tasks[one]["left"] = other
        one, other = other, rest
    return root
