"""The threads of one fit. The caller's own thread is one of them."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

Result = TypeVar("Result")


class Crew:
    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(max(size - 1, 1), "hogbatch")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def start(
        self, work: Callable[[int, int], Result], count: int, parts: int
    ) -> Callable[[], list[Result]]:
        """Starts `work(start, stop)` on equal parts of `range(count)`. Calling the result joins
        in, and gives theirs in order."""
        turns, results = itertools.count(), {}

        def take_turns() -> None:
            try:
                while (turn := next(turns)) < parts:
                    results[turn] = work(count * turn // parts, count * (turn + 1) // parts)
            except BaseException:
                while next(turns) < parts:  # So that the others stop too, on Ctrl-C for one.
                    pass
                raise

        others = [self._pool.submit(take_turns) for _ in range(min(self.size, parts) - 1)]

        def finish() -> list[Result]:
            take_turns()
            for other in others:
                other.result()
            return [results[turn] for turn in range(parts)]

        return finish

    def each(self, work: Callable[[int], Result], count: int) -> list[Result]:
        return self.start(lambda start, _: work(start), count, count)()
