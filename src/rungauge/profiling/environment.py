"""The variables through which the job's loader and runtimes find the probe."""

import os
from collections.abc import Sequence
from contextlib import suppress

from rungauge.machine import procfs
from rungauge.probe import library, wire
from rungauge.profiling.options import Options

_PROBE = os.path.dirname(library.PATH)
_BOOT = os.path.join(_PROBE, "boot")


def inherited() -> dict[str, str]:
    environment = dict(os.environ)
    # Python sets this for itself in the C locale, and the job must not inherit it.
    if environment.get("LC_CTYPE") == "C.UTF-8" and "LC_CTYPE" not in procfs.environment("self"):
        del environment["LC_CTYPE"]
    return environment


def _loadable_path(spool: str) -> str:
    """The loader splits its list at spaces and colons."""
    if not any(separator in library.PATH for separator in " :"):
        return library.PATH
    link = os.path.join(spool, os.path.basename(library.PATH))
    with suppress(FileExistsError):
        os.symlink(library.PATH, link)
    return link


def probed(options: Options, base: str, spool: str, agent: Sequence[str]) -> dict[str, str]:
    """The job's own settings come first wherever order matters."""
    given, probe = inherited(), _loadable_path(spool)

    def joined(*entries: str | None, by: str = ":") -> str:
        return by.join(filter(None, entries))

    ours = {
        wire.VARIABLE: "\n".join([base, wire.node_key(), *agent]),
        wire.TRACE_VARIABLE: "\n".join(options.trace),
        "PYTHONPATH": joined(_BOOT, given.get("PYTHONPATH")),
    }
    if not set(options.skip) >= set(wire.PROBES):
        ours["LD_PRELOAD"] = joined(given.get("LD_PRELOAD"), probe)
        # AddressSanitizer would refuse to start behind any preloaded library.
        ours["ASAN_OPTIONS"] = joined("verify_asan_link_order=0", given.get("ASAN_OPTIONS"))
    if "opencl" not in options.skip:
        ours["OPENCL_LAYERS"] = joined(given.get("OPENCL_LAYERS"), probe)
    if "cuda" not in options.skip:
        ours |= {
            n: probe for n in ("CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH") if not given.get(n)
        }
    return given | {name: value for name, value in ours.items() if value}


def for_apptainer(environment: dict[str, str], spool: str) -> dict[str, str]:
    """Lets a container see the probe and the spool, also under --cleanenv and --containall."""
    given = inherited()
    added = {name: value for name, value in environment.items() if given.get(name) != value}
    # The image's own values of these must not be lost, so the probe goes beside them.
    extended = {
        "PYTHONPATH": f"{_BOOT}${{PYTHONPATH:+:$PYTHONPATH}}",
        "LD_PRELOAD": f"${{LD_PRELOAD:+$LD_PRELOAD:}}{_loadable_path(spool)}",
    }
    base, node, *_ = added[wire.VARIABLE].split("\n")
    inside = f"/.rungauge/{os.path.basename(base)}"
    added[wire.VARIABLE] = "\n".join([inside, node, "false"])
    passed = {f"APPTAINERENV_{name}": extended.get(name, value) for name, value in added.items()}
    binds = (given.get("APPTAINER_BIND"), f"{_PROBE}:{_PROBE}:ro", f"{spool}:{inside}-{node}")
    return passed | environment | {"APPTAINER_BIND": ",".join(filter(None, binds))}
