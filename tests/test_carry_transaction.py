"""A reset that goes wrong leaves the old context or the new one, whole."""

import pytest

from client import wait_until

SET_UP = """
import os, time, numpy as np
data = np.arange(1000); log = open("log", "w"); log.write("before ")
def stall():
    open("stalled", "w").close(); time.sleep(1000)
def fail(): raise ValueError("no good")
def exhaust(): return bytearray(1 << 60)
class OnLoad:
    def __init__(self, act): self.act = act
    def __reduce__(self): return self.act, ()
class OnSave(OnLoad):
    def __reduce__(self): self.act()
"""


@pytest.fixture
def ready(kernel):
    kernel.run(SET_UP)
    kernel.before = kernel.status()
    return kernel


def assert_old_context_is_whole(kernel):
    status = kernel.status()
    assert (status["context_pid"], status["generation"]) == (kernel.before["context_pid"], 0)
    kernel.run("log.write('after'); del bad")
    kernel.reset()
    assert (kernel.folder / "log").read_text() == "before after"
    assert kernel.value("int(data.sum())") == 499500


@pytest.mark.parametrize(
    ("act", "why"),
    [("fail", "no good"), ("os.abort", "SIGABRT"), ("exhaust", "MemoryError"), ("exit3", "code 3")],
)
def test_a_value_that_cannot_be_loaded_stops_the_reset_unless_forced(ready, act, why):
    ready.run(f"def exit3(): os._exit(3)\nbad = OnLoad({act}); other = [bad]")
    result = ready.execute("%reset_gpu\nwent_on = True")
    assert result.ename == "ResetError"
    assert all(word in result.evalue for word in ("bad", why, "--force"))
    assert ready.status()["context_pid"] == ready.before["context_pid"]
    assert ready.value("(log.closed, 'went_on' in globals())") == (False, False)
    released = ready.reset("--force")["released"]
    assert sorted(released) == ["bad", "log", "other"] and why in released["bad"]
    assert ready.value("int(data.sum())") == 499500


def test_a_value_that_cannot_be_saved_is_released(ready):
    ready.run("bad = OnSave(fail)")
    assert "no good" in ready.reset()["released"]["bad"]


def test_lack_of_memory_while_saving(ready):
    ready.run("bad = OnSave(exhaust)")
    assert "not enough memory" in ready.execute("%reset_gpu").evalue
    assert_old_context_is_whole(ready)


def test_lack_of_memory_for_the_new_copy(kernel):
    kernel.run("import numpy, resource, psutil")
    kernel.run(SET_UP + "bad = np.zeros(1 << 30, 'u1')")
    kernel.before = status = kernel.status()
    kernel.run(
        f"host = psutil.Process({status['host_pid']})\n"
        "host.rlimit(resource.RLIMIT_AS, (host.memory_info().vms + (1 << 29), -1)); del host"
    )
    assert "MemoryError" in kernel.execute("%reset_gpu").evalue
    assert_old_context_is_whole(kernel)


def test_a_crash_while_saving_is_recovered_without_that_value(ready):
    ready.run("bad = OnSave(os.abort)")
    assert ready.execute("%reset_gpu").ename == "ContextDied"
    assert "bad" in ready.status()["last_reset"]["released"]
    assert ready.value("int(data.sum())") == 499500


@pytest.mark.parametrize("when", ["OnSave", "OnLoad"])
def test_an_interrupt(ready, when):
    ready.run(f"bad = {when}(stall)")
    request = ready.send("%reset_gpu")
    wait_until((ready.folder / "stalled").exists)
    ready.manager.interrupt_kernel()
    assert ready.collect(request).ename == "KeyboardInterrupt"
    assert_old_context_is_whole(ready)


def test_keeping_an_unknown_or_impossible_name(ready):
    ready.run("bad = (n for n in [1])")
    assert "'typo' is not defined" in ready.execute("%reset_gpu --keep data typo").evalue
    assert "bad cannot be kept" in ready.execute("%reset_gpu --keep bad").evalue
    assert_old_context_is_whole(ready)


def test_a_dry_run_changes_and_holds_nothing(ready):
    ready.run("import weakref; bad = np.ones(3); watch = weakref.ref(bad)")
    assert "log" in ready.run("%reset_gpu --dry-run").text
    ready.run("bad = None; assert watch() is None")
    assert_old_context_is_whole(ready)
