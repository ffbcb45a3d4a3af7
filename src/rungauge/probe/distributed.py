"""Hooks torch.distributed: who is in which group, and when a rank waits for the others."""

from __future__ import annotations

import os
import sys

from . import wire
from .library import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

WAIT = "wait for communication"


def _threads() -> set[str]:
    return set(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else set()


def spans_of(ranks: list[int]) -> list[tuple[int, int, int]]:
    """Ranks as (start, stop, stride) ranges; a group of thousands is usually one."""
    spans: list[tuple[int, int, int]] = []
    for rank in ranks:
        start, stop, stride = spans[-1] if spans else (0, 0, 0)
        if stop == start + 1 and rank > start:
            spans[-1] = (start, rank + 1, rank - start)
        elif stop > start + 1 and rank == stop - 1 + stride:
            spans[-1] = (start, rank + 1, stride)
        else:
            spans.append((rank, rank + 1, 1))
    return spans


class Groups:
    def __init__(self, library: Library, torch: Any, on_group: Callable[[], None]) -> None:
        self._on_group = on_group
        self._library = library
        self._torch = torch
        self._threads_before: set[str] = set()
        self._blocks_host = False
        self._root_hook: Any = None

    def hook(self) -> None:
        distributed, library = self._torch.distributed, self._library
        if not distributed.is_available():
            return
        self._c10d = c10d = distributed.distributed_c10d
        library.replace(c10d, "_new_process_group_helper", before=self._forming, after=self._formed)
        library.replace(distributed.Work, "wait", WAIT, wire.COMMUNICATION)
        # These launch collectives and wait for them without returning to Python.
        for name in ("_broadcast_coalesced", "_verify_params_across_processes"):
            library.replace(distributed, name, WAIT, wire.COMMUNICATION)
        for name in ("send", "recv", "recv_anysource"):
            library.replace(distributed.ProcessGroup, name, before=self._point_to_point)
        # DTensor and compiled code wait through an operator.
        wait = self._torch.ops._c10d_functional.wait_tensor
        for operator in (wait, wait.default):
            library.replace(operator, "_op", WAIT, wire.COMMUNICATION)

    def _forming(self, _: object) -> None:
        self._on_group()
        self._threads_before = _threads()

    def _formed(self, args: Any, result: Any, _: int) -> None:
        """Gloo runs a group's collectives on threads that it starts with the group."""
        try:
            size, own, members, backend = args[:4]
            name = result[0].group_name
        except (AttributeError, RuntimeError, TypeError, ValueError):
            return  # This rank is not a member.
        members = list(members) or list(range(size))
        self._blocks_host |= "nccl" not in str(backend) or "gloo" in str(backend)
        self._library.note(
            rank=members[own],
            group=self._library.intern(name.encode()),
            members=spans_of(members),
            threads=[int(tid) for tid in _threads() - self._threads_before],
        )

    def _point_to_point(self, args: Any) -> None:
        group, peer = args[0], wire.ANY_PEER
        try:
            if len(args) == 4:
                peer = self._c10d.get_global_rank(group, args[2])
            self._library.hint(group.group_name.encode(), peer)
        except (RuntimeError, ValueError):
            pass  # A group that was made by hand and never registered.

    def backward_starts(self, args: Any) -> None:
        """DDP waits for its gradients in the engine's last callback. Ours is queued before it."""
        if not self._blocks_host or self._root_hook is not None:
            return
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")
        if getattr(compiled, "compiled_autograd_enabled", False):
            return  # It would trace the hook.
        if self._torch._C._current_graph_task_id() != -1 or self._torch.compiler.is_compiling():
            return
        node = getattr(args[0][0], "grad_fn", None) if args and args[0] else None
        if node is not None:
            self._root_hook = node.register_prehook(self._queue_mark)

    def _queue_mark(self, _: object) -> None:
        self._torch.autograd.Variable._execution_engine.queue_callback(self._gradients_computed)

    def _gradients_computed(self) -> None:
        self._library.begin(id(self), WAIT.encode(), wire.ANNOTATION, wire.COMMUNICATION)

    def backward_ended(self) -> None:
        if self._root_hook is not None:
            self._library.end(id(self))
            self._root_hook.remove()
            self._root_hook = None
