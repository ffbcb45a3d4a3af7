import contextlib
import threading
import time


class Store:
    def load(self):
        time.sleep(0.01)

    def save(self):
        raise OSError


def countdown(n):
    return countdown(n - 1) if n else time.sleep(0.1)


def batches():
    yield from range(5)


def ignored():
    pass


thread = threading.Thread(target=lambda: [Store().load() for _ in range(4)])
thread.start()
for _ in range(7):
    Store().load()
    ignored()
    with contextlib.suppress(OSError):
        Store().save()
thread.join()
countdown(9)
for _ in range(3):
    list(batches())
