"""Which rank each process belongs to."""

from collections.abc import Collection, Iterator, Mapping

from rungauge.run.records import Process


def lineage(processes: Mapping[int, Process], key: int | None) -> Iterator[Process]:
    """The process and then its ancestors."""
    for _ in processes:  # Bounds the walk, should a damaged run hold a cycle.
        if key is None or key not in processes:
            return
        yield processes[key]
        key = processes[key].parent


def _own_rank(process: Process, parent: Process | None) -> int | None:
    if process.joined_as is not None:
        return process.joined_as
    if process.launched_as and (parent is None or parent.launched_as != process.launched_as):
        return process.launched_as[1]
    return None


def assign(processes: Mapping[int, Process], stepping: Collection[int]) -> dict[int, int | None]:
    """A process has the rank that it was given, or else its parent's. Launchers have none.

    A launcher may itself carry a rank, as torchrun does under srun; it is known by having
    descendants of other ranks. A job with no ranks at all is rank 0.
    """
    own = {key: _own_rank(p, processes.get(p.parent or 0)) for key, p in processes.items()}
    if all(rank is None for rank in own.values()):
        return dict.fromkeys(processes, 0)

    def inherited(key: int) -> int | None:
        ranks = (own[process.key] for process in lineage(processes, key))
        return next((rank for rank in ranks if rank is not None), None)

    ranks = {key: inherited(key) for key in processes}
    launchers = {
        ancestor.key
        for key, rank in own.items()
        if rank is not None
        for ancestor in lineage(processes, processes[key].parent)
        if ranks[ancestor.key] != rank
    }

    def belongs(key: int) -> bool:
        for process in lineage(processes, key):
            if process.joined_as is not None or process.key in stepping:
                return True
            if process.key in launchers:
                return False
            if own[process.key] is not None:
                return True
        return False

    return {key: ranks[key] if belongs(key) else None for key in processes}
