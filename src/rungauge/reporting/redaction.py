"""A view of a run without the names of its hosts, its users or its folders."""

import re
from pathlib import Path
from typing import Any

import msgspec

from rungauge.launch import secrets
from rungauge.run import tables
from rungauge.run.reader import Run, T

# What follows these is the same on every machine, and tells a library from the user's code.
_INSTALLED = re.compile(r"^.*(?=/(?:site|dist)-packages/)|^.*(?=/lib(?:64)?/python3[^/]*/)", re.S)
_HOME = re.compile(
    r"(?i)[/\\](?:homes?\d*|users?|u\d?|scratch|torchinductor)[/\\_](?:\w[/\\])?([\w.-]+)"
)
_WHOLE_PATH = re.compile(r"((?:read|write|open|sync|close) )?((?:/|~|\.\.?/|[A-Za-z]:\\).*)", re.S)
_PATH_WITHIN = re.compile(
    r"""(?<![\w>)\]/*])(?:[a-z0-9]+:/|~[\w.-]*|\.\.?|[A-Za-z]:)?[/\\](?:[^\s/\\"'<>(),;]+[/\\])+"""
    r"|(?<![\w/.-])(?!torch/)(?:[\w.-]+/)+(?=[\w.-]+\.[A-Za-z]\w{0,10}\b)"
)
_ADDRESS = re.compile(
    r"[\w.+-]+@[\w.-]+\.\w+|(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])"
    r"|(?i:(?<![\w:])[23f][0-9a-f]{3}(?::[0-9a-f]{0,4}){2,7}(?![\w:]))"
)


def without_folders(text: str) -> str:
    if (installed := _INSTALLED.search(text)) and not text.startswith(
        ("read ", "write ", "open ", "close ")
    ):
        return text[installed.end() :]
    if whole := _WHOLE_PATH.fullmatch(text):
        return (whole[1] or "") + re.split(r"[/\\]", whole[2].rstrip("/\\"))[-1]
    return _PATH_WITHIN.sub("", text)


class Redacted(Run):
    """Every analysis reads its texts from here, so none can show what is removed."""

    def __init__(self, run: Run, name: str) -> None:
        super().__init__(run.path, run.inspect)
        original = run.manifest
        texts = dict(run.rows("SELECT id, text FROM _name")[1])
        hosts = {node: f"node{number}" for number, node in enumerate(run.database.nodes) if node}
        self._aliases = {
            alias: new for node, new in hosts.items() for alias in (node, node.partition(".")[0])
        }
        homes = _HOME.findall(
            "\n".join([*texts.values(), *original.command, str(run.path.resolve())])
        )
        self._aliases |= dict.fromkeys(filter(None, [*homes, original.user]), "user")
        listed = "|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True)))
        self._names = re.compile(rf"(?<![^\W_])(?:{listed or '$^'})(?![^\W_])")
        for recorder in self.recorders:
            recorder.node, recorder.environment = hosts.get(recorder.node, ""), {}
            status = recorder.status
            status.warnings = [self._message(warning) for warning in status.warnings]
            status.coverage = {
                name: self._message(state) for name, state in status.coverage.items()
            }
            for process in recorder.processes.values():
                process.name = self.text(process.name)
                process.threads = {tid: self.text(name) for tid, name in process.threads.items()}
                process.gaps = {name: self._message(gap) for name, gap in process.gaps.items()}
        changed = {key: new for key, text in texts.items() if (new := self.text(text)) != text}
        self.database.connection.execute(
            f"UPDATE _name SET text = n.text FROM ({tables.select_names(changed)}) n WHERE "
            "_name.id = n.id"
        )
        # Arguments and the names of imported files can hold anything, so they all go.
        command = self.text(secrets.program_name(original.command)).split()
        self.manifest = msgspec.structs.replace(original, command=command, files=[], user="")
        self.path = Path(name)

    def text(self, text: str) -> str:
        plain = _ADDRESS.sub("[address]", without_folders(text))
        return self._names.sub(lambda found: self._aliases.get(found[0], ""), plain)

    def _decode(self, content: bytes, shape: type[T]) -> T:
        return msgspec.convert(self._within(msgspec.json.decode(content)), shape, str_keys=True)

    def _within(self, value: Any, key: str = "") -> Any:
        """A document keeps command lines under `command`, and others' words under `message`."""
        match value:
            case list() if key == "command":
                return self.text(secrets.program_name(value)).split()
            case list():
                return [self._within(item) for item in value]
            case dict():
                return {self.text(name): self._within(item, name) for name, item in value.items()}
            case str():
                return "[redacted]" if key == "message" else self.text(value)
        return value

    def _message(self, text: str) -> str:
        return self.text(re.sub(r"^.*?(?= (is cut off|holds no whole event))", "A file", text))
