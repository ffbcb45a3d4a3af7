"""An OTF2 archive for Vampir and its kin: a location for each track, and MPI's messages."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from rungauge import extras
from rungauge.analysis import tracks, trees
from rungauge.progress import Progress
from rungauge.reporting import output
from rungauge.reporting.exports import content
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind
from rungauge.run.tables import NULL

_PARADIGMS = {
    Kind.MPI: "MPI",
    Kind.FUNCTION: "COMPILER",
    Kind.RUNTIME: "CUDA",
    Kind.OPENMP: "OPENMP",
}


def _locations(otf2: Any, definitions: Any, run: Run, found: tracks.Tracks) -> list[Any]:
    machine, names = definitions.system_tree_node(content.SIGNATURE), tracks.process_names(run)
    nodes = {
        node: definitions.system_tree_node(node or "node", parent=machine)
        for node in run.database.nodes
    }
    homes = {key: nodes[recorder.node] for recorder in run.recorders for key in recorder.processes}
    locations, repeats = [], Counter[tuple[str, str]]()
    for track in found.tracks:
        home, name = homes[track.process], names[track.process]
        group, kind = (
            definitions.location_group(name, system_tree_parent=home),
            otf2.LocationType.CPU_THREAD,
        )
        if track.device is not None:
            kind = otf2.LocationType.ACCELERATOR_STREAM
            group = definitions.location_group(
                f"{name}, device {track.device}",
                location_group_type=otf2.LocationGroupType.ACCELERATOR,
                system_tree_parent=home,
                creating_location_group=group,
            )
        # The library takes two definitions with the same fields for one.
        repeats[name, track.name] += 1
        title = track.name + f" ({repeats[name, track.name]})" * (repeats[name, track.name] > 1)
        locations.append(definitions.location(title, type=kind, group=group))
    return locations


def _world(
    otf2: Any, definitions: Any, found: tracks.Tracks, locations: list[Any]
) -> tuple[Any, dict[int | None, int]]:
    """A communicator of the ranks that made MPI calls, and each one's place in it."""
    calling = np.unique(found.events["track"][found.events["kind"] == Kind.MPI]).tolist()
    members = {found.tracks[number].rank: locations[number] for number in reversed(calling)}
    ranks = sorted(rank for rank in members if rank is not None)
    if not ranks:
        return None, {}
    listed, paradigm = [members[rank] for rank in ranks], otf2.Paradigm.MPI
    definitions.group("MPI", otf2.GroupType.COMM_LOCATIONS, paradigm, members=listed)
    group = definitions.group("world", otf2.GroupType.COMM_GROUP, paradigm, members=listed)
    return definitions.comm("MPI_COMM_WORLD", group), {rank: n for n, rank in enumerate(ranks)}


def write(run: Run, path: Path, progress: Progress) -> None:
    otf2, found = extras.load("otf2", "Writing OTF2"), content.timeline(run)
    events, (tree, nodes), (rows, begins) = found.events, trees.of_events(found), found.brackets()
    events["frame"] = tree.frame_of[nodes]
    kinds = dict(zip(events["frame"].tolist(), events["kind"].tolist(), strict=True))
    with extras.quiet_otf2(), otf2.writer.open(str(path), timer_resolution=10**9) as archive:
        locations = _locations(otf2, archive.definitions, run, found)
        world, places = _world(otf2, archive.definitions, found, locations)
        regions = [
            archive.definitions.region(
                frame.name,
                source_file=frame.file or None,
                paradigm=getattr(otf2.Paradigm, _PARADIGMS.get(Kind(kinds[number]), "USER")),
            )
            for number, frame in enumerate(tree.frames)
        ]
        brackets = {name: events[name][rows] for name in ("track", "frame", "bytes")}
        brackets["peer"] = np.where(events["kind"] == Kind.MPI, events["peer"], NULL)[rows]
        brackets["time"] = np.where(begins, events["start_ns"][rows], events["end_ns"][rows]).clip(
            0
        )
        for number, own in tables.split(brackets | {"begins": begins}, "track").items():
            progress("Writing events", number / len(locations))
            writer = archive.event_writer_from_location(locations[number])
            columns = (own[name].tolist() for name in ("begins", "time", "frame", "peer", "bytes"))
            for opens, time, frame, peer, size in zip(*columns, strict=True):
                if opens:
                    writer.enter(time, regions[frame])
                if (
                    peer in places
                    and size != NULL
                    and opens == ("send" in tree.frames[frame].name.lower())
                ):
                    (writer.mpi_send if opens else writer.mpi_recv)(
                        time, places[peer], world, 0, size
                    )
                if not opens:
                    writer.leave(time, regions[frame])


def is_ours(path: Path) -> bool:
    names = [file.relative_to(path).as_posix() for file in path.rglob("*")]
    fitting = all(re.fullmatch(r"traces(\.otf2|\.def|/\d+\.(evt|def))?", name) for name in names)
    return path.is_dir() and (
        not names or (fitting and content.SIGNATURE.encode() in output.head(path / "traces.def"))
    )
