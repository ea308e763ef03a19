"""Resets while workers are killed at random moments, checked against a plain interpreter."""

import contextlib
import os
import random
import threading
import time
from collections import Counter

import psutil

from client import is_running, wait_until

RESETS = int(os.environ.get("SOAK_RESETS", 40))
SEED = int(os.environ.get("SOAK_SEED", 1))
WARM_UP = 10
MIB = 1 << 20

SET_UP = """
import hashlib, os, subprocess, threading, time
import numpy as np

data = np.zeros(1 << 19)
view, table, done = data[::7], {"rows": [0] * 50}, 0
alias = table["rows"]

def work(step):
    global done
    view[step * 7919 % len(view)] += step
    alias[step % 50] += step
    table[step % 5] = str(step)
    done = step

def digest():
    return hashlib.sha256(data.tobytes() + repr(table).encode()).hexdigest()
"""
DISTURBANCES = [
    "pass",
    "threading.Thread(target=time.sleep, args=(1e6,), daemon=True).start()",
    "child = subprocess.Popen(['sleep', '1000'])",
    "os.system('setsid sleep 1000 &')",
]


def workers(kernel):
    found = []
    for child in psutil.Process(kernel.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name().startswith("python"):
                found.append(child)
    return found


class Killer(threading.Thread):
    """Kills one of the kernel's workers, whatever its role at that moment."""

    def __init__(self, kernel, delay, choice):
        super().__init__()
        self.kernel, self.delay, self.choice, self.victim = kernel, delay, choice, None
        self.start()

    def run(self):
        time.sleep(self.delay)
        candidates = workers(self.kernel)
        with contextlib.suppress(psutil.NoSuchProcess):
            self.victim = candidates[int(self.choice * len(candidates))]
            self.victim.kill()

    def finish(self):
        self.join()
        wait_until(lambda: not self.victim.is_running(), "the victim to be reaped")


def usage(kernel):
    """Of a kernel that has just been reset, and so has only a host, a context and two services."""
    status = kernel.status()
    wait_until(lambda: len(kernel.descendants()) == 4, "orphans and zombies to go")
    assert all(is_running(process.pid) for process in kernel.descendants())
    roles = {role: psutil.Process(status[f"{role}_pid"]) for role in ("kernel", "host", "context")}
    return {role: (p.num_fds(), p.memory_info().rss / MIB) for role, p in roles.items()}


def settled_usage(kernel):
    kernel.run("child = None")
    kernel.reset()
    kernel.reset()
    return usage(kernel)


def test_resets_under_random_kills_lose_and_leak_nothing(kernel):
    chance, model, outcomes = random.Random(SEED), {}, Counter()
    exec(SET_UP, model)
    kernel.run(SET_UP)
    step, seconds = 0, 0.1
    while outcomes["reset"] < WARM_UP + RESETS:
        step += 1
        if step == WARM_UP + 1:
            before = settled_usage(kernel)
        kernel.status()  # the last cell's snapshot has been taken by the time this is answered
        killer = None
        if step > WARM_UP and chance.random() < 0.4:
            killer = Killer(kernel, chance.uniform(0, seconds), chance.random())
        started = time.monotonic()
        results = [
            kernel.execute(f"{chance.choice(DISTURBANCES)}\nwork({step})"),
            kernel.execute("%reset_gpu --quiet"),
        ]
        if killer:
            killer.finish()
            results.append(kernel.execute("pass"))
        else:
            seconds = min(time.monotonic() - started, 2 * seconds)
        outcomes[results[1].ename or "reset"] += 1
        outcomes["kills"] += bool(killer)

        allowed = (None, "ContextDied", "ResetError") if killer else (None,)
        assert all(result.ename in allowed for result in results), [r.traceback for r in results]
        said = "".join(result.traceback + result.stderr for result in results)
        done, digest = kernel.value("(done, digest())")
        if done == step:
            model["work"](step)
        else:  # only a death before the cell's snapshot may lose it, and the user must be told
            count = results[0].reply["execution_count"]
            assert "ContextDied" in said and f"cell {count}." not in said, (step, said)
            outcomes["cells lost to a kill"] += 1
        assert (done, digest) == (model["done"], model["digest"]()), (step, said)

    after = settled_usage(kernel)
    print(f"\n{dict(outcomes)}\n(descriptors, MiB) before: {before}\nafter: {after}")
    assert outcomes["kills"]
    for role, (descriptors, memory) in before.items():
        assert after[role][0] <= descriptors, role
        # IPython keeps each cell's source, so Python may grow a little.
        assert after[role][1] < memory + (4 if role == "kernel" else 24), role
    processes = kernel.descendants()
    kernel.stop()
    assert not [process for process in processes if process.is_running()]
