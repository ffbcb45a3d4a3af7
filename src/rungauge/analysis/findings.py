"""What an analysis tells the user to do."""

from msgspec import Struct


class Finding(Struct, kw_only=True):
    id: str
    rank: int | None = None
    message: str
    advice: str
    saving_s: float | None = None
