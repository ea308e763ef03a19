"""Two gloo ranks with 2 GiB of data: time to the first step, and memory then, beside torchrun."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

import offline
from client import wait_until
from measure import GIB, memory, ratio, running, spread
from thinking import await_standby

RUNS = 3
IMPORTS = """
import os, time, numpy as np, torch
import torch.distributed as dist
"""
TRAINING = """
def train():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.from_numpy(X[rank::2][:64].copy())).square().mean().backward()
    optimizer.step()
    dist.barrier()
    stepped = time.time()
    X.max()  # an epoch reads it all
    dist.barrier()
    if rank == 0:
        with open("draft", "w") as file:
            file.write(str(stepped))
        os.rename("draft", "stepped")
        while os.path.exists("stepped"):
            time.sleep(0.05)
    dist.barrier()
    dist.destroy_process_group()
"""
DATA = 2 * GIB
MAKE = f"X = np.random.default_rng(0).random(({DATA} // 4096, 1024), dtype='float32')"
# PyTorch imports its compiler, which takes seconds, as the first optimizer is made.
TRIED = "torch.optim.Adam(torch.nn.Linear(1, 1).parameters());"


def first_step(folder, started, measure):
    """The seconds until it, and the memory in use after it."""
    mark = Path(folder, "stepped")
    wait_until(mark.exists, "the first step", timeout=300)
    found = float(mark.read_text()) - started, measure()
    mark.unlink()
    return found


def on_torchrun(folder):
    launcher = [*offline.PREFIX, sys.executable, "-m", "torch.distributed.run"]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29500"]
    env, started = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}, time.time()
    with subprocess.Popen([*launcher, *options, "train.py"], cwd=folder, env=env) as child:
        top = psutil.Process(child.pid)

        def measure():
            return sum(p.memory_full_info().pss for p in (top, *top.children(recursive=True)))

        return first_step(folder, started, measure)


def on_afresh(kernel):
    started, request = time.time(), kernel.send("afresh.launch(train, processes=2)")
    found = first_step(kernel.folder, started, lambda: memory(kernel))
    assert kernel.collect(request).ename is None
    return found


def main():
    with running() as kernel:
        kernel.run(f"import afresh{IMPORTS}{TRAINING}{MAKE}\nnp.save('X.npy', X)")
        script = f"{IMPORTS}{TRAINING}X = np.load('X.npy')\ntrain()"
        (kernel.folder / "train.py").write_text(script)
        ways = {"torchrun": [on_torchrun(kernel.folder) for _ in range(RUNS)]}
        idle = memory(kernel)
        ways["afresh.launch, no optimizer made yet"] = [on_afresh(kernel) for _ in range(RUNS)]
        kernel.make_unclean()
        kernel.run(TRIED)
        await_standby(kernel)
        ways["afresh.launch, an optimizer made late"] = [on_afresh(kernel) for _ in range(RUNS)]
        kernel.reset()
        kernel.make_unclean()
        ways["afresh.launch, an optimizer in the host"] = [on_afresh(kernel) for _ in range(RUNS)]
    print(f"The idle notebook holds {idle / DATA:.2f}x the data")
    baseline = [seconds for seconds, _ in ways["torchrun"]]
    for title, runs in ways.items():
        times, sizes = zip(*runs, strict=True)
        print(
            f"{title}: {spread(times)}, {ratio(baseline, times):.1f}x sooner; "
            f"all processes hold {max(sizes) / DATA:.2f}x the data"
        )


if __name__ == "__main__":
    main()
