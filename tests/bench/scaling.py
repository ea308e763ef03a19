"""Resets with ten times the bytes, variables and small objects. Linear is 10x."""

import threading
from contextlib import contextmanager

from measure import memory, ratio, running, seconds, spread

CASES = {
    "bytes": (200 << 20, "X = np.ones({}, 'uint8')"),
    "variables": (5_000, "globals().update({{f'v{{n}}': [n] for n in range({})}})"),
    "small objects": (100_000, "rows = [{{'id': n, 'name': str(n)}} for n in range({})]"),
    "small arrays": (5_000, "arrays = [np.full(64, n) for n in range({})]"),
}


@contextmanager
def peak_memory(kernel):
    readings, done = [memory(kernel)], threading.Event()

    def watch():
        while not done.wait(0.02):
            readings.append(memory(kernel))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()


def prepare(kernel, cell):
    kernel.run("import numpy as np")
    kernel.make_unclean()
    kernel.run(cell)


def measure(cell):
    """The reset that carries it all, the next one, and the peak memory in the first."""
    first, second = [], []
    for _ in range(3):
        with running() as kernel:
            prepare(kernel, cell)
            first.append(seconds(kernel.run, "%reset_gpu"))
            kernel.make_unclean()
            second.append(seconds(kernel.run, "%reset_gpu"))
    with running() as kernel:  # apart, since watching takes time
        prepare(kernel, cell)
        with peak_memory(kernel) as readings:
            kernel.run("%reset_gpu")
    return first, second, max(readings)


def main():
    for name, (count, cell) in CASES.items():
        small, large = measure(cell.format(count)), measure(cell.format(10 * count))
        print(f"{count:,} {name}, then ten times as many:")
        for title, few, many in zip(("first reset", "next reset"), small, large, strict=False):
            print(f"  {title}: {spread(few)} to {spread(many)}, {ratio(many, few):.1f}x")
        growth = large[2] / small[2]
        print(f"  peak: {small[2] >> 20} MiB to {large[2] >> 20} MiB, {growth:.1f}x", flush=True)


if __name__ == "__main__":
    main()
