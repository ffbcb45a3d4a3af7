"""Listens to a set of workers that run together."""

import json
import os
import re
import selectors
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import suppress
from typing import Self

from rungauge import units
from rungauge.benchmarking.children import Child, Nursery
from rungauge.benchmarking.worker.wire import MARK, Fields
from rungauge.run.benchmark import Outcome

Start = Callable[[int, int], Child]  # Given the descriptors of its input and its output.

SHORTEST_TIMEOUT_S = 60
_LONGEST_LINE = 1 << 24
_TELLING = re.compile(r"\w(Error|Exception)\b|error:|No such file|not found|denied")


def last_words(lines: Sequence[str]) -> str:
    """What a program that failed said of the cause."""
    said = [line.strip() for line in lines if line.strip()]
    telling = [line for line in said if _TELLING.search(line) and "ChildFailedError" not in line]
    return f": {(telling or said)[-1][:300]}" if said else "."


class Silence(Exception):
    """A worker hung or died."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


def patience_s(usual_s: float) -> float:
    """When a sample has hung, given how long its like took before."""
    return max(SHORTEST_TIMEOUT_S, 20 * usual_s)


def overdue(timeout_s: float) -> Silence:
    late = units.format_seconds(timeout_s)
    return Silence("hung", f"It did not finish in {late}. If it needs longer, raise --timeout.")


class Talk:
    def __init__(self, nursery: Nursery, starts: Sequence[Start]) -> None:
        self._nursery, self._starts = nursery, starts
        self._children: list[Child] = []
        self._inputs: list[int] = []
        self._selector = selectors.DefaultSelector()
        self._partial = [b""] * len(starts)
        self._said = [deque[str](maxlen=200) for _ in starts]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._nursery.end(self._children)
        for descriptor in [*self._inputs, *(key.fd for key in self._selector.get_map().values())]:
            os.close(descriptor)
        self._selector.close()

    def _begin(self) -> None:
        for index, start in enumerate(self._starts):
            (source, own_input), (output, sink) = os.pipe(), os.pipe()
            self._inputs.append(own_input)
            self._selector.register(output, selectors.EVENT_READ, index)
            try:
                self._children.append(start(source, sink))
            except OSError as error:
                raise Silence(
                    "crashed", f"Cannot run {error.filename}: {error.strerror}."
                ) from None
            finally:
                os.close(source)
                os.close(sink)

    def tell_all(self) -> None:
        for descriptor in self._inputs:
            with suppress(BrokenPipeError):
                os.write(descriptor, b"\n")

    def wait(self, seconds: float) -> None:
        """Lets launchers finish by themselves."""
        futures.wait([child.ended for child in self._children], seconds)

    def _death(self, index: int) -> Silence:
        ended = self._children[index].ended
        told = last_words(self._said[index])
        if not futures.wait([ended], 5).done:
            return Silence("crashed", f"It closed its output{told}")
        if ended.result().code in (-9, 137) or "(SIGKILL)" in "".join(self._said[index]):
            return Silence("out-of-memory", "It was killed, as the kernel does for memory.")
        return Silence("crashed", f"It {ended.result()}{told}")

    def messages(self, timeout_s: float, quiet: int = 0) -> Iterator[tuple[int, Fields]]:
        """Each with its worker's place. The last `quiet` workers may end without a word."""
        self._begin()
        deadline = time.monotonic() + timeout_s
        while (left := deadline - time.monotonic()) > 0:
            for key, _ in self._selector.select(min(left, 3600)):
                index, chunk = key.data, os.read(key.fd, 1 << 16)
                *lines, rest = (self._partial[index] + (chunk or b"\n")).split(b"\n")
                self._partial[index] = rest[-_LONGEST_LINE:]
                for line in (line.decode(errors="replace") for line in lines):
                    if MARK in line:
                        deadline = time.monotonic() + timeout_s
                        yield index, json.loads(line.partition(MARK)[2])
                    else:
                        self._said[index].append(line)
                if not chunk:
                    os.close(self._selector.unregister(key.fd).fd)
                    ended = self._children[index].ended
                    excused = index >= len(self._starts) - quiet
                    if not (excused and futures.wait([ended], 5).done and not ended.result().code):
                        raise self._death(index)
        raise overdue(timeout_s)
