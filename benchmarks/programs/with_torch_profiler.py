"""with_torch_profiler.py (table | discard) SCRIPT …"""

import os
import runpy
import sys
import time

import torch

_, mode, *sys.argv = sys.argv
profiler = torch.profiler.profile()
profiler.start()
runpy.run_path(sys.argv[0], run_name="__main__")
if mode == "table":
    began = time.perf_counter()
    profiler.stop()
    profiler.key_averages().table()
    print("table", time.perf_counter() - began)
sys.stdout.flush()
os._exit(0)
