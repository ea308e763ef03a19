"""After threads have worked, the snapshot copies what they wrote, so that they need not."""

import contextlib

import psutil
import pytest

import cgroups
from client import Kernel, wait_until
from frameworks import crash, reset
from linux import LINUX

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
AFTER_TIME_TO_COPY = "time.sleep(0.2) or psutil.Process().memory_full_info().uss"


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
    assert kernel.value(AFTER_TIME_TO_COPY) < SIZE


def test_nothing_is_copied_when_memory_is_not_ample(tmp_path):
    with contextlib.ExitStack() as stack:
        try:
            group = stack.enter_context(cgroups.limited_to(900 << 20))
        except cgroups.NoCgroupError as error:
            pytest.skip(str(error))
        kernel = Kernel(tmp_path, prefix=cgroups.joining(group))
        stack.callback(kernel.stop)
        kernel.run(SET_UP + "data = b'.' * (560 << 20)")
        kernel.run("on_a_thread(1)")
        assert kernel.value(AFTER_TIME_TO_COPY) < SIZE
