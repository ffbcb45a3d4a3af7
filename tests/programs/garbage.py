"""Holds 200 MB, and collects three times with a planted pause in each."""

import gc
import time


class Slow:
    def __del__(self):
        time.sleep(0.1)


gc.disable()
gc.collect()
for _ in range(3):
    cycle = Slow()
    cycle.itself = cycle
    del cycle
    gc.collect()
held = b"x" * 200_000_000
while time.process_time() < 1:
    pass
time.sleep(0.7)
