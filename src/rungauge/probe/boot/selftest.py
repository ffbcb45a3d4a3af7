"""Entry point of the throwaway process: `selftest.py TORCH_PARENT VERDICT_FILE`."""

import os
import sys

if __name__ == "__main__":
    _package = sys.modules["_rungauge_probe"] = type(sys)("_rungauge_probe")
    _package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    del sys.path[0]
    __import__("_rungauge_probe.calibration").calibration.main(*sys.argv[1:])
