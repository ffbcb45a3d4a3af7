"""How fast a training job runs, and why it is not faster."""

from rungauge.api import doctor, load, profile, query, summary
from rungauge.errors import RungaugeError
from rungauge.version import VERSION as __version__

__all__ = ["RungaugeError", "__version__", "doctor", "load", "profile", "query", "summary"]
