"""Starts the probe, then hands over to the site's own sitecustomize.

Every Python that the job starts reads this file, so it must parse on old ones too.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if _entry != _here]

_supported = sys.hexversion >= 0x030A0000 and sys.implementation.name == "cpython"
if _supported and "RUNGAUGE_PROBE" in os.environ and "_rungauge_probe" not in sys.modules:
    _package = sys.modules["_rungauge_probe"] = type(sys)("_rungauge_probe")
    _package.__path__ = [os.path.dirname(_here)]
    try:  # noqa: SIM105
        __import__("_rungauge_probe.startup").startup.start()
    except (ImportError, OSError):
        pass  # No ctypes, or no C library that fits: the recorder sees that the probe is missing.

# If the site has none, `site` expects the ImportError that this raises.
_self = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
