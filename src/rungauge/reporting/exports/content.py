"""What the formats take from a run."""

from rungauge.analysis import tracks, trees
from rungauge.errors import RungaugeError
from rungauge.run import tables
from rungauge.run.reader import Run

SIGNATURE = "exported by rungauge"
PIECE = 200_000  # Rows that are formatted at a time.


def timeline(run: Run) -> tracks.Tracks:
    found = tracks.load(run)
    if not tables.row_count(found.events):
        raise RungaugeError(
            "This run has no timed events. If it has samples or totals, export it as pprof."
        )
    return found


def profiles(run: Run, lines: bool) -> list[trees.Profile]:
    if not (found := trees.sampled(run, lines) + trees.traced(tracks.load(run))):
        raise RungaugeError("This run has no samples, and no events but steps. Try --format csv.")
    return found


def thread_name(run: Run, profile: trees.Profile, process: int, tid: int) -> str:
    return f"stream {tid}" if profile.name == "device" else tracks.thread_name(run, process, tid)


def counters(run: Run) -> tuple[list[tuple[int, str]], list[tuple[int, int, float]]]:
    """Each series' process and name, and each reading's series, time and value."""
    name = "name || coalesce(' (device ' || device || ')', '')"
    _, series = run.rows(f"SELECT DISTINCT process, {name} FROM counters ORDER BY ALL")
    _, rows = run.rows(
        f"SELECT dense_rank() OVER (ORDER BY process, {name}) - 1, time_ns, value FROM "
        "counters ORDER BY ALL"
    )
    return series, rows
