"""Data that is rewritten or copied goes on huge pages, and data that is shared stays shared."""

import platform

import psutil
import pytest

LINUX = tuple(map(int, platform.release().split(".")[:2]))
pytestmark = pytest.mark.skipif(LINUX < (6, 1), reason="it needs MADV_COLLAPSE")

SIZE = 256 << 20
SET_UP = f"""
import numpy as np
data, untouched = np.ones({SIZE}, "uint8"), np.ones({SIZE}, "uint8")
def on_huge_pages():
    with open("/proc/self/smaps_rollup") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if "AnonHugePages" in line)
"""


def test_a_rewrite_is_mended_and_nothing_else_is_copied(kernel):
    kernel.run(SET_UP)
    if kernel.value("on_huge_pages()") < 1.9 * SIZE:
        pytest.skip("this machine gives no huge pages")
    kernel.make_unclean()  # so that the host goes on sharing what is untouched
    kernel.run("broken = data.__iadd__(1) is data and on_huge_pages()")
    assert kernel.value("broken") < 1.1 * SIZE
    assert kernel.value("on_huge_pages()") > kernel.value("broken")
    assert kernel.value("int(data.min()), int(data.max())") == (2, 2)
    shared = psutil.Process(kernel.status()["context_pid"]).memory_full_info()
    assert shared.pss < (1 / 2 + 1 / 3) * SIZE + (80 << 20)
    kernel.run("%reset_gpu")
    assert kernel.value("int(data.min()), int(untouched.max())") == (2, 1)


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
