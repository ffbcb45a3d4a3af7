"""One function for each command. Each imports what it needs, so that the rest start quickly."""

from rungauge.api.bench import bench, bench_plan
from rungauge.api.predict import predict
from rungauge.api.runs import (
    compare,
    doctor,
    export,
    import_run,
    load,
    profile,
    query,
    queryable,
    report,
    summary,
)

__all__ = [
    "bench",
    "bench_plan",
    "compare",
    "doctor",
    "export",
    "import_run",
    "load",
    "predict",
    "profile",
    "query",
    "queryable",
    "report",
    "summary",
]
