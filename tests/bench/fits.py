"""Fifty Keras fits with %reset_gpu between them, beside ipykernel with clear_session().

The floor is a fit in a bare fork of a process that has imported all that a fit needs, and so has
to start TensorFlow as a new context does. The three take turns.
"""

import ast
import statistics
import subprocess
import sys

from client import ipykernel_spec
from measure import ratio, running

TURNS = 50
SET_UP = """
import time, keras, numpy as np, psutil
X = np.random.default_rng(0).random((256, 16, 16, 1), dtype="float32")
def fit():
    global model
    started = time.perf_counter()
    layers = [keras.layers.Conv2D(8, 3, padding="same"), keras.layers.Conv2D(1, 1)]
    model = keras.Sequential([keras.Input(X.shape[1:]), *layers])
    model.compile("adam", "mse")
    model.fit(X, X, verbose=0)
    return time.perf_counter() - started, psutil.Process().memory_info().rss / 2**20
"""
FORKS = """
import ast, contextlib, importlib, os, sys
for line in sys.stdin:
    for name in ast.literal_eval(line):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    if not os.fork():
        before = set(sys.modules)
        print((fit(), [name for name in sys.modules if name not in before]), flush=True)
        os._exit(0)
    os.wait()
"""


def in_a_kernel(spec, between):
    with running(spec) as kernel:
        kernel.run(SET_UP)
        while True:
            kernel.run(f"measured = fit()\n{between}")
            yield kernel.value("measured")  # which waits for the snapshot after that cell


def in_bare_forks():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SET_UP + FORKS], text=True, **pipes) as parent:
        imported = []
        while True:
            print(imported, file=parent.stdin, flush=True)
            measured, imported = ast.literal_eval(parent.stdout.readline())
            yield measured


def report(name, times, memory):
    print(f"{name}, medians of fits 2-11 and 41-50:")  # the first also imports parts of TensorFlow
    for what, series, unit in (("time per fit", times, "s"), ("resident memory", memory, "MiB")):
        early, late = statistics.median(series[1:11]), statistics.median(series[-10:])
        noise = statistics.stdev(series[1:11]) / early
        print(
            f"  {what}: {early:.3g} {unit} to {late:.3g} {unit}, {late / early - 1:+.1%} "
            f"(standard deviation of the early ten: {noise:.1%})"
        )
    return times[1:]


def main():
    ways = {
        "afresh with %reset_gpu": in_a_kernel(None, "%reset_gpu --quiet"),
        "ipykernel with clear_session()": in_a_kernel(
            ipykernel_spec(), "keras.backend.clear_session()"
        ),
        "a bare fork": in_bare_forks(),
    }
    turns = [[next(way) for way in ways.values()] for _ in range(TURNS)]
    for way in ways.values():
        way.close()
    ours, theirs, floor = (
        report(name, *zip(*series, strict=True))
        for name, series in zip(ways, zip(*turns, strict=True), strict=True)
    )
    print(f"A fit after a reset takes {ratio(ours, theirs):.2f}x as long as on ipykernel")
    print(f"The floor is {ratio(floor, theirs):.2f}x")


if __name__ == "__main__":
    main()
