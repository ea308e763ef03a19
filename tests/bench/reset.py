"""A reset beside restarting ipykernel and running the set-up again: TensorFlow and 4 GiB."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from client import ipykernel_spec
from floor import floor_of_a_reset
from measure import GIB, memory, ratio, running, seconds, spread

IMPORTS = "import numpy as np, tensorflow as tf, keras"
DATA = f"X = np.random.default_rng(0).random({GIB}, dtype='float32')"
WORK = "loss = float(tf.reduce_mean(X[:1000]))"  # TensorFlow's threads make the context unclean
LATE = IMPORTS, "tf.constant(1) + 1", DATA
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


def copy_through_linux(source):
    """The floor: no process can read another's private memory but by a system call."""

    def copy(target, part):
        ours, theirs = ((ctypes.c_size_t * 2)(a.ctypes.data, a.nbytes) for a in (target, part))
        one, flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
        copied = ctypes.CDLL(None).process_vm_readv(os.getpid(), ours, one, theirs, one, flags)
        assert copied == part.nbytes

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(copy, np.split(np.empty_like(source), 64), np.split(source, 64)))


def measure_first_copy():
    """Beside memcpy: into new memory, as a reset must copy, and into memory that is mapped."""
    first, beyond_next, into_new, into_mapped, floor = [], [], [], [], []
    source = np.ones(4 * GIB, "uint8")
    for _ in range(5):
        with running() as kernel:
            for cell in (*LATE, WORK):
                kernel.run(cell)
            source.copy()  # a virtual machine is slow to give pages that it has not used lately
            into_new.append(seconds(source.copy))
            floor.append(seconds(copy_through_linux, source))
            first.append(seconds(reset, kernel))
            assert kernel.status()["last_reset"]["copied"] >= source.nbytes
            kernel.run(WORK)
            beyond_next.append(first[-1] - seconds(reset, kernel))
        target = source.copy()
        into_mapped.append(seconds(np.copyto, target, source))
        del target
    print(f"The first reset with data loaded after TensorFlow starts: {spread(first)}")
    print(f"  what it takes beyond the next, which copies nothing: {spread(beyond_next)}")
    for title, times in ("new", into_new), ("mapped", into_mapped):
        speeds = f"{ratio(times, first):.2f}x and {ratio(times, beyond_next):.2f}x"
        print(f"  {speeds} the speed of memcpy to {title} memory, {spread(times)}")
    print(f"  the floor, by process_vm_readv: {spread(floor)}, {ratio(into_new, floor):.2f}x")


def measure_resets(set_up):
    """Returns each reset's time and bytes copied, the memory of all processes, and the floor."""
    with running() as kernel:
        for cell in set_up:
            kernel.run(cell)
        times, copied = [], []
        for _ in range(10):
            kernel.run(WORK)
            assert not kernel.status()["clean"]
            times.append(seconds(reset, kernel))
            copied.append(kernel.status()["last_reset"]["copied"])
        # The next cell also waits for the snapshot that follows the reset's own cell.
        return times, copied, memory(kernel), floor_of_a_reset(kernel, forks=3)


def main():
    restarts = measure_restarts()
    print(f"Restart ipykernel and run the set-up again: {spread(restarts)}")
    for title, set_up in (
        ("Data loaded before TensorFlow starts", (IMPORTS, DATA)),
        ("Data loaded after TensorFlow starts", LATE),
    ):
        times, copied, held, (floor, parts) = measure_resets(set_up)
        print(f"{title}:")
        print(f"  reset to next result: {spread(times)}, {ratio(restarts, times):.0f}x faster")
        print(f"  the floor: {floor:.3f} s, {ratio(restarts, [floor]):.0f}x faster ({parts})")
        print(f"  copied by the first: {copied[0] / GIB:.3f} GiB")
        print(f"  most copied by a later one: {max(copied[1:]) / 1024:.0f} KiB")
        print(f"  all processes after 10 resets: {held / (4 * GIB):.2f}x the data", flush=True)
    measure_first_copy()


if __name__ == "__main__":
    main()
