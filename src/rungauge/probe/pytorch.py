"""Hooks a PyTorch that has just been imported: steps, phases, ranges and operators."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from time import monotonic_ns

from . import abi, wire
from .budget import WINDOW, Budget
from .devices import Devices
from .distributed import Groups
from .library import Library
from .modules import Modules
from .ranges import Ranges
from .steps import Steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Attachment:
    """Each hook stands alone: one that cannot be placed is reported, and the rest carry on."""

    def __init__(self, library: Library, origin: str) -> None:
        self._library = library
        self._trial = abi.Trial(library.spool, origin)
        self._gaps: dict[str, str] = {}

    def prepare(self) -> None:
        with contextlib.suppress(OSError):
            self._trial.start()

    def complete(self) -> None:
        torch = self._torch = sys.modules["torch"]
        if not hasattr(torch, "_C"):
            return  # Someone's own module of that name.
        observing = self._attempt("operators", self._observe)
        ranges = self._ranges = Ranges(self._library, torch)
        self._attempt("ranges", ranges.allow_rest if observing else ranges.hook_python)
        self._budget = Budget(self._library, observing, Devices(self._library, torch))
        self._steps = Steps(self._library, self._budget)
        self._groups = Groups(self._library, torch, ranges.keep_awake)
        self._modules = Modules(self._library, self._steps, torch.nn.Module)
        self._attempt("torch.compile", self._hide_from_compiler)
        self._attempt("data", self._hook_loaders)
        self._attempt("forward", self._modules.hook)
        self._attempt("backward", self._hook_backward)
        self._attempt("optimizer", self._hook_optimizers)
        self._attempt("communication", self._groups.hook)
        self._attempt("checkpoints", self._hook_saving)
        self._announce()
        self._budget.start()
        os.register_at_fork(after_in_child=self._forked)
        atexit.register(self._steps.close)

    def _attempt(self, subject: str, hook: Callable[[], None]) -> bool:
        try:
            hook()
        except (AttributeError, LookupError, OSError, TypeError) as error:
            self._gaps[subject] = str(error)
            return False
        return True

    def _announce(self) -> None:
        self._library.note(torch=str(self._torch.__version__), gaps=self._gaps)

    def _forked(self) -> None:
        self._steps.reset()
        self._library.pause(False)
        self._modules.mark_steps()
        self._announce()
        self._budget.start(WINDOW)

    def _observe(self) -> None:
        verdict = self._trial.verdict()
        proved = verdict.get("proved", ())
        if "operators" not in proved:
            raise LookupError(verdict["failure"])
        self._gaps |= {s: verdict["failure"] for s in ("shapes", "groups") if s not in proved}
        abi.apply(self._library, verdict)
        abi.bind(self._library)

    def _hide_from_compiler(self) -> None:
        """Keeps torch.compile from taking our callbacks for part of the model."""
        frames = self._torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        owners = (Attachment, Devices, Groups, Modules, Ranges, Steps)
        pending = [f.__code__ for o in owners for f in vars(o).values() if hasattr(f, "__code__")]
        while pending:
            code = pending.pop()
            frames.set_code_exec_strategy(code, skip)
            pending += [inner for inner in code.co_consts if isinstance(inner, type(code))]

    def _hook_loaders(self) -> None:
        library, data, mark = self._library, self._torch.utils.data, self._steps.mark

        hooked: set[type] = set()

        def fetched(args: Any, _: object, began: int) -> None:
            self._modules.reclaim()
            mark(wire.BY_BATCH, id(getattr(args[0], "_dataset", None)), began)

        def fetcher_made(args: Any, *_: object) -> None:
            # A persistent worker makes a new fetcher in each epoch.
            if data.get_worker_info() is not None and type(args[0]) not in hooked:
                hooked.add(type(args[0]))
                self._steps.ignore()
                self._budget.as_loader()
                library.note(loader=True)
                library.replace(type(args[0]), "fetch", "DataLoader fetch", wire.DATA)

        library.replace(
            data.dataloader._BaseDataLoaderIter, "__next__", None, wire.DATA, after=fetched
        )
        library.replace(data.DataLoader, "_get_iterator", "DataLoader start", wire.DATA)
        library.replace(data._utils.fetch._BaseDatasetFetcher, "__init__", after=fetcher_made)

    def _hook_saving(self) -> None:
        """The parts of `torch.save`. It stays itself, for whatever compares or pickles it."""
        saving = self._torch.serialization
        file = saving._open_zipfile_writer_file
        for owner, name in ((file, "__init__"), (saving, "_save"), (file, "__exit__")):
            self._library.replace(owner, name, "save checkpoint")

    def _hook_backward(self) -> None:
        autograd, groups, mark = self._torch.autograd, self._groups, self._steps.mark

        def before(args: Any) -> None:
            self._ranges.backward_starts()
            groups.backward_starts(args)

        def after(_args: object, _result: object, began: int) -> None:
            self._ranges.backward_ended()
            self._modules.reclaim()
            mark(wire.BY_BACKWARD, 0, began)

        name = "_engine_run_backward"
        # Inside the next wrapper, so that a wait for communication ends before its backward does.
        self._library.replace(autograd.graph, name, after=lambda *_: groups.backward_ended())
        self._library.replace(
            autograd.graph,
            name,
            "backward",
            wire.BACKWARD,
            before=before,
            after=after,
        )
        setattr(autograd, name, getattr(autograd.graph, name))

    def _hook_optimizers(self) -> None:
        torch, mark = self._torch, self._steps.mark
        is_compiling = torch.compiler.is_compiling
        began = 0

        def before(optimizer: object, _args: object, _kwargs: object) -> None:
            nonlocal began
            if not is_compiling():
                began = monotonic_ns()
            elif type(optimizer).__module__.startswith("torch.optim"):
                # These break the graph anyway. Breaking it here leaves the hooks outside it.
                torch._dynamo.graph_break()

        def after(optimizer: object, _args: object, _kwargs: object) -> None:
            nonlocal began
            # An optimizer that steps another inside it counts once.
            if not is_compiling() and began:
                start, began = began, 0
                mark(wire.BY_OPTIMIZER, id(optimizer), start)

        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_pre_hook(before)
        optimizers.register_optimizer_step_post_hook(after)
