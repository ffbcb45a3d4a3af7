"""How a worker answers: marked lines of JSON, among whatever else it prints."""

import json
import os
from typing import Any

MARK = "\x1erungauge "

Fields = dict[str, Any]


class Invalid(Exception):
    """The work ran, but what it measured does not count."""


def say(kind: str, **fields: object) -> None:
    line = f"\n{MARK}{json.dumps({'kind': kind, **fields})}\n".encode()
    while line:
        line = line[os.write(1, line) :]
