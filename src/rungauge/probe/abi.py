"""PyTorch's private C++ interface: its symbols, and whether it works in this build."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import sys

from . import library as native
from . import wire
from .library import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SYMBOLS = {
    "add": "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
    "remove": "_ZN2at14removeCallbackEm",
    "name": "_ZNK2at14RecordFunction4nameEv",
}
DEBUG_INFO = "_ZN3c1020ThreadLocalDebugInfo3getENS_13DebugInfoKindE"
COMMS_KIND = "_ZN3c1013DebugInfoKind16PARAM_COMMS_INFOE"
COMMS_KIND_AS_ENUM = 4  # In releases where DebugInfoKind is an enum and has no symbol.
COMMS_VTABLE = "_ZTVN5torch19ParamCommsDebugInfoE"
GRAD_ENABLED = "_ZN3c108GradMode10is_enabledEv"

# What a range is, by the start of the name that PyTorch gives it.
RANGES = (
    ("enumerate(DataLoader)", wire.ANNOTATION, wire.DATA),
    ("Optimizer.", wire.ANNOTATION, wire.OPTIMIZER),
    *((f"{b}:", wire.COLLECTIVE, 0) for b in ("gloo", "nccl", "xccl", "ucc", "mpi", "hccl")),
)


def libtorch() -> ctypes.CDLL:
    """A handle through which the already loaded C++ libraries resolve."""
    return ctypes.CDLL(sys.modules["torch._C"].__file__, os.RTLD_NOLOAD)


def address(symbol: str) -> int | None:
    return ctypes.cast(getattr(libtorch(), symbol, None), ctypes.c_void_p).value  # type: ignore[arg-type]


def bind(library: Library) -> None:
    """Starts to observe. Offsets that are still zero switch off what needs them."""
    for field, symbol in SYMBOLS.items():
        if (found := address(symbol)) is None:
            raise LookupError(f"this PyTorch does not export {symbol}")
        setattr(library.torch, field, found)
    library.torch.debug_info = address(DEBUG_INFO)
    kind = address(COMMS_KIND)
    library.torch.comms_kind = (
        ctypes.c_void_p.from_address(kind).value if kind else COMMS_KIND_AS_ENUM
    )
    # Objects point past the first two words of their vtable.
    library.torch.comms_vtable = (address(COMMS_VTABLE) or 0) + 16
    for prefix, range_kind, phase in RANGES:
        library.classify(prefix.encode(), range_kind, phase)
    library.observe()


def apply(library: Library, verdict: dict[str, Any]) -> None:
    for index, (name, size) in verdict.get("dtypes", {}).items():
        library.torch.dtype_names[index].value = name.encode()[:23]
        library.torch.dtype_bytes[index] = size
    for field, offset in verdict.get("offsets", {}).items():
        setattr(library.torch, field, offset)


class Trial:
    """Runs the self-test in a throwaway process while the job imports torch, once per build."""

    def __init__(self, spool: str, origin: str) -> None:
        self._package = os.path.dirname(origin)
        self._folder = os.path.join(spool, "verdicts")
        self._lock: int | None = None
        self._child: int | None = None

    def _path(self) -> str:
        files = (os.path.join(self._package, "lib", "libtorch_cpu.so"), native.PATH)
        builds = [f"{stat.st_size:x}-{stat.st_mtime_ns:x}" for stat in map(os.stat, files)]
        return os.path.join(self._folder, "torch-" + "-".join(builds))

    def _result(self) -> str | None:
        return next(filter(os.path.exists, (self._path(), self._path() + ".partial")), None)

    def start(self) -> None:
        if self._lock is not None or os.path.exists(self._path()):
            return
        if not os.path.basename(sys.executable).startswith("python"):
            raise OSError(f"the self-test cannot run under {sys.executable!r}")
        os.makedirs(self._folder, exist_ok=True)
        self._lock = os.open(self._path() + ".lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return  # Another rank is at it.
        if self._result() is None:
            self._child = self._spawn(self._lock)

    def _spawn(self, lock: int) -> int:
        script = os.path.join(os.path.dirname(native.PATH), "boot", "selftest.py")
        command = [sys.executable, "-B", script, os.path.dirname(self._package), self._path()]
        environment = {name: value for name, value in os.environ.items() if name != wire.VARIABLE}
        # The child's stdin is the lock, which it then holds for exactly as long as it lives.
        actions: list[Any] = [(os.POSIX_SPAWN_DUP2, lock, 0)]
        actions += [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        return os.posix_spawn(
            sys.executable, command, environment, file_actions=actions, setpgroup=0
        )

    def verdict(self) -> dict[str, Any]:
        """What the self-test proved; `failure` says why it stopped short."""
        from ast import literal_eval

        self.start()
        if self._lock is not None:
            try:
                if self._child is not None:
                    with contextlib.suppress(ChildProcessError):
                        os.waitpid(self._child, 0)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
            finally:
                os.close(self._lock)
        if (result := self._result()) is None:
            return {"failure": "its self-test could not start"}
        with open(result) as file:
            verdict: dict[str, Any] = literal_eval(file.read())
        return verdict
