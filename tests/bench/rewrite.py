"""What it costs a cell to rewrite its data in place, with room for the snapshot and without."""

import argparse
import itertools
import os
import time

import numpy as np

import cgroups
import client
from measure import GIB, memory, running, seconds, spread

# The snapshot keeps the old pages until the statement ends, so that waits there to be measured.
REWRITE = """
with ThreadPoolExecutor() as pool:
    list(pool.map(lambda part: np.add(part, 1, out=part), np.array_split(data, {threads})))
    input()"""
SET_UP = """
import numpy as np
from concurrent.futures import ThreadPoolExecutor
data = np.ones({size} // 8)"""


def warm_up(size):
    """A virtual machine is slow to give pages that it has not used lately."""
    np.ones(size * 2, "uint8")


def short_cells(kernel):
    return [seconds(kernel.run, "pass") for _ in range(10)]


def rewrite(kernel, threads):
    """Returns the seconds that it took, the memory at its end, and the cell's result."""
    started = time.perf_counter()
    cell = kernel.send(REWRITE.format(threads=threads), allow_stdin=True)
    channels = kernel.client.stdin_channel, kernel.client.shell_channel
    client.wait_until(lambda: any(channel.msg_ready() for channel in channels), "the rewrite", 600)
    took, used = time.perf_counter() - started, memory(kernel)
    if kernel.client.stdin_channel.msg_ready():  # unless the context has died
        kernel.client.get_stdin_msg()
        kernel.client.input("")
    return took, used, kernel.collect(cell)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=4)
    gib = parser.parse_args().gib
    size = int(gib * GIB)
    print(f"A cell rewrites {gib:g} GiB in place")
    kernels, cores = (("afresh", None), ("ipykernel", client.ipykernel_spec())), os.cpu_count()
    for threads, (name, spec) in itertools.product((1, cores), kernels):
        with running(spec) as kernel:
            kernel.run(SET_UP.format(size=size))
            before = short_cells(kernel)
            warm_up(size)
            took, used, result = rewrite(kernel, threads)
            assert result.reply["status"] == "ok", result.traceback
            print(f"  {name}, {threads} at once: {took:.2f} s, peak {used / size:.2f}x the data")
            wait, after = seconds(kernel.run, "pass"), short_cells(kernel)
            print(f"    the next cell: {wait:.2f} s; later ones: {spread(after)}")
            print(f"    those before it: {spread(before)}", flush=True)
    try:
        with (
            cgroups.limited_to(size * 5 // 4) as group,
            running(prefix=cgroups.joining(group)) as kernel,
        ):
            kernel.run(SET_UP.format(size=size))
            short_cells(kernel)  # by now the snapshot has been taken
            took, _, result = rewrite(kernel, cores)
            outcome = result.evalue or f"it finished in {took:.2f} s"
            print(f"  afresh, limited to 1.25x the data: {outcome}\n    {result.stderr.strip()}")
    except cgroups.NoCgroupError as error:
        print(f"  not tried under a limit: {error}")


if __name__ == "__main__":
    main()
