"""What the benchmarks share."""

import statistics
import tempfile
import time
from contextlib import contextmanager, suppress

import psutil

from client import Kernel

GIB = 1 << 30


@contextmanager
def running(spec=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        kernel = Kernel(folder, spec=spec, **options)
        try:
            yield kernel
        finally:
            kernel.stop()


def seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def spread(times):
    """The median, then the quartiles of many runs or the range of a few."""
    low, *_, high = statistics.quantiles(times) if len(times) > 20 else (min(times), max(times))
    middle = statistics.median(times)
    scale, unit = (1000, "ms") if middle < 0.1 else (1, "s")
    return f"{middle * scale:.3g} {unit} ({low * scale:.3g} to {high * scale:.3g})"


def ratio(times, others):
    return statistics.median(times) / statistics.median(others)


def memory(kernel):
    """Of all its processes, with each shared page counted once."""
    total = 0
    for process in (psutil.Process(kernel.pid), *kernel.descendants()):
        with suppress(psutil.NoSuchProcess):  # the host before last
            total += process.memory_full_info().pss
    return total
