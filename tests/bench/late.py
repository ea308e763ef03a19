"""From a reset to the end of the first training step, with libraries that were imported late.

The peer is a bare fork of a process that has imported them, and has taken no step yet.
"""

import contextlib
import subprocess
import sys

import psutil

from floor import floor_of_a_reset
from measure import GIB, ratio, running, seconds, spread
from thinking import await_standby

RUNS = 3
EARLY = "import os\nos.environ['KERAS_BACKEND'] = 'torch'\nimport torch"
WORKLOADS = {
    "Keras on PyTorch": """
import keras, numpy as np
def step():
    model = keras.Sequential([keras.Input((16, 16, 1)), keras.layers.Conv2D(8, 3, padding="same")])
    model.compile("adam", "mse")
    model.train_on_batch(np.ones((32, 16, 16, 1), "float32"), np.ones((32, 16, 16, 8), "float32"))
""",
    "transformers": """
from transformers import GPT2Config, GPT2LMHeadModel
def step():
    model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=128, n_head=2))
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.ones(8, 64, dtype=torch.long)
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
""",
}
FORKS = f"""
import time, torch._dynamo
for _ in range({RUNS}):
    started = time.perf_counter()
    if not os.fork():
        step()
        print(time.perf_counter() - started, flush=True)
        os._exit(0)
    os.wait()
"""
RESET_AND_STEP = "%reset_gpu --quiet\nstep()"


def in_bare_forks(workload):
    script = EARLY + workload + FORKS
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return list(map(float, done.stdout.split()))


@contextlib.contextmanager
def after_a_step(workload):
    with running() as kernel:
        kernel.run(EARLY)
        kernel.make_unclean()
        kernel.run(f"{workload}step()")
        yield kernel


def after_a_pause_and_again(workload):
    """The second finds the libraries in the host."""
    with after_a_step(workload) as kernel:
        own = psutil.Process(await_standby(kernel)).memory_full_info().uss
        print(f"  the standby has {own >> 20} MiB of its own")
        bytearray(b"x") * (2 * GIB)  # a virtual machine is slow to give pages that have lain idle
        first = seconds(kernel.run, RESET_AND_STEP)
        kernel.status()  # which waits for the snapshot after that cell
        return first, seconds(kernel.run, RESET_AND_STEP)


def at_once_and_the_floor(workload):
    with after_a_step(workload) as kernel:
        took = seconds(kernel.run, RESET_AND_STEP)
        kernel.run("%reset_gpu")
        return took, *floor_of_a_reset(kernel)


def main():
    for name in sys.argv[1:] or WORKLOADS:
        workload = WORKLOADS[name]
        print(name)
        bare = in_bare_forks(workload)
        pairs = [after_a_pause_and_again(workload) for _ in range(RUNS)]
        thought, in_host = zip(*pairs, strict=True)
        hurried, floor, parts = at_once_and_the_floor(workload)
        print(f"  a bare fork: {spread(bare)}")
        for title, times in (
            ("a reset at once", [hurried]),
            ("a reset after a pause", thought),
            ("a reset with them in the host", in_host),
            (f"the floor: that step, after {parts}", [floor + took for took in bare]),
        ):
            print(f"  {title}: {spread(times)}, {ratio(times, bare):.2f}x")


if __name__ == "__main__":
    main()
