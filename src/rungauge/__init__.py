"""How fast a training job runs, and why it is not faster."""

from rungauge.api import (
    bench,
    bench_plan,
    compare,
    doctor,
    export,
    import_run,
    load,
    predict,
    profile,
    query,
    report,
    summary,
)
from rungauge.errors import RungaugeError
from rungauge.version import VERSION as __version__

__all__ = [
    "RungaugeError",
    "__version__",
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
    "report",
    "summary",
]
