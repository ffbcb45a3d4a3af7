"""One of the run's SQL views, as CSV."""

from pathlib import Path

from rungauge.errors import RungaugeError
from rungauge.progress import Progress
from rungauge.reporting import output
from rungauge.run import tables
from rungauge.run.database import VIEWS, Database
from rungauge.run.reader import Run

_ORDERS = ("rank", "pid", "start_ns", "time_ns", "step", "id")


def _cell(name: str, kind: str) -> str:
    """A spreadsheet would run a text that begins like a formula, unless a quote goes before it."""
    if not kind.startswith("VARCHAR"):
        return f'"{name}"'
    text = f"array_to_string({name}, ';')" if kind.endswith("[]") else f'"{name}"'
    return rf"""regexp_replace({text}, '^(\s*[-=+@]|[\t\r])', '''\1') AS "{name}" """


def write(run: Run, path: Path, progress: Progress, table: str | None = None) -> None:
    import duckdb

    table = table or ("events" if run.query("SELECT 1 FROM events LIMIT 1") else "functions")
    if table not in VIEWS:
        raise RungaugeError(f"{table!r} is not a table. Choose one of {', '.join(VIEWS)}.")
    columns = {name: kind for name, kind, *_ in run.rows(f"DESCRIBE {table}")[1]}
    cells = ", ".join(_cell(name, kind) for name, kind in columns.items())
    order = ", ".join(name for name in _ORDERS if name in columns) or "ALL"
    target = tables.literal(str(path.absolute()))
    try:
        run.database.connection.execute(
            f"COPY (SELECT {cells} FROM {table} ORDER BY {order}) TO {target} (FORMAT csv)"
        )
    except duckdb.IOException as error:
        raise OSError(0, str(error).rpartition(": ")[2]) from None


def is_ours(path: Path) -> bool:
    connection = Database([], imported=False).connection
    headers = (
        ",".join(row[0] for row in connection.execute(f"DESCRIBE {v}").fetchall()) for v in VIEWS
    )
    return output.head(path).partition(b"\n")[0].decode() in headers
