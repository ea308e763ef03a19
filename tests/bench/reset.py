"""A reset beside restarting ipykernel and running the set-up again: TensorFlow and 4 GiB."""

import numpy as np

from client import ipykernel_spec
from measure import GIB, memory, ratio, running, seconds, spread

IMPORTS = "import numpy as np, tensorflow as tf, keras"
DATA = f"X = np.random.default_rng(0).random({GIB}, dtype='float32')"
WORK = "loss = float(tf.reduce_mean(X[:1000]))"  # TensorFlow's threads make the context unclean
NEXT = "float(X[-1])"


def restart(kernel):
    kernel.manager.restart_kernel()
    kernel.client.wait_for_ready(120)
    for cell in (IMPORTS, DATA, NEXT):
        kernel.run(cell)


def reset(kernel):
    kernel.run("%reset_gpu")
    kernel.run(NEXT)


def measure_restarts():
    with running(ipykernel_spec()) as kernel:
        restart(kernel)  # warms the page cache, and gives the first timed restart something to end
        return [seconds(restart, kernel) for _ in range(3)]


def measure_memcpy():
    """Of 4 GiB: into new memory, as a reset must, and into memory that is already mapped."""
    source = np.ones(4 * GIB, "uint8")
    new = [seconds(source.copy) for _ in range(3)]
    target = source.copy()
    return new, [seconds(np.copyto, target, source) for _ in range(3)]


def measure_resets(set_up):
    """Returns each reset's time and bytes copied, and the memory of all processes afterwards."""
    with running() as kernel:
        for cell in set_up:
            kernel.run(cell)
        times, copied = [], []
        for _ in range(10):
            kernel.run(WORK)
            assert not kernel.status()["clean"]
            times.append(seconds(reset, kernel))
            copied.append(kernel.status()["last_reset"]["copied"])
        return times, copied, memory(kernel)


def main():
    restarts = measure_restarts()
    print(f"Restart ipykernel and run the set-up again: {spread(restarts)}")
    into_new, into_mapped = measure_memcpy()
    print(f"memcpy of 4 GiB: {spread(into_new)} into new memory, {spread(into_mapped)} into mapped")
    for title, set_up in (
        ("Data loaded before TensorFlow starts", (IMPORTS, DATA)),
        ("Data loaded after TensorFlow starts", (IMPORTS, "tf.constant(1) + 1", DATA)),
    ):
        times, copied, held = measure_resets(set_up)
        print(f"{title}:")
        print(f"  reset to next result: {spread(times)}, {ratio(restarts, times):.0f}x faster")
        print(f"  first reset: {times[0]:.3f} s, {copied[0] / GIB:.3f} GiB copied")
        if copied[0] > GIB:
            speeds = ratio(into_new, times[:1]), ratio(into_mapped, times[:1])
            print("    {:.2f}x memcpy's speed into new memory, {:.2f}x into mapped".format(*speeds))
        print(f"  most copied by a later one: {max(copied[1:]) / 1024:.0f} KiB")
        print(f"  all processes after 10 resets: {held / (4 * GIB):.2f}x the data", flush=True)


if __name__ == "__main__":
    main()
