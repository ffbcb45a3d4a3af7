"""Gathers a step's gradients into buckets, as PyTorch's DDP does."""

import numpy as np

from rungauge import units
from rungauge.analysis.breakdown import Floats
from rungauge.analysis.step_program.program import Call, Gradients, Step
from rungauge.errors import RungaugeError

_FIRST_BUCKET, _BUCKET = 1 << 20, 25 << 20
_MOST_BUCKETS = 100_000


def reduced(step: Step) -> tuple[Gradients, float, list[Call]]:
    """A step's gradients, where they are needed, and its other calls."""
    if step.gradients:
        end = (step.last_backward or (0, step.compute_s))[1]
        return step.gradients, max(end, float(step.gradients.ready[-1])), step.calls
    own = [c for c in step.calls if c.gradients and c.kind == "all-reduce" and c.group is None]
    if not own:
        raise RungaugeError(
            "This job does not all-reduce its gradients over all ranks in every step, so it can "
            "only be predicted as it was recorded. Leave out --architecture and --bucket-size."
        )
    ready, sizes = np.array([(call.launch, call.size) for call in own]).T
    others = [call for call in step.calls if call not in own]
    return Gradients(ready, sizes, divisible=True), max(call.join for call in own), others


def _buckets(step: Step, gradients: Gradients, size: float | None) -> tuple[Floats, Floats]:
    """When each is ready, and its size. As in PyTorch, a bucket closes once it is full."""
    filled, first, size = np.cumsum(gradients.sizes), size or _FIRST_BUCKET, size or _BUCKET
    if gradients.divisible:
        if filled[-1] / size > _MOST_BUCKETS:
            raise RungaugeError(
                f"{units.format_size(filled[-1])} of gradients make over {_MOST_BUCKETS:,} buckets "
                f"of {units.format_size(size)}, which is the limit. Raise --bucket-size."
            )
        cuts = np.append(np.arange(first, filled[-1], size), filled[-1])
        began = min((step.last_backward or (0.0,))[0], gradients.ready[0])
        ready = np.interp(cuts, np.append(0, filled), np.append(began, gradients.ready))
        return ready, np.diff(cuts, prepend=0)
    closing = [min(int(np.searchsorted(filled, first)), len(filled) - 1)]
    while closing[-1] < len(filled) - 1:
        closing.append(
            min(int(np.searchsorted(filled, filled[closing[-1]] + size)), len(filled) - 1)
        )
    return gradients.ready[closing], np.diff(filled[closing], prepend=0)


def bucketed(step: Step, size: float | None) -> list[Call]:
    """A step's calls in order of their launches. With no size, recorded buckets are kept."""
    if not step.gradients and not size:
        return step.calls
    gradients, join, others = reduced(step)
    ready, sizes = _buckets(step, gradients, size)
    # Their turns are negative so that they match no other all-reduce.
    buckets = zip(sizes.tolist(), ready.tolist(), strict=True)
    made = [Call("all-reduce", None, ~n, *own, join, True) for n, own in enumerate(buckets)]
    return sorted(others + made, key=lambda call: call.launch)
