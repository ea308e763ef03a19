"""Fifty Keras fits with %reset_gpu between them, beside ipykernel with clear_session()."""

import statistics

from client import ipykernel_spec
from measure import ratio, running

SET_UP = """
import time, keras, numpy as np, psutil
X = np.random.default_rng(0).random((256, 16, 16, 1), dtype="float32")
def fit():
    layers = [keras.layers.Conv2D(8, 3, padding="same"), keras.layers.Conv2D(1, 1)]
    model = keras.Sequential([keras.Input(X.shape[1:]), *layers])
    model.compile("adam", "mse")
    model.fit(X, X, verbose=0)
    return model
"""
LOOP = """
log = []
for _ in range(50):
    started = time.perf_counter()
    model = fit()
    log.append((time.perf_counter() - started, psutil.Process().memory_info().rss / 2**20))
    {between}
"""


def report(name, spec, between):
    with running(spec) as kernel:
        kernel.run(SET_UP)
        kernel.run(LOOP.format(between=between) + "    print(end='.')")
        times, memory = zip(*kernel.value("log"), strict=True)
    print(f"{name}, medians of fits 2-11 and 41-50:")  # the first also imports parts of TensorFlow
    for what, series, unit in (("time per fit", times, "s"), ("resident memory", memory, "MiB")):
        early, late = statistics.median(series[1:11]), statistics.median(series[-10:])
        noise = statistics.stdev(series[1:11]) / early
        print(
            f"  {what}: {early:.3g} {unit} to {late:.3g} {unit}, {late / early - 1:+.1%} "
            f"(standard deviation of the early ten: {noise:.1%})"
        )
    return times[1:]


if __name__ == "__main__":
    ours = report("afresh with %reset_gpu", None, "%reset_gpu --quiet")
    theirs = report(
        "ipykernel with clear_session()", ipykernel_spec(), "keras.backend.clear_session()"
    )
    print(f"A fit after a reset takes {ratio(ours, theirs):.2f}x as long")
