"""Gives frames and stacks their ids, and collects those that the run does not have yet."""

import os

from rungauge.probe.library import PATH
from rungauge.run.tables import NULL, text_id

_MOST_STACKS = 200_000
_PROBE = os.path.dirname(PATH) + os.sep


class Catalogue:
    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.rows: list[tuple[int, ...]] = []
        self._texts: dict[str, int] = {}
        self._frames: dict[int, tuple[int, int, int, int]] = {}
        self._stacks: set[int] = set()
        self._ours: set[int] = set()  # The probe's hooks count for the code that they are in.

    def text(self, text: str) -> int:
        if (key := self._texts.get(text)) is None:
            key = self._texts[text] = text_id(text)
            self.names[key] = text
        return key

    def frame(self, name: str, file: str, line: int | None, library: str | None = None) -> int:
        """Only native frames have a library."""
        native = NULL if library is None else self.text(library)
        frame = (self.text(name), self.text(file), NULL if line is None else line, native)
        self._frames[key := hash(frame)] = frame
        if file.startswith(_PROBE) and library is None:
            self._ours.add(key)
        return key

    def stack(self, frames: tuple[int, ...]) -> int:
        """`frames` starts with the innermost."""
        key = hash(frames) & (1 << 62) - 1
        if key not in self._stacks:
            if len(self._stacks) > _MOST_STACKS:
                self._stacks.clear()  # They are then stored twice, which readers allow.
            self._stacks.add(key)
            shown = [frame for frame in frames if frame not in self._ours] or frames
            self.rows += [(key, depth, *self._frames[frame]) for depth, frame in enumerate(shown)]
        return key
