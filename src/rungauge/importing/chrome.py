"""Chrome's trace event format, and PyTorch's profiler's (Kineto's) use of it."""

import gzip
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from rungauge.importing import json_stream
from rungauge.importing.chrome_events import Event, integers
from rungauge.importing.chrome_reader import Reader
from rungauge.importing.trace import Advance, Trace, Unreadable
from rungauge.run.tables import NULL


def _take_metadata(trace: Trace, metadata: dict[str, Any]) -> None:
    """Only these keys are read. Some sites store the job's environment under others."""
    match metadata:
        case {"baseTimeNanoseconds": int(base)} if 0 <= base < 1 << 62:
            trace.base_ns = base
    match metadata:
        case {"host_name": str(host)}:
            trace.node = host
    match metadata:
        case {"deviceProperties": [{"name": str(name)}, *_]}:
            trace.machine["accelerator"] = name
    job = metadata.get("distributedInfo")
    match job:
        case {"rank": int(rank)} if 0 <= rank < 1 << 31:
            trace.ranks = {p: rank if isinstance(r, str) else r for p, r in trace.ranks.items()}
    match job:
        case {"world_size": int(size)} if 0 < size < 1 << 31:
            trace.world_size = size
    for group in job.get("pg_config") or () if isinstance(job, dict) else ():
        match group:
            case {"pg_name": str(name), "pg_size": int(size)} if size == trace.world_size:
                trace.groups[trace.text(name)] = [(0, size, 1)]
            case {"pg_name": str(name), "ranks": list(ranks)}:
                members = integers(ranks or [NULL]).tolist()
                trace.groups[trace.text(name)] = [(r, r + 1, 1) for r in members if r != NULL]


def read(paths: list[Path], trace: Trace, advance: Advance) -> str:
    [path] = paths
    reader = Reader(trace)
    with path.open("rb") as raw:
        size = path.stat().st_size
        file: BufferedIOBase = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        events = json_stream.Events(file, Event)
        try:
            for piece, text in events:
                if piece:
                    reader.take(piece, text)
                advance(raw.tell() / size)
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Unreadable(path, f"its gzip stream is damaged ({error})") from None
        except (ValueError, RecursionError, OverflowError) as error:
            raise Unreadable(path, error) from None
    by_pytorch = reader.finish(path)
    _take_metadata(trace, events.metadata)
    trace.cut = events.cut
    return "kineto" if by_pytorch else "chrome"
