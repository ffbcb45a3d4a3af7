"""Gives imported processes their ranks: as stated, as their files are named, or in order."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from rungauge.errors import RungaugeError

_IN_NAME = re.compile(r"(?<![a-z])(?:rank|worker)[-_ =]?(\d{1,7})(?!\d)", re.I)


class Claim(NamedTuple):
    """A rank, or a text for an unknown one, that a file holds between two times."""

    path: Path
    rank: int | str
    start_ns: int
    end_ns: int

    def overlaps(self, other: "Claim") -> bool:
        return self.start_ns <= other.end_ns and other.start_ns <= self.end_ns


def _by_name(claims: list[Claim]) -> list[int | None]:
    alone = {p for p, own in itertools.groupby(c.path for c in claims) if len(list(own)) == 1}
    names = (_IN_NAME.findall(f"{c.path.parent.name}/{c.path.name}") for c in claims)
    return [
        int(n[-1]) if n and c.path in alone else None for c, n in zip(claims, names, strict=True)
    ]


def _clash(claims: list[Claim], ranks: list[int | None]) -> tuple[Claim, Claim, int] | None:
    """A profiler with a schedule writes several files a rank, but never for the same moment."""
    known = sorted(
        (r, c.start_ns, i)
        for i, (c, r) in enumerate(zip(claims, ranks, strict=True))
        if r is not None
    )
    for (rank, _, first), (other, _, second) in itertools.pairwise(known):
        if rank == other and claims[first].overlaps(claims[second]):
            return claims[first], claims[second], rank
    return None


def assign(claims: list[Claim]) -> tuple[list[int], str | None]:
    """A rank for each claim, and what the user should know of how they were chosen."""
    named, note = _by_name(claims), None
    ranks = [c.rank if isinstance(c.rank, int) else n for c, n in zip(claims, named, strict=True)]
    if clash := _clash(claims, ranks):
        if None in named or _clash(claims, named):
            raise RungaugeError(
                f"{clash[0].path} and {clash[1].path} both hold rank {clash[2]} at the same time. "
                "Import one of them, or put rank0, rank1… in the files' names."
            )
        ranks, note = named, "Several files state the same rank, so ranks follow the files' names."
    taken = set(ranks)
    free = (rank for rank in itertools.count() if rank not in taken)
    found: list[int] = []
    latest: dict[int | str, int] = {}
    for index, (claim, rank) in enumerate(zip(claims, ranks, strict=True)):
        if rank is None:
            earlier = latest.get(claim.rank)
            resumes = earlier is not None and not claims[earlier].overlaps(claim)
            rank = found[earlier] if earlier is not None and resumes else next(free)
            latest[claim.rank] = index
        found.append(rank)
    if None in ranks and len(set(found)) > 1:
        note = "Ranks that the files do not state are numbered by file, and then by device."
    return found, note
