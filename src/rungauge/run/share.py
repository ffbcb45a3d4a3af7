"""One recorder's share of a run: sealed Parquet parts, and the fresh rows that follow them."""

import zlib
from collections import defaultdict
from pathlib import Path

import msgspec

from rungauge.run import journal, tables
from rungauge.run.folder import RECORDER, damaged
from rungauge.run.records import Entry, Recorder
from rungauge.run.tables import Columns


class Share:
    def __init__(self, folder: Path, recorder: Recorder) -> None:
        self.folder = folder
        self.recorder = recorder
        self.fresh: dict[str, list[Columns]] = defaultdict(list)
        self.names: dict[int, str] = {}
        self.unfinished: Columns = {}

    @property
    def journal_path(self) -> Path:
        return self.folder / f"journal-{self.recorder.journal}"

    def absorb(self, entry: Entry) -> None:
        for table, packed in entry.tables.items():
            self.fresh[table].append(tables.unpack(packed))
        self.unfinished = tables.unpack(entry.unfinished)
        self.names |= entry.names
        self.recorder.status = entry.status
        self.recorder.processes |= {process.key: process for process in entry.processes}
        self.recorder.groups |= entry.groups


def read_share(folder: Path) -> Share:
    """A consistent view, although the recorder may seal its journal at any moment."""
    document = b""
    while True:
        file = folder / RECORDER
        try:
            previous, document = document, file.read_bytes()
            share = Share(folder, msgspec.json.decode(document, type=Recorder))
            for part in share.recorder.parts:
                file = folder / part.file
                if zlib.crc32(file.read_bytes()) != part.crc32:
                    raise ValueError("it is not what was written")
            if not share.recorder.status.finished:
                file = share.journal_path
                for entry in journal.entries(file.read_bytes()):
                    share.absorb(entry)
        except FileNotFoundError:
            if file.name == RECORDER or document == previous:
                raise damaged(file, "it is missing") from None
        except OSError as error:
            raise damaged(file, error.strerror) from None
        except ValueError as error:
            raise damaged(file, error) from None
        else:
            return share
