"""A device monitor that dies or hangs costs some readings, and no more."""

from client import is_running, wait_until
from gpu_notebook import GIB, Card, used


def test_a_monitor_that_has_died_is_replaced_at_the_next_question(tmp_path):
    with Card(tmp_path).notebook() as kernel:
        kernel.run("allocate(2)")
        [monitor] = kernel.descendants_named("afresh-monitor")
        monitor.kill()
        wait_until(lambda: not is_running(monitor.pid), "the monitor to die")
        assert used(kernel) == 2 * GIB
        assert "Freed 2.0 GiB" in kernel.reset()["headline"]


def test_a_profilers_signals_do_not_prolong_the_wait_for_a_monitor_that_hangs(kernel):
    [monitor] = kernel.descendants_named("afresh-monitor")
    monitor.suspend()
    kernel.run("""
import itertools, signal
from afresh.gpu import monitor
ticks = itertools.count()
def tick(*_):
    assert next(ticks) < 500, "still waiting"
signal.signal(signal.SIGALRM, tick)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
try:
    assert monitor.ask(timeout=0.2) is None
finally:
    signal.setitimer(signal.ITIMER_REAL, 0)
""")
