"""pprof's gzipped `profile.proto`, with a sample type for each sort of time."""

import gzip
from pathlib import Path

from rungauge.progress import Progress
from rungauge.reporting.exports import content
from rungauge.reporting.exports.protobuf import field, varint
from rungauge.run.reader import Run

_SAMPLE_TYPE, _SAMPLE, _LOCATION, _FUNCTION, _TEXT, _DURATION, _COMMENT, _DEFAULT = (
    1,
    2,
    4,
    5,
    6,
    10,
    13,
    14,
)
_OPENING = field(_TEXT, "") + field(_TEXT, content.SIGNATURE)


def write(run: Run, path: Path, progress: Progress) -> None:
    profiles, texts = content.profiles(run, lines=True), {"": 0, content.SIGNATURE: 1}
    functions: dict[tuple[str, str], int] = {}

    def text(value: str) -> int:
        return texts.setdefault(value, len(texts))

    def label(key: str, value: object) -> bytes:
        return field(3, field(1, text(key)), field(2, text(str(value))))

    fields, first = [], 1
    for place, profile in enumerate(profiles):
        progress("Writing call paths", place / len(profiles))
        fields.append(
            field(_SAMPLE_TYPE, field(1, text(profile.name)), field(2, text("nanoseconds")))
        )
        for number, frame in enumerate(profile.tree.frames, first):
            function = functions.setdefault(frame[:2], len(functions) + 1)
            line = field(4, field(1, function), field(2, frame.line or 0))
            fields.append(field(_LOCATION, field(1, number), line))
        locations = [varint(first + number) for number in range(len(profile.tree.frames))]
        paths, totals = profile.tree.paths(), profile.totals("process", "tid")
        rows = zip(
            *(totals[name].tolist() for name in ("process", "tid", "node", "self_ns")), strict=True
        )
        for process, tid, node, self_ns in rows:
            rank, thread = (
                run.database.ranks[process],
                content.thread_name(run, profile, process, tid),
            )
            fields.append(
                field(
                    _SAMPLE,
                    field(1, *(locations[frame] for frame in reversed(paths[node]))),
                    field(2, *(varint(self_ns * (other is profile)) for other in profiles)),
                    label("rank", "launcher" if rank is None else rank),
                    label("thread", thread),
                )
            )
        first += len(locations)
    fields += [
        field(_FUNCTION, field(1, number), field(2, text(name)), field(4, text(file)))
        for (name, file), number in functions.items()
    ]
    fields += [
        field(_DURATION, run.end_ns),
        field(_COMMENT, 1),
        field(_DEFAULT, text(profiles[0].name)),
    ]
    path.write_bytes(
        gzip.compress(b"".join([*(field(_TEXT, t) for t in texts), *fields]), 6, mtime=0)
    )


def is_ours(path: Path) -> bool:
    with gzip.open(path) as file:
        return file.read(len(_OPENING)) == _OPENING
