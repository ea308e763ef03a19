"""Resets with many objects, beside pickling those; and the time that finding the changes takes."""

from measure import memory, ratio, running, seconds, spread

CASES = {
    "A million small objects": "data = [{'id': n, 'name': str(n)} for n in range(1_000_000)]",
    "50,000 small arrays": "data = [np.full(64, n) for n in range(50_000)]",
}
ROUND_TRIP = "pickle.loads(pickle.dumps(data, pickle.HIGHEST_PROTOCOL)) and None"
RUNS = 5

TIME_THE_COMPARISON = """
import contextlib, time
from afresh.carry import retry
from afresh.process.link import Helper

def greeted(link, await_greeting=Helper.await_greeting):
    started = time.perf_counter()
    await_greeting(link)
    link.waited = time.perf_counter() - started

def timed(compared=retry.compared):
    @contextlib.contextmanager
    def wrapper(namespace, link, orders):
        started = time.perf_counter()
        with compared(namespace, link, orders) as comparison:
            spent = time.perf_counter() - started
            print(spent - link.waited, link.waited, file=open("seconds", "a"))
            yield comparison
    return wrapper

retry.compared, Helper.await_greeting = timed(), greeted
"""


def timed_reset(kernel):
    kernel.make_unclean()
    return seconds(kernel.run, "%reset_gpu")


def measure(title, cell):
    empty, pickled, first, later = [], [], [], []
    for _ in range(RUNS):
        with running() as kernel:
            kernel.run("import numpy as np, pickle\n%reset_gpu")
            empty.append(timed_reset(kernel))
            kernel.make_unclean()
            kernel.run(cell)
            pickled.append(seconds(kernel.run, ROUND_TRIP))
            first.append(timed_reset(kernel))
            before = memory(kernel)
            later.append(timed_reset(kernel))
            growth = memory(kernel) / before
    print(f"{title}: a pickle round trip takes {spread(pickled)}")
    for name, times in ("first reset", first), ("later reset", later), ("with no data", empty):
        print(f"  {name}: {spread(times)}, {ratio(times, pickled):.2f}x")
    print(f"  memory after the later reset: {growth:.2f}x that before", flush=True)


def measure_comparison():
    with running() as kernel:
        kernel.run(TIME_THE_COMPARISON)
        kernel.run("import pandas, torch, transformers\n%reset_gpu")
        resets = [timed_reset(kernel) for _ in range(3 * RUNS)]
        times = list(map(float, (kernel.folder / "seconds").read_text().split()))[2:]
    print(f"With transformers, pandas and PyTorch, a reset takes {spread(resets)}")
    print(f"  of which waiting for the host's fork: {spread(times[1::2])}")
    print(f"  and finding what has changed: {spread(times[::2])}")


if __name__ == "__main__":
    for title, cell in CASES.items():
        measure(title, cell)
    measure_comparison()
