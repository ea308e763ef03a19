"""Late libraries are imported while the user thinks, and nobody can tell but by the time."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from client import is_running, wait_until
from frameworks import crash
from gpu_notebook import Card
from simulated import SimulatedCard
from thinking import await_standby, standby_after_a_pause

# Each import of it says who has made it. It waits for as long as it is told to.
LIBRARY = """
import os, time
with open({journal!r}, "a") as file:
    print(__name__, os.getpid(), file=file)
while os.path.exists({journal!r} + ".wait"):
    time.sleep(0.01)
importer, flavour, settings = os.getpid(), os.environ.get("FLAVOUR"), {{}}
"""
STARTS_A_THREAD = """
import threading
thread = threading.Thread(target=time.sleep, args=(1e6,), daemon=True)
thread.start()
"""


class Shelf:
    """Installed libraries."""

    def __init__(self, folder):
        self.folder = folder / "site-packages"
        self.folder.mkdir()
        self.journal, self.brake = folder / "imports", folder / "imports.wait"
        self.env = {"PYTHONPATH": f"{self.folder}:{os.environ.get('PYTHONPATH', '')}"}
        self.add("early")
        self.add("later")

    def add(self, name, source=""):
        (self.folder / f"{name}.py").write_text(LIBRARY.format(journal=str(self.journal)) + source)

    def importers(self, name):
        lines = map(str.split, self.journal.read_text().splitlines())
        return [int(pid) for module, pid in lines if module == name]

    def await_importer(self, name):
        """The second, after the context."""
        return wait_until(lambda: self.importers(name)[1:], "a standby to import")[0]


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


@pytest.fixture
def kernel(start_kernel, shelf):
    kernel = start_kernel(env=shelf.env)
    kernel.make_unclean()
    return kernel


def test_a_reset_has_no_need_to_import_and_carries_what_has_changed(kernel, shelf):
    kernel.run("import early\nearly.settings['before'] = 1")
    standby = await_standby(kernel)
    kernel.run("early.settings['after'] = 2\nsettings = early.settings")
    assert kernel.reset()["problems"] == []
    assert shelf.importers("early")[1:] == [standby]
    assert kernel.value("settings is early.settings, settings") == (True, {"before": 1, "after": 2})
    assert kernel.status()["clean"] and not is_running(standby)


def test_later_imports_are_added_and_trials_are_served_too(kernel, shelf):
    kernel.run("import afresh, early")
    first = await_standby(kernel)
    kernel.run("import later")
    second = await_standby(kernel, other_than=first)
    for _ in range(2):
        found = kernel.value("afresh.isolated(lambda: (early.importer, later.importer))()")
        assert found == (first, second)
    assert not is_running(first)


def test_one_that_imported_in_another_environment_is_not_used(kernel, shelf):
    kernel.run("import os, early")
    first = await_standby(kernel)
    kernel.run("os.environ['FLAVOUR'] = 'sweet'")
    second = await_standby(kernel, other_than=first)
    assert shelf.importers("early")[1:] == [first, second]
    kernel.run("os.environ['FLAVOUR'] = 'sour'\n%reset_gpu")
    assert kernel.value("early.flavour, early.importer == os.getpid()") == ("sour", True)


def test_a_library_that_was_removed_does_not_come_back(kernel):
    kernel.run("import sys, early, later")
    await_standby(kernel)
    kernel.run("del later, sys.modules['later']\n%reset_gpu")
    assert kernel.value("'early' in sys.modules, 'later' in sys.modules") == (True, False)


def test_a_stub_that_a_library_has_imported_is_filled(kernel, shelf):
    shelf.add("needy", "import stub")
    kernel.run("import sys, types\nsys.modules['stub'] = types.ModuleType('stub')")
    kernel.run("sys.modules['stub'].answer = 42\nimport needy")
    standby = await_standby(kernel)
    kernel.reset()
    assert kernel.value("needy.importer, needy.stub.answer") == (standby, 42)


def test_it_goes_with_the_host_that_it_was_forked_from(start_kernel, shelf):
    kernel = start_kernel(env=shelf.env)
    kernel.run("file = open('results', 'w')\nimport early")
    standby = await_standby(kernel)
    kernel.run("file.close()")
    wait_until(lambda: not is_running(standby), "the standby to end")
    kernel.run("%reset_gpu")
    assert len(shelf.importers("early")) == 2


def test_a_library_that_starts_a_thread_is_left_for_last(kernel, shelf):
    shelf.add("busy", STARTS_A_THREAD)
    kernel.run("import os, busy, early")
    standby = await_standby(kernel)
    assert psutil.Process(standby).num_threads() == 1
    kernel.reset()
    assert kernel.value("early.importer, busy.importer == os.getpid()") == (standby, True)
    assert kernel.value("busy.thread.is_alive()")


def test_a_library_that_starts_cuda_gets_nothing_from_the_card(tmp_path, shelf):
    shelf.add(
        "greedy",
        "import ctypes\nstatus = ctypes.CDLL('libcuda.so.1').cuInit(0)\n"
        "with open('statuses', 'a') as file: print(status, file=file)",
    )
    with Card(tmp_path).notebook(**shelf.env) as kernel:
        kernel.run("import greedy, early")
        await_standby(kernel)
        standby = shelf.await_importer("early")
        assert (tmp_path / "statuses").read_text().split() == ["0", "100"]  # it found no device
        kernel.reset()
        assert kernel.value("greedy.status, early.importer") == (0, standby)
        kernel.run("allocate(1)")


def test_a_library_that_asks_pytorch_about_the_card_is_told_the_truth(start_kernel, shelf):
    shelf.add("curious", "import torch\nhas_card = torch.cuda.is_available()")  # as Keras does
    card = SimulatedCard(shelf.folder.parent)
    kernel = start_kernel(env=card.env | shelf.env)
    kernel.run("import torch")
    kernel.run("torch.ones(1).cuda()\nimport curious")
    used = card.used()
    await_standby(kernel)
    assert card.used() == used
    standby = shelf.await_importer("curious")
    kernel.reset()
    assert kernel.value("curious.has_card, curious.importer") == (True, standby)
    assert kernel.value("torch.ones(1).cuda().device.type") == "cuda"


def test_the_choice_of_a_card_is_heeded(tmp_path, shelf):
    shelf.add("choosy", "cards = os.environ.get('CUDA_VISIBLE_DEVICES')")
    with Card(tmp_path).notebook(**shelf.env) as kernel:
        kernel.run("allocate(1)\nimport choosy")
        await_standby(kernel)
        kernel.reset("--device 0")
        assert kernel.value("choosy.cards") == "0"


def test_it_shows_nothing_logs_nothing_and_runs_none_of_the_users_modules(start_kernel, shelf):
    shelf.add("loud", "import logging\nprint('hello')\nlogging.warning('hello')")
    shelf.add("nosy", "import config")
    kernel = start_kernel(env=shelf.env)
    (kernel.folder / "config.py").write_text("print('run', file=open('runs', 'a'), flush=True)")
    kernel.run("import logging\nlogging.basicConfig(filename='log')")
    kernel.make_unclean()
    kernel.run("import loud, nosy")
    shelf.await_importer("nosy")
    await_standby(kernel)
    assert kernel.run("1").stdout == ""
    assert (kernel.folder / "log").read_text().count("hello") == 1
    assert (kernel.folder / "runs").read_text() == "run\n"
    kernel.run("%reset_gpu\nlogging.warning('bye')")
    assert "bye" in (kernel.folder / "log").read_text()


@pytest.mark.parametrize("rest", ["", STARTS_A_THREAD], ids=["first", "last"])
def test_a_reset_that_has_to_import_logs_nothing_either(start_kernel, shelf, rest):
    shelf.add("loud", f"import logging\nlogging.warning('hello')\n{rest}")
    kernel = start_kernel(env=shelf.env)
    kernel.run("import logging, os\nlogging.basicConfig(filename='log', format='%(message)s')")
    kernel.make_unclean()
    kernel.run("import loud\n%reset_gpu\nlogging.warning('bye')")
    assert kernel.value("os.getpid()") in shelf.importers("loud")[1:]
    assert (kernel.folder / "log").read_text() == "hello\nbye\n"


def test_a_file_that_has_come_to_shadow_a_library_is_not_run(kernel, shelf):
    kernel.run("import early, later\nopen('later.py', 'w').write('open(\"ran\", \"w\")')")
    standby = shelf.await_importer("early")
    wait_until(lambda: not is_running(standby), "the standby to give up")
    assert not (kernel.folder / "ran").exists()


def hold_a_standby(kernel, shelf):
    kernel.run(f"import early\nopen({str(shelf.brake)!r}, 'w').close()")
    return shelf.await_importer("early")


def test_it_is_stopped_while_a_cell_runs_and_a_reset_waits_for_it(kernel, shelf):
    standby = psutil.Process(hold_a_standby(kernel, shelf))
    request = kernel.send("input()\n%reset_gpu", allow_stdin=True)
    kernel.client.get_stdin_msg(timeout=60)
    wait_until(lambda: standby.status() == psutil.STATUS_STOPPED, "the standby to be stopped")
    wait_until(lambda: standby.status() != psutil.STATUS_STOPPED, "its slice")
    kernel.client.input("")
    shelf.brake.unlink()
    assert kernel.collect(request).ename is None
    assert shelf.importers("early")[1:] == [standby.pid]


def start_a_reset(kernel, shelf):
    request = kernel.send("print('now')\n%reset_gpu")
    kernel.wait_for_output(request, "now")
    waiting_in = Path(f"/proc/{shelf.importers('early')[0]}/wchan")
    wait_until(lambda: "unix_stream" in waiting_in.read_text(), "the reset to read its link")
    return request


def test_an_interrupt_gives_up_one_that_does_not_finish(kernel, shelf):
    standby = hold_a_standby(kernel, shelf)
    request = start_a_reset(kernel, shelf)
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).ename == "KeyboardInterrupt"
    wait_until(lambda: not is_running(standby), "the standby to end")
    shelf.brake.unlink()
    assert kernel.reset()["problems"] == []


@pytest.mark.parametrize("is_importing", [True, False])
def test_a_reset_does_without_one_that_is_killed(kernel, shelf, is_importing):
    standby = hold_a_standby(kernel, shelf)
    if not is_importing:
        shelf.brake.unlink()
        await_standby(kernel)
        os.kill(standby, signal.SIGSTOP)  # so that it is asked to fork, and never does
    request = start_a_reset(kernel, shelf)
    os.kill(standby, signal.SIGKILL)
    shelf.brake.unlink(missing_ok=True)
    assert kernel.collect(request).ename is None
    assert kernel.value("early.importer") == kernel.status()["context_pid"]
    assert kernel.status()["generation"] == 1


def test_it_ends_with_a_context_that_crashes(kernel):
    kernel.run("import early\nearly.settings['kept'] = True")
    standby = await_standby(kernel)
    crash(kernel)
    assert kernel.value("early.settings") == {"kept": True}
    assert not is_running(standby)


def test_it_ends_with_a_kernel_that_is_killed(kernel, shelf):
    standby = hold_a_standby(kernel, shelf)
    kernel.send("__import__('time').sleep(1000)")
    process = psutil.Process(standby)
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED, "the standby to be stopped")
    os.kill(kernel.pid, signal.SIGKILL)
    wait_until(lambda: not is_running(standby), "the standby to end")


@pytest.mark.parametrize(
    ("snapshots", "cell"), [("on", "import colorsys, wave"), ("off", "import early")]
)
def test_there_is_none_without_a_late_library_or_without_snapshots(
    start_kernel, shelf, snapshots, cell
):
    kernel = start_kernel(env=shelf.env | {"AFRESH_SNAPSHOTS": snapshots})
    kernel.make_unclean()
    kernel.run(cell)
    assert [standby_after_a_pause(kernel) for _ in range(3)] == [None] * 3
