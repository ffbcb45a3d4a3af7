"""The order of a pipeline's passes: one forward, one backward (1F1B), plain or interleaved."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rungauge.run.planned import Layout

Indices = NDArray[np.int64]


class Schedule(NamedTuple):
    """A pipeline's passes, by stage and in the order in which the stage runs them.

    `column` numbers the forward pass of each of a stage's chunks, and then the backward ones.
    `source` is the flat place of the pass that sends a pass its input, or -1.
    """

    column: Indices
    source: Indices


def warm_up(layout: Layout, stage: int) -> int:
    """Forward passes that a stage runs before it begins to alternate."""
    later = layout.pipeline - stage - 1
    if layout.interleave == 1:
        return later
    return 2 * later + (layout.interleave - 1) * layout.pipeline


@lru_cache(maxsize=128)
def schedule(pipeline: int, interleave: int, micro_batches: int) -> Schedule:
    layout = Layout(pipeline=pipeline, interleave=interleave)
    passes = micro_batches * interleave
    turn = np.arange(passes)
    ahead = np.array([[min(warm_up(layout, stage), passes)] for stage in range(pipeline)])
    first = np.arange(pipeline)[:, None] * 2 * passes
    forward = first + np.where(turn < ahead, turn, 2 * turn - ahead)
    backward = first + np.where(turn < passes - ahead, ahead + 2 * turn + 1, passes + turn)

    # A stage takes `pipeline` micro-batches through one chunk before it moves to the next.
    lap = turn // pipeline % interleave
    column, source = np.full((2, pipeline * 2 * passes), -1)
    column[forward], column[backward] = lap, 2 * interleave - 1 - lap
    source[forward[1:]], source[backward[:-1]] = forward[:-1], backward[1:]
    again = turn[lap > 0]
    source[forward[0, again]] = forward[-1, again - pipeline]
    source[backward[-1, again]] = backward[0, again - pipeline]
    return Schedule(column.reshape(pipeline, -1), source.reshape(pipeline, -1))


def finishes(order: Schedule, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """When each pass ends, if it begins once its stage is free and its input has come.

    The stages take turns to run as far as they can. No links are shared here, so this loop does
    what the engine would, in less time than loading the engine's kernel takes.
    """
    stages, length = order.source.shape
    sources, lasts = order.source.ravel().tolist(), seconds.ravel().tolist()
    finish = [-1.0] * len(sources) + [0.0]  # The last is for passes that have no source.
    places, clocks = list(range(0, len(sources), length)), [0.0] * stages
    waiting = list(range(stages))
    while waiting:
        for stage in waiting:
            place, clock, stop = places[stage], clocks[stage], (stage + 1) * length
            while place < stop and (ready := finish[sources[place]]) >= 0:
                finish[place] = clock = (ready if ready > clock else clock) + lasts[place]
                place += 1
            places[stage], clocks[stage] = place, clock
        # Going to and fro follows activations down the pipeline and gradients back up.
        waiting = [stage for stage in reversed(waiting) if places[stage] < (stage + 1) * length]
    return np.array(finish[:-1]).reshape(stages, length)
