"""An idle context copies the pages that every cell writes, and no others."""

import psutil
import pytest

from client import wait_until
from linux import LINUX

pytestmark = pytest.mark.skipif(LINUX < (5, 14), reason="it needs MADV_POPULATE_WRITE")


def run_and_rest(kernel, context, code):
    """Returns how many page faults the cell itself took."""
    before = kernel.value(FAULTS)
    result = kernel.run(f"{code}; {FAULTS}")
    faults = []

    def is_at_rest():
        faults.append(context.cpu_times().user + context.num_ctx_switches().voluntary)
        return faults[-5:] == faults[-1:] * 5 and context.status() == psutil.STATUS_SLEEPING

    wait_until(is_at_rest, "the context to rest")
    return int(result.text) - before


FAULTS = "resource.getrusage(resource.RUSAGE_SELF).ru_minflt"


def test_cells_with_pauses_between_them_take_few_faults_and_data_stays_shared(kernel):
    kernel.run("import resource; data = bytearray(b'x') * (64 << 20)")
    context = psutil.Process(kernel.status()["context_pid"])
    rewrite = "data[::4096] = bytes(len(data) // 4096)"
    for _ in range(3):
        run_and_rest(kernel, context, rewrite)
    assert context.memory_full_info().uss < 32 << 20
    with_pauses = min(run_and_rest(kernel, context, "pass") for _ in range(6))

    queued = [kernel.send(FAULTS) for _ in range(6)]
    *_, last_but_one, last = (int(kernel.collect(cell).text) for cell in queued)
    assert with_pauses < (last - last_but_one) / 5
