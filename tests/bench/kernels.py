"""Launch, round trip and printing, beside ipykernel and xeus-python. Turns are interleaved."""

import argparse
import io
import os
import platform
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from importlib import metadata

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

import client
from measure import ratio, running, seconds, spread

SPECS = {
    "afresh": client.afresh_spec(),
    "ipykernel": client.ipykernel_spec(),
    "xeus-python": client.ipykernel_spec()
    | {"argv": [sys.executable, "-m", "xpython_launcher", "-f", "{connection_file}"]},
}
UNSAVED = {"AFRESH_SNAPSHOTS": "off"}
PAUSE_S = 0.2
LINES = 100_000
PRINTED = "".join(f"{n}\n" for n in range(LINES))
# The least that any kernel built on IPython has to do. For each line, it times one cell.
# With "fork" in the line, a sleeping copy then takes the place of the last, as a snapshot does.
BARE_SHELL = """
import io, os, signal, sys, time
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
sys.stdout = io.StringIO()
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
alive, last = os.pipe(), 0
for line in sys.stdin:
    started = time.perf_counter()
    assert shell.run_cell("1+1", store_history=True).result == 2
    if "fork" in line:
        if not (copy := os.fork()):
            os.close(alive[1]), os.read(alive[0], 1), os._exit(0)
        last and os.kill(last, signal.SIGKILL)
        last = copy
    print(time.perf_counter() - started, file=sys.__stdout__, flush=True)
"""


def bare_shell():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", BARE_SHELL], text=True, **pipes)


def time_bare_cell(shell, then=""):
    print(then, file=shell.stdin, flush=True)
    return float(shell.stdout.readline())


def launch_bare_shell():
    started = time.perf_counter()
    with bare_shell() as shell:
        time_bare_cell(shell)
        return time.perf_counter() - started


def launch(spec, folder):
    """To the reply. Not through wait_for_ready, which adds pauses of its own."""
    manager = KernelManager()
    manager._kernel_spec = KernelSpec(**spec)
    started = time.perf_counter()
    manager.start_kernel(cwd=folder)
    connection = manager.client()
    try:
        connection.context.reconnect_ivl = 2  # ms; the default of 100 would round the times up
        connection.start_channels(hb=False)
        reply = connection.execute("", user_expressions={"it": "1+1"}, reply=True, timeout=60)
        assert reply["content"]["user_expressions"]["it"]["data"]["text/plain"] == "2"
        return time.perf_counter() - started
    finally:
        connection.stop_channels()
        manager.shutdown_kernel(now=True)


def add(kernel):
    assert kernel.run("1+1").text == "2"


def ask_info(kernel):
    """afresh answers it in C alone. The client gets three messages, where a cell has five."""
    assert kernel.collect(kernel.client.kernel_info()).reply["status"] == "ok"


def page_faults(kernel):
    return kernel.value("__import__('resource').getrusage(0).ru_minflt")


def print_lines(kernel):
    """None if the kernel lost lines, or fell silent."""
    started = time.perf_counter()
    try:
        printed = kernel.run(f"for n in range({LINES}): print(n)").stdout
    except queue.Empty:
        return None
    return time.perf_counter() - started if printed == PRINTED else None


def print_to_memory():
    file = io.StringIO()
    for n in range(LINES):
        print(n, file=file)


def call_the_system():
    """print() writes twice, and each write asks if the pipes are empty (protocol/ring.h)."""
    for _ in range(2 * LINES):
        os.getppid()


def report(title, goal, times):
    print(f"{title} (goal: at most {goal}x ipykernel)")
    for name, runs in times.items():
        if None in runs:
            print(f"  {name:12} lost lines, or was silent for {client.TIMEOUT} s")
        else:
            print(f"  {name:12} {spread(runs)}, {ratio(runs, times['ipykernel']):.2f}x", flush=True)


def report_floor(parts, times):
    for name, runs in parts.items():
        print(f"  {name}: {spread(runs)}")
    floor = sum(map(statistics.median, parts.values()))
    print(f"  so the floor is {ratio([floor], times['ipykernel']):.2f}x", flush=True)


def launches(turns):
    times, bare = {name: [] for name in SPECS}, []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(turns):
            for name, spec in SPECS.items():
                times[name].append(launch(spec, folder))
            bare.append(launch_bare_shell())
    report("Launch to first result", 0.6, times)
    report_floor({"IPython's shell in a bare process": bare}, times)


@contextmanager
def warm_kernels(**more):
    """Each has run a few cells, so that what it puts off until then is not measured."""
    with ExitStack() as stack:
        kernels = {name: stack.enter_context(running(spec)) for name, spec in SPECS.items()}
        kernels |= {name: stack.enter_context(running(env=env)) for name, env in more.items()}
        for kernel in 20 * [*kernels.values()]:
            add(kernel)
        yield kernels


def paced(turns):
    with warm_kernels(unsaved=UNSAVED) as kernels, bare_shell() as shell:
        times, answers, cells = {name: [] for name in kernels}, [], []
        for _ in range(20):
            time_bare_cell(shell)
        for _ in range(4 * turns):
            time.sleep(PAUSE_S)
            answers.append(seconds(ask_info, kernels["afresh"]))
            time.sleep(PAUSE_S)
            cells.append(time_bare_cell(shell))
            for name, kernel in kernels.items():
                time.sleep(PAUSE_S)
                times[name].append(seconds(add, kernel))
    report(f"Round trip of 1+1, {PAUSE_S} s apart", 0.45, times)
    parts = {"a request that runs no Python": answers, "run_cell in a bare process": cells}
    report_floor(parts, times)


def back_to_back(turns):
    with warm_kernels(unsaved=UNSAVED) as kernels, bare_shell() as shell:
        times, bare = {name: [] for name in kernels}, []
        faults = page_faults(kernels["afresh"])
        for _ in range(turns):
            for name, kernel in kernels.items():
                times[name] += [seconds(add, kernel) for _ in range(50)]
            bare += [time_bare_cell(shell, "fork") for _ in range(50)]
        faults = (page_faults(kernels["afresh"]) - faults) / len(times["afresh"])
    report("Round trip of 1+1, back to back", 0.8, times)
    print(f"  each cell copies {faults:.0f} pages from the snapshot before it")
    report_floor({"run_cell and a fork in a bare process": bare}, times)


def printing(turns):
    with warm_kernels() as kernels:
        client.TIMEOUT = 10
        times, in_memory, calls = {name: [] for name in kernels}, [], []
        for _ in range(max(1, turns // 2)):
            in_memory.append(seconds(print_to_memory))
            calls.append(seconds(call_the_system))
            for name, kernel in kernels.items():
                if None not in times[name]:
                    times[name].append(print_lines(kernel))
    report(f"{LINES:,} printed lines", 0.25, times)
    report_floor({"printing to memory": in_memory, "two system calls a line": calls}, times)


def main():
    measures = {measure.__name__: measure for measure in (launches, paced, back_to_back, printing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=measures)
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, IPython {metadata.version('ipython')}")
    for name in options.only:
        measures[name](options.turns)


if __name__ == "__main__":
    main()
