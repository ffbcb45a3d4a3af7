"""Splits steps into phases. Every moment of a step goes to exactly one."""

import numpy as np

from rungauge.analysis.intervals import Cover, Labelled, Mask
from rungauge.run.records import Phase
from rungauge.run.tables import Column, distinct

OTHER = 0
NAMES = ("other", "data", "forward", "backward", "communication", "optimizer")

# Where spans overlap, a later one here wins: an optimizer runs its closure, backward waits.
_PRECEDENCE = (
    *(Phase.OPTIMIZER, Phase.INFERENCE, Phase.FORWARD),
    *(Phase.BACKWARD, Phase.DATA, Phase.COMMUNICATION),
)


def _latest(labels: Column, landmark: Mask, step: Column) -> Column:
    """For each piece, the label of the last landmark up to it in its step, or OTHER."""
    at = np.maximum.accumulate(np.where(landmark, np.arange(len(labels)), -1))
    return np.where((at >= 0) & (step[at] == step), labels[at], OTHER)


def split(
    step_starts: Column, step_ends: Column, phases: Column, starts: Column, ends: Column
) -> Labelled:
    """Each moment's phase, by its place in NAMES, from one thread's spans.

    Forward runs from a module call that records gradients until backward starts, so it holds the
    loss. A step that calls no such module is forward from its data until backward.
    """
    edges = distinct(np.concatenate((step_starts, step_ends, starts, ends)))
    moments, lengths = edges[:-1], np.diff(edges)
    step = np.searchsorted(step_starts, moments, "right") - 1
    inside = (step >= 0) & (moments < step_ends[step])
    moments, lengths, step = moments[inside], lengths[inside], step[inside]

    labels = np.full(len(moments), OTHER)
    for phase in _PRECEDENCE:
        labels[Cover(starts[phases == phase], ends[phases == phase]).holds(moments)] = phase

    backward_starts = np.sort(starts[phases == Phase.BACKWARD])
    holds_backward = np.searchsorted(backward_starts, ends) > np.searchsorted(
        backward_starts, starts
    )
    own_work = (phases == Phase.OPTIMIZER) & ~holds_backward
    in_closure = (labels == Phase.OPTIMIZER) & ~Cover(starts[own_work], ends[own_work]).holds(
        moments
    )

    passes = np.isin(labels, (Phase.FORWARD, Phase.BACKWARD, Phase.DATA))
    before = _latest(labels, passes, step)
    next_pass = np.isin(labels, (Phase.BACKWARD, Phase.DATA))
    after = _latest(labels[::-1], next_pass[::-1], step[::-1])[::-1]
    has_module = np.isin(step, step[labels == Phase.FORWARD])
    unclaimed = (labels == OTHER) | in_closure
    bridged = unclaimed & (after == Phase.BACKWARD) & ((before == Phase.FORWARD) | ~has_module)
    labels[bridged | (labels == Phase.INFERENCE)] = Phase.FORWARD

    return Labelled(moments, moments + lengths, labels, len(NAMES))
