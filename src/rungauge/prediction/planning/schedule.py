"""The order of a pipeline's passes: one forward, one backward (1F1B), plain or interleaved."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rungauge.run.planned import Layout

Indices = NDArray[np.int64]


class Schedule(NamedTuple):
    """One pipeline's step as a graph of tasks.

    A stage's durations are a row of a table: each chunk's forward pass, each chunk's backward pass,
    the reduction of gradients, and the update. `column` says which of them a task is. Task
    `after[i]` waits for task `before[i]`.
    """

    stage: Indices
    column: Indices
    before: Indices
    after: Indices


def warm_up(layout: Layout, stage: int) -> int:
    """Forward passes that a stage runs before it begins to alternate."""
    later = layout.pipeline - stage - 1
    if layout.interleave == 1:
        return later
    return 2 * later + (layout.interleave - 1) * layout.pipeline


def schedule(pipeline: int, interleave: int, micro_batches: int) -> Schedule:
    """Tasks are numbered stage by stage, in the order in which a stage runs them."""
    layout = Layout(pipeline=pipeline, interleave=interleave)
    passes = micro_batches * interleave
    length = 2 * passes + 2
    turn = np.arange(passes)
    ahead = np.array([[min(warm_up(layout, stage), passes)] for stage in range(pipeline)])
    first = np.arange(pipeline)[:, None] * length
    forward = first + np.where(turn < ahead, turn, 2 * turn - ahead)
    backward = first + np.where(turn < passes - ahead, ahead + 2 * turn + 1, passes + turn)
    reduction, update = first[:, 0] + length - 2, first[:, 0] + length - 1

    # A stage takes `pipeline` micro-batches through one chunk before it moves to the next.
    lap = turn // pipeline % interleave
    column = np.empty(pipeline * length, np.int64)
    column[forward], column[backward] = lap, 2 * interleave - 1 - lap
    column[reduction], column[update] = 2 * interleave, 2 * interleave + 1

    tasks = np.arange(pipeline * length).reshape(pipeline, length)
    again = turn[lap > 0]
    edges = [
        (tasks[:, :-1], tasks[:, 1:]),
        (forward[:-1], forward[1:]),
        (backward[1:], backward[:-1]),
        (forward[-1, again - pipeline], forward[0, again]),
        (backward[0, again - pipeline], backward[-1, again]),
        # Clipping needs the norm of all gradients, so no stage updates before all have reduced.
        (np.repeat(reduction, pipeline), np.tile(update, pipeline)),
    ]
    before, after = (np.concatenate([edge[end].ravel() for edge in edges]) for end in (0, 1))
    return Schedule(tasks.ravel() // length, column, before, after)
