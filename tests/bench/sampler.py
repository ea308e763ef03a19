"""The sampler's share of a core. The driver is the stand-in, so this is not a GPU figure."""

import tempfile
import time
from pathlib import Path

from gpu_notebook import Card

SECONDS = 10


def cpu_seconds(process):
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


def main():
    print("The sampler, on the stand-in driver with 8 cards (goal: under 1% of a core)")
    for title, interval in ("once a second, the default", "1"), ("as often as it will", "0.0001"):
        settings = {"AFRESH_SAMPLE_SECONDS": interval, "STANDIN_DEVICES": "8"}
        with tempfile.TemporaryDirectory() as folder, Card(folder).notebook(**settings) as kernel:
            kernel.run("allocate(1)")
            (monitor,) = kernel.descendants_named("afresh-monitor")
            before, began = cpu_seconds(monitor), time.monotonic()
            kernel.run(f"__import__('time').sleep({SECONDS})")
            share = (cpu_seconds(monitor) - before) / (time.monotonic() - began)
            samples = kernel.value(f"len(afresh.gpu.history.read({began}).samples[0])")
        print(f"  {title}: {share:.3%}, with {samples} samples kept of {SECONDS} s")


if __name__ == "__main__":
    main()
