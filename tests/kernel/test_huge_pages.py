"""Data that is rewritten or copied goes on huge pages, and data that is shared stays shared."""

import psutil
import pytest

from client import wait_until
from frameworks import crash, reset
from linux import LINUX

pytestmark = pytest.mark.skipif(LINUX < (6, 1), reason="it needs MADV_COLLAPSE")

SIZE = 256 << 20
OPEN_FILES = "__import__('os').listdir('/proc/self/fd')"
SET_UP = f"""
import numpy as np
data, untouched = np.ones({SIZE}, "uint8"), np.ones({SIZE}, "uint8")
def on_huge_pages():
    with open("/proc/self/smaps_rollup") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if "AnonHugePages" in line)
def rewrite(parts, pause=0):
    for part in parts:
        part += 1
        __import__("time").sleep(pause)
    return on_huge_pages()
"""


def test_a_rewrite_is_mended_and_nothing_else_is_copied(kernel):
    kernel.run(SET_UP)
    if kernel.value("on_huge_pages()") < 1.9 * SIZE:
        pytest.skip("this machine gives no huge pages")
    kernel.make_unclean()  # so that the host goes on sharing what is untouched
    kernel.run("broken = rewrite(np.split(data, 256)[::-1])")  # backwards, so none is copied ahead
    assert kernel.value("broken") < 1.1 * SIZE
    assert kernel.value("on_huge_pages()") > kernel.value("broken")
    assert kernel.value("int(data.min()), int(data.max())") == (2, 2)
    shared = psutil.Process(kernel.status()["context_pid"]).memory_full_info()
    assert shared.pss < (1 / 2 + 1 / 3) * SIZE + (80 << 20)
    kernel.run("%reset_gpu")
    assert kernel.value("int(data.min()), int(untouched.max())") == (2, 1)


@pytest.mark.skipif(LINUX < (6, 7), reason="it needs PAGEMAP_SCAN")
@pytest.mark.parametrize("event", [reset, crash])
def test_pages_are_copied_just_ahead_of_a_rewrite_and_no_further(kernel, event):
    kernel.run(SET_UP)
    if kernel.value("on_huge_pages()") < 1.9 * SIZE:
        pytest.skip("this machine gives no huge pages")
    assert kernel.status()["clean"]
    context = psutil.Process(kernel.status()["context_pid"])
    kernel.make_unclean()
    open_files = kernel.value(OPEN_FILES)
    for _ in range(5):  # it backs off while the machine is slow to give huge pages
        kernel.run("data = np.ones_like(data)")
        kernel.run("floor = on_huge_pages() - data.nbytes")
        kernel.run(f"huge, files = rewrite(np.split(data, 128), 0.01), {OPEN_FILES}")
        assert kernel.value("files") == open_files
        if kernel.value("huge - floor") > 16 << 20:
            break
    else:
        pytest.fail("no pages were copied ahead")
    kernel.run("rewrite(np.split(untouched[:: 16 << 10], 64), 0.01)")  # a quarter of the pieces
    kernel.status()  # which waits for the snapshot
    host = psutil.Process(kernel.status()["host_pid"])
    assert host.memory_full_info().uss < (1 + 1 / 4) * SIZE + (96 << 20)
    wait_until(lambda: context.num_threads() == 2, "only make_unclean's thread to be left")
    event(kernel)
    assert kernel.value("int(data.min()), int(data.max())") == (2, 2)
    assert kernel.value("int(np.count_nonzero(untouched == 2))") == SIZE // (16 << 10)


def test_a_tensor_that_a_reset_copies_arrives_on_huge_pages(kernel):
    kernel.run(SET_UP + "import torch")
    before = kernel.value("on_huge_pages()")
    if before < 1.9 * SIZE:
        pytest.skip("this machine gives no huge pages")
    kernel.make_unclean()
    kernel.run(f"tensor = torch.ones({SIZE}, dtype=torch.uint8)")
    kernel.run("%reset_gpu")
    assert kernel.value("on_huge_pages()") > before + SIZE / 2
    assert kernel.value("int(tensor.min()), int(tensor.max())") == (1, 1)
