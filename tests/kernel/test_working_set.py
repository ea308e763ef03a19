"""After threads have worked, the snapshot copies what they wrote, so that they need not."""

import platform

import psutil
import pytest

from client import wait_until
from frameworks import crash, reset

LINUX = tuple(map(int, platform.release().split(".")[:2]))
pytestmark = pytest.mark.skipif(LINUX < (5, 14), reason="it needs MADV_POPULATE_WRITE")

SIZE = 32 << 20
SET_UP = f"""
import psutil, threading, time
scratch = bytearray({SIZE})
def work(value):
    while time.thread_time() < 1:
        scratch[::4096] = bytes([value]) * ({SIZE} // 4096)
def on_a_thread(value):
    thread = threading.Thread(target=work, args=(value,))
    thread.start()
    thread.join()
"""


def own_memory(pid):
    return psutil.Process(pid).memory_full_info().uss


@pytest.mark.parametrize("event", [reset, crash])
def test_the_snapshot_copies_what_threads_wrote(kernel, event):
    kernel.run(SET_UP)
    kernel.run("on_a_thread(1)")
    kernel.run("short = 'cell'")
    context = kernel.status()["context_pid"]
    wait_until(lambda: own_memory(context) > SIZE, "the context to own its pages again")
    kernel.run("on_a_thread(2)")
    event(kernel)
    assert kernel.value("set(scratch[::4096])") == {2}


def test_the_pages_are_shared_again_once_the_threads_are_long_idle(kernel):
    kernel.run(SET_UP)
    kernel.run("on_a_thread(1)")
    for _ in range(20):
        kernel.run("pass")
    after_time_to_copy = "time.sleep(0.2) or psutil.Process().memory_full_info().uss"
    assert kernel.value(after_time_to_copy) < SIZE
