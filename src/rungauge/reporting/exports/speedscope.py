"""speedscope's JSON: a sampled profile for each thread's stacks, an evented one for each track."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from rungauge.analysis import tracks, trees
from rungauge.errors import RungaugeError
from rungauge.progress import Progress
from rungauge.reporting import output
from rungauge.reporting.exports import content
from rungauge.run import tables
from rungauge.run.reader import Run

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_OPENING = f'{{"$schema":"{_SCHEMA}","exporter":"{content.SIGNATURE}","profiles":['.encode()


class _Bracket(msgspec.Struct, gc=False):
    type: str
    frame: int
    at: int


def _profiles(
    run: Run, frames: list[trees.Frame], progress: Progress
) -> Iterator[dict[str, object]]:
    """Adds to `frames` as it goes."""
    names = tracks.process_names(run)
    for profile in trees.sampled(run, lines=False):
        paths = [[frame + len(frames) for frame in path] for path in profile.tree.paths()]
        frames += profile.tree.frames
        order = np.lexsort((profile.rows["tid"], profile.rows["process"]))
        by_process = tables.split(tables.take(profile.rows, order), "process")
        for process in filter(by_process.__contains__, names):
            threads = tables.split(by_process[process], "tid")
            for tid, own in threads.items():
                yield {
                    "type": "sampled",
                    "name": (
                        f"{names[process]}, {tracks.thread_name(run, process, tid)}: "
                        f"{profile.title}"
                    ),
                    "startValue": 0,
                    "endValue": int(own["self_ns"].sum()),
                    "samples": [paths[node] for node in own["node"].tolist()],
                    "weights": own["self_ns"].tolist(),
                }
    found = tracks.load(run)
    events, (tree, nodes), (rows, begins) = found.events, trees.of_events(found), found.brackets()
    brackets = {"track": events["track"][rows], "frame": tree.frame_of[nodes[rows]] + len(frames)}
    brackets |= {
        "at": np.where(begins, events["start_ns"][rows], events["end_ns"][rows]),
        "begins": begins,
    }
    frames += tree.frames
    for number, own in tables.split(brackets, "track").items():
        track, types = found.tracks[number], np.where(own["begins"], "O", "C").tolist()
        yield {
            "type": "evented",
            "name": f"{names[track.process]}, {track.name}",
            "startValue": int(own["at"][0]),
            "endValue": int(own["at"][-1]),
            "events": list(map(_Bracket, types, own["frame"].tolist(), own["at"].tolist())),
        }
        progress("Writing events", number / len(found.tracks))


def write(run: Run, path: Path, progress: Progress) -> None:
    frames: list[trees.Frame] = []
    with path.open("wb") as file:
        joint = _OPENING
        for profile in _profiles(run, frames, progress):
            file.write(joint + msgspec.json.encode(profile | {"unit": "nanoseconds"}))
            joint = b",\n"
        if not frames:
            raise RungaugeError(f"{run.path} has no samples and no events, so nothing is exported.")
        shared = [
            {"name": frame.name} | ({"file": frame.file} if frame.file else {}) for frame in frames
        ]
        file.write(b'],"shared":' + msgspec.json.encode({"frames": shared}) + b"}\n")


def is_ours(path: Path) -> bool:
    return output.head(path).startswith(_OPENING)
