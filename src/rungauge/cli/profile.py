"""rungauge profile"""

import os
import resource
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import click

from rungauge import api
from rungauge.cli.output import console, plain, print_json
from rungauge.errors import RungaugeError

if TYPE_CHECKING:
    from rungauge.profiling.recording import Recording

_OTHER_TASKS_S = 5.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("-o", "--output", metavar="FOLDER", help="Default: a new folder in ./rungauge-runs.")
@click.option("--force", is_flag=True, help="Replace the run that the folder holds.")
@click.option("--pid", type=int, help="Read the stacks of a running process and its children.")
@click.option("--rate", metavar="HZ", help="Stack samples a second. Default: up to 100, as spare.")
@click.option("--delay", metavar="TIME", default="0", help="Start recording late, such as 30s.")
@click.option("--duration", metavar="TIME", help="Stop recording after this long.")
@click.option("--steps", type=int, metavar="N", help="Stop recording after N steps.")
@click.option(
    "--ops",
    type=click.Choice(["auto", "all", "none"]),
    default="auto",
    help="Which PyTorch operators to record. auto: as many whole steps as --budget allows.",
)
@click.option("--budget", metavar="SHARE", default="1%", help="Time for operators. Default: 1%.")
@click.option("--max-size", metavar="SIZE", default="1GB", help="For each node. Default: 1GB.")
@click.option(
    "--trace",
    metavar="PATTERN",
    multiple=True,
    help="Count and time each call of these Python functions: 'Model.*', 'data.py:load'.",
)
@click.option(
    "--counters",
    metavar="LIST",
    help="Or none. Default: cycles,instructions,cache-misses,branch-misses,page-faults.",
)
@click.option(
    "--skip",
    metavar="LIST",
    multiple=True,
    help="Leave out native, io, openmp, mpi, opencl or cuda.",
)
@click.option("--job", metavar="NAME", help="Commands with the same name and -o join one run.")
@click.option("-q", "--quiet", is_flag=True, help="Print no summary.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON, on stdout.")
def profile(command: tuple[str, ...], quiet: bool, as_json: bool, **options: Any) -> None:
    """Record COMMAND and all its children, unmodified.

    The command keeps stdin, stdout, signals and its exit code, and runs to its end even when
    recording stops earlier. The summary goes to stderr.

    \b
      rungauge profile -- torchrun --nproc-per-node 2 train.py
      srun rungauge profile -o runs/big -- python train.py
    """
    from rungauge.profiling.job import FORWARDED

    # The job decides what a signal means; we must outlive it to store the run.
    for number in FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    _tread_lightly()
    recording = api.profile(command, **options)
    signal.signal(signal.SIGINT, lambda *_: _exit_like(recording.returncode))
    with suppress(OSError):  # Nobody may be reading any more.
        if recording.failure:
            click.echo(f"rungauge: {plain(recording.failure)}", err=True)
        if recording.leads and (as_json or (sys.stderr and not quiet)):
            _show(recording, as_json)
    _exit_like(recording.returncode)


def _tread_lightly() -> None:
    """This process is ours, and shares its CPUs with the job. Neither setting reaches the job."""
    import ctypes

    os.putenv("OPENBLAS_NUM_THREADS", "1")  # Its threads spin as NumPy loads.
    # Keeps freed arrays for the next second's, since faulting pages in costs more than using them.
    with suppress(AttributeError):
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 32 << 20)


def _show(recording: "Recording", as_json: bool) -> None:
    from rungauge.analysis import stored
    from rungauge.cli.screen import show

    try:
        recording.await_tasks(_OTHER_TASKS_S)
        found = stored.summary(recording, keep=True)
    except RungaugeError as error:
        click.echo(f"rungauge: {plain(error)}", err=True)
        return
    if as_json:
        print_json(found)
    else:
        screen = console(stderr=True)
        screen.on_broken_pipe = lambda: None  # type: ignore[method-assign]
        screen.print()
        show(found, screen)


def _exit_like(returncode: int | None) -> NoReturn:
    """A shell tells death by a signal from an exit code: it ends a loop on Ctrl-C, for one."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    if returncode and returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)
        returncode = 128 - returncode
    os._exit(returncode or 0)
