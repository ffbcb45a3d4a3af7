"""Call-heavy Python."""

import time


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


began = time.perf_counter()
for _ in range(200):
    fibonacci(25)
print("loop", time.perf_counter() - began)
