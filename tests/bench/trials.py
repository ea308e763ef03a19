"""What one empty trial costs with TensorFlow imported and 2 GiB resident, beside its peers."""

import tempfile

import offline
from client import Kernel

SET_UP = """
import subprocess, sys, time
import afresh, joblib, numpy as np, tensorflow as tf
X = np.random.default_rng(0).random(1 << 29, dtype="float32")
np.save("X.npy", X)
def trial(n):
    return tf.__version__, float(X[n])
def given(n, data):
    return tf.__version__, float(data[n])
def per_trial(count, run):
    started = time.perf_counter()
    results = run(range(count))
    seconds = time.perf_counter() - started
    assert results is None or results == [trial(n) for n in range(count)]
    return seconds / count
def fresh_processes(numbers):
    for n in numbers:
        code = f"import numpy as np, tensorflow as tf; np.load('X.npy')[{n}]"
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
def on_joblib(numbers):
    return joblib.Parallel(2)(joblib.delayed(given)(n, X) for n in numbers)
"""
RAY = """
import ray
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=3 << 30)
stored = ray.put(X)
task = ray.remote(max_calls=1)(given)
"""
# Each time includes the call's own start-up, shared among its trials.
WAYS = [
    ("a fresh process that imports and loads", "", "3, fresh_processes"),
    ("afresh.refit, 20 trials", "", "20, lambda ns: afresh.refit(trial, ns).values"),
    ("afresh.isolated, 10 calls", "", "10, lambda ns: [*map(afresh.isolated(trial), ns)]"),
    ("joblib, 20 trials on 2 reused workers (not isolated)", "", "20, on_joblib"),
    (
        "Ray, 3 trials, a fresh worker each",
        RAY,
        "3, lambda ns: [ray.get(task.remote(n, stored)) for n in ns]",
    ),
]


def main():
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        kernel = Kernel(
            folder,
            env={"RAY_TMPDIR": folder, "JOBLIB_TEMP_FOLDER": folder},
            prefix=offline.PREFIX,
            transport="ipc",
            ip=f"{folder}/kernel",
        )
        try:
            kernel.run(SET_UP)
            baseline = None
            for title, preparation, arguments in WAYS:
                kernel.run(preparation)
                seconds = kernel.value(f"per_trial({arguments})")
                baseline = baseline or seconds
                print(f"{title}: {seconds:.3f} s a trial, {baseline / seconds:.1f}x")
        finally:
            kernel.stop()


if __name__ == "__main__":
    main()
