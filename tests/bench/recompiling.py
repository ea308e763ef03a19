"""The first compiled step after a reset, without and with AFRESH_COMPILE_CACHE."""

import sys
import tempfile

from compiling import WORKLOADS
from measure import ratio, running, seconds, spread

RUNS = 3


def after_resets(workload, setting):
    """The times of the steps alone: the kernel's first, and those in new contexts."""
    with tempfile.TemporaryDirectory() as caches:
        env = workload.env | {"AFRESH_COMPILE_CACHE": setting, "XDG_CACHE_HOME": caches}
        if setting == "off":  # PyTorch has a cache in any case, which earlier runs have filled
            env["TORCHINDUCTOR_CACHE_DIR"] = caches
        with running(env=env) as kernel:
            kernel.run(workload.set_up)
            first, later, hits = seconds(kernel.run, "step()"), [], 0
            for _ in range(RUNS):
                kernel.run("%reset_gpu")
                later.append(seconds(kernel.run, "step()"))
                hits += kernel.value(workload.was_hit)
    print(f"  {setting}: {first:.3g} s at first, then {spread(later)}; {hits} of {RUNS} hit")
    return later


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        print(name)
        without, cached = (after_resets(WORKLOADS[name], setting) for setting in ("off", "on"))
        print(f"  with the setting, a step after a reset takes {ratio(cached, without):.2f}x")
