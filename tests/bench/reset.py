"""A reset beside restarting ipykernel and running the set-up again: TensorFlow and 4 GiB."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from client import Kernel, ipykernel_spec

GIB = 1 << 30
IMPORTS = "import numpy as np, tensorflow as tf, keras"
DATA = f"X = np.random.default_rng(0).random({GIB}, dtype='float32')"
WORK = "loss = float(tf.reduce_mean(X[:1000]))"  # TensorFlow's threads make the context unclean
NEXT = "float(X[-1])"


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def spread(times):
    return f"{statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})"


def restart(kernel):
    kernel.manager.restart_kernel()
    kernel.client.wait_for_ready(120)
    for cell in (IMPORTS, DATA, NEXT):
        kernel.run(cell)


def measure_restarts(folder):
    kernel = Kernel(folder, spec=ipykernel_spec())
    try:
        restart(kernel)  # warms the page cache, and gives the first timed restart something to end
        return [seconds(lambda: restart(kernel)) for _ in range(3)]
    finally:
        kernel.stop()


def measure_resets(folder, set_up):
    """Returns each reset's time and bytes copied, and the memory of all processes afterwards."""
    kernel = Kernel(folder)
    try:
        for cell in set_up:
            kernel.run(cell)
        times, copied = [], []
        for _ in range(10):
            kernel.run(WORK)
            assert not kernel.status()["clean"]
            times.append(seconds(lambda: (kernel.run("%reset_gpu"), kernel.run(NEXT))))
            copied.append(kernel.status()["last_reset"]["copied"])
        memory = 0
        for process in (psutil.Process(kernel.pid), *kernel.descendants()):
            try:
                memory += process.memory_full_info().pss
            except psutil.NoSuchProcess:  # the host before last
                continue
        return times, copied, memory
    finally:
        kernel.stop()


def main():
    with tempfile.TemporaryDirectory() as folder:
        restarts = measure_restarts(folder)
        print(f"restart ipykernel and run the set-up again: {spread(restarts)}")
        for title, set_up in (
            ("data loaded before TensorFlow starts", (IMPORTS, DATA)),
            ("data loaded after TensorFlow starts", (IMPORTS, "tf.constant(1) + 1", DATA)),
        ):
            times, copied, memory = measure_resets(folder, set_up)
            ratio = statistics.median(restarts) / statistics.median(times)
            print(f"{title}:")
            print(f"  reset to next result: {spread(times)}, {ratio:.0f}x faster")
            print(f"  first reset: {times[0]:.3f} s, {copied[0] / GIB:.3f} GiB copied")
            print(f"  most copied by a later one: {max(copied[1:]) / GIB:.5f} GiB")
            print(f"  all processes after 10 resets: {memory / (4 * GIB):.2f}x the data")


if __name__ == "__main__":
    main()
