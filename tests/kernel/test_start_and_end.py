"""Failing to start, shutting down, and leaving nothing behind."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from jupyter_client.connect import write_connection_file

from client import ROOT, TIMEOUT, is_running, wait_until

# Each line leaves a process that is harder to trace than the one before.
FAMILY = """
import os, subprocess
child = subprocess.Popen(["sleep", "1000"])
own_session = subprocess.Popen(["sleep", "1001"], start_new_session=True)
os.system("env -i setsid sh -c \\"trap '' TERM HUP; sleep 1002 &\\"")
"""
FINITE_LOCKS = ["prlimit", "--locks=1000:1000"]


def start_family(kernel):
    kernel.run(FAMILY)
    wait_until(lambda: len(kernel.descendants_named("sleep")) == 3, "the children to start")
    return kernel.descendants_named("sleep")


def have_ended(processes):
    return not any(process.is_running() and is_running(process.pid) for process in processes)


def failure(*arguments, command=(sys.executable, "-m", "afresh"), **variables):
    result = subprocess.run(
        [*command, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | variables,
        timeout=TIMEOUT,
    )
    assert result.returncode > 0 and not result.stdout
    [line] = result.stderr.splitlines()
    return line


@pytest.fixture
def connection(tmp_path):
    path = tmp_path / "connection.json"
    write_connection_file(str(path), ip="127.0.0.1", key=b"key")
    return path


def test_a_mistyped_command_starts_nothing(tmp_path):
    assert "-f" in failure("-f")
    assert '"docter"' in failure("docter")
    (tmp_path / "file").touch()
    assert "file/absent.json" in failure("-f", tmp_path / "file/absent.json")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "not a JSON object"),
        ({"shell_port": "80"}, "shell_port"),
        ({"transport": "udp"}, "transport"),
        ({"key": None}, "key"),
        ({"signature_scheme": "hmac-md5"}, "hmac-sha256"),
    ],
)
def test_bad_connection_file(connection, change, cause):
    connection.write_text(
        json.dumps(json.loads(connection.read_text()) | change) if change else "{"
    )
    assert cause in failure(f"--f={connection}")


def test_busy_port(connection):
    port = json.loads(connection.read_text())["iopub_port"]
    with socket.create_server(("127.0.0.1", port)):
        line = failure("-f", connection)
    assert f"iopub socket to tcp://127.0.0.1:{port}" in line and "in use" in line


def test_broken_python(connection, tmp_path):
    (tmp_path / "IPython.py").write_text("raise ImportError('IPython is damaged')")
    path = os.pathsep.join([str(tmp_path), str(ROOT / "runtime")])
    for _ in range(5):  # the kernel may hear of the death in either of two ways first
        assert "ImportError: IPython is damaged" in failure("-f", connection, PYTHONPATH=path)


def test_missing_python(connection):
    programs = [ROOT / f"runtime/afresh/bin/afresh-{name}" for name in ("kernel", "monitor")]
    line = failure(connection, programs[1], "/absent/python", command=programs[:1])
    assert "/absent/python" in line and "No such file" in line


def test_shutdown_runs_atexit_once_and_ends_everything(kernel, tmp_path):
    kernel.run("""
import atexit
@atexit.register
def leave():
    with open("exits", "a") as file:
        file.write("once")
""")
    kernel.reset()
    kernel.execute("import os; os.abort()")
    kernel.run("unflushed = open('data', 'w'); unflushed.write('buffered')")
    start_family(kernel)
    processes = kernel.descendants()
    assert not (tmp_path / "exits").exists()
    reply = kernel.client.shutdown(restart=True, reply=True, timeout=TIMEOUT)
    assert reply["content"] == {"status": "ok", "restart": True}
    assert kernel.manager.provisioner.process.wait(TIMEOUT) == 0
    assert have_ended(processes)
    assert (tmp_path / "exits").read_text() == "once"
    assert (tmp_path / "data").read_text() == "buffered"


def test_restart_reuses_the_ports_and_forgets_everything(kernel):
    kernel.run("before = 1")
    processes = kernel.descendants()
    kernel.manager.restart_kernel()
    kernel.client.wait_for_ready(TIMEOUT)
    result = kernel.execute("before")
    assert (result.ename, result.reply["execution_count"]) == ("NameError", 1)
    assert have_ended(processes)


def test_exit_in_a_cell_ends_the_kernel(kernel):
    kernel.run("exit()")
    assert kernel.manager.provisioner.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize(
    ("kill", "number"),
    [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.kill, signal.SIGTERM)],
)
def test_nothing_outlives_a_killed_kernel(kernel, kill, number):
    kernel.reset()
    start_family(kernel)
    kernel.wait_for_output(kernel.send("print('busy'); import time; time.sleep(1000)"), "busy")
    processes = kernel.descendants()
    kill(kernel.pid, number)
    wait_until(lambda: have_ended(processes), "every descendant to end")


def test_a_hangup_ends_the_kernel_unless_it_was_started_under_nohup(start_kernel):
    plain, detached = start_kernel(), start_kernel(prefix=["nohup"])
    detached.run("x = 1")
    for kernel in detached, plain:
        os.kill(kernel.pid, signal.SIGHUP)
    wait_until(lambda: not plain.manager.is_alive(), "the kernel to end")
    assert detached.manager.is_alive() and detached.value("x") == 1


def test_the_sweeper_holds_nothing_of_the_kernels(kernel):
    (sweeper,) = kernel.descendants_named("afresh-sweeper")
    assert sweeper.num_fds() == 1


def test_a_killed_kernel_leaves_another_kernels_processes_alone(start_kernel):
    doomed, other = start_kernel(), start_kernel()
    theirs, processes = start_family(other), doomed.descendants()
    os.kill(doomed.pid, signal.SIGKILL)
    wait_until(lambda: have_ended(processes), "every descendant to end")
    assert all(is_running(process.pid) for process in theirs)


def test_kernel_ends_with_its_launcher(connection):
    code = """
import sys, jupyter_client
kernel = jupyter_client.launch_kernel([sys.executable, "-m", "afresh", "-f", sys.argv[1]])
client = jupyter_client.BlockingKernelClient(connection_file=sys.argv[1])
client.load_connection_file()
client.kernel_info(reply=True)
print(flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, connection], **pipes) as launcher:
        launcher.stdout.readline()
        processes = psutil.Process(launcher.pid).children(recursive=True)
        launcher.kill()
    assert processes
    wait_until(lambda: have_ended(processes), "the kernel to end")


@pytest.mark.parametrize("prefix", [[], FINITE_LOCKS], ids=["marked", "unmarked"])
def test_reset_ends_and_names_every_descendant(start_kernel, prefix):
    kernel = start_kernel(prefix=prefix)
    family = start_family(kernel)
    before = kernel.status()
    names = [f"process {process.pid} ({' '.join(process.cmdline())})" for process in family]

    text = kernel.run("%reset_gpu --dry-run").text
    assert "nothing was reset" in text and all(name in text for name in names)
    assert kernel.status()["context_pid"] == before["context_pid"]
    assert all(is_running(process.pid) for process in family)

    text = kernel.run("%reset_gpu").text
    assert all(name in text for name in names)
    assert not any(map(psutil.pid_exists, [before["context_pid"], *(p.pid for p in family)]))


def test_a_crash_ends_every_descendant(kernel):
    family = start_family(kernel)
    assert kernel.execute("os.abort()").ename == "ContextDied"
    assert have_ended(family)


def test_a_finite_limit_on_locks_is_mentioned(start_kernel, capfd):
    start_kernel(prefix=FINITE_LOCKS)
    assert "ulimit -Hx" in capfd.readouterr().err


def test_quiet_reset_prints_nothing_and_status_follows_it(kernel):
    before = kernel.status()
    assert (before["kernel_pid"], before["generation"], before["clean"]) == (kernel.pid, 0, True)
    result = kernel.run("import os\nold = os.getpid()\n%reset_gpu --quiet\nnew = os.getpid()")
    assert not result.of_type("stream", "display_data")
    after = kernel.status()
    assert kernel.value("(old, new)") == (before["context_pid"], after["context_pid"])
    assert after["generation"] == 1 and after["context_pid"] != before["context_pid"]
    assert psutil.Process(after["host_pid"]).ppid() == kernel.pid


@pytest.mark.parametrize("closed", ["<&- >&-", "<&- >&- 2>&-"])
def test_nothing_outlives_a_kernel_that_was_started_with_closed_streams(start_kernel, closed):
    kernel = start_kernel(prefix=["sh", "-c", f'exec "$@" {closed}', "sh"])
    start_family(kernel)
    processes = kernel.descendants()
    os.kill(kernel.pid, signal.SIGKILL)
    wait_until(lambda: have_ended(processes), "every descendant to end")
