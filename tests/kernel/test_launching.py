"""Starting the kernel by hand, and what it takes from IPython's profile."""

import contextlib
import json
import os
import signal
import stat
import subprocess
import sys

import pytest
from jupyter_client import BlockingKernelClient

from client import ROOT, TIMEOUT, afresh_spec, ipykernel_spec, wait_until


@contextlib.contextmanager
def launched(folder, *arguments):
    places = {"JUPYTER_RUNTIME_DIR": str(folder / "runtime"), "IPYTHONDIR": str(folder)}
    command = [sys.executable, "-m", "afresh", *arguments]
    options = {"cwd": folder, "env": os.environ | places, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def ports_in_use(path):
    client = BlockingKernelClient(connection_file=str(path))
    client.load_connection_file()
    client.start_channels()
    try:
        reply = client.execute("%cd /\n%reset_gpu", reply=True, timeout=TIMEOUT)
        assert reply["content"]["status"] == "ok"
        client.shell_channel.send(client.session.msg("connect_request"))
        return client.get_shell_msg(timeout=TIMEOUT)["content"]
    finally:
        client.stop_channels()


@pytest.mark.parametrize(
    ("arguments", "place", "ending"),
    [
        ([], "runtime/kernel-{pid}.json", signal.SIGQUIT),
        (["-f", "mine.json"], "runtime/mine.json", signal.SIGKILL),
        (["-f", "new/mine.json", "--transport=ipc", "--ip=s"], "new/mine.json", signal.SIGTERM),
    ],
)
def test_it_writes_a_connection_file_and_removes_it(
    tmp_path, monkeypatch, arguments, place, ending
):
    with launched(tmp_path, *arguments) as process:
        path = tmp_path / place.format(pid=process.pid)
        process.stdout.readline()
        assert process.stdout.readline().split() == ["jupyter", "console", "--existing", str(path)]
        fields = json.loads(path.read_text())
        assert stat.S_IMODE(path.stat().st_mode) == 0o600 and len(fields["key"]) >= 32
        monkeypatch.chdir(tmp_path)
        assert ports_in_use(path)["hb_port"] == fields["hb_port"]
        process.send_signal(ending)
        wait_until(lambda: not path.exists() and not any(tmp_path.glob("s-*")), "it to be removed")


def test_it_fills_in_the_ports_that_a_file_leaves_open(tmp_path):
    path = tmp_path / "given.json"
    path.write_text(json.dumps({"key": "mine", "shell_port": 0, "kernel_name": "kept"}))
    with launched(tmp_path, "-f", path.name):
        wait_until(lambda: json.loads(path.read_text())["shell_port"], "the ports")
        assert ports_in_use(path)["status"] == "ok"
    assert json.loads(path.read_text()).items() >= {("key", "mine"), ("kernel_name", "kept")}


SURROUNDINGS = """
import os, signal, sys
def surroundings():
    files = [os.readlink(f"/proc/self/fd/{number}").partition("[")[0] for number in range(6)]
    variables = {name: value for name, value in os.environ.items() if name.startswith("AFRESH")}
    mask = list(signal.pthread_sigmask(signal.SIG_BLOCK, ()))
    return files, variables, mask, sys.path, sys.argv[:2], tuple(sys.flags), sys.__stdin__.read()
"""


def is_launchers_fork(kernel):
    return kernel.value("__import__('sys').orig_argv[1]") != "-c"


def test_the_launchers_fork_is_as_a_new_interpreter_would_be(start_kernel):
    with_option = afresh_spec()
    with_option["argv"].insert(1, "-O")
    kernels = start_kernel(), start_kernel(spec=with_option)
    assert [is_launchers_fork(kernel) for kernel in kernels] == [True, False]
    for kernel in kernels:
        kernel.run(SURROUNDINGS)
    assert kernels[0].value("surroundings()") == kernels[1].value("surroundings()")


@pytest.mark.parametrize(
    "line",
    [
        "log = open('log', 'a')",
        "import _thread, time; _thread.start_new_thread(time.sleep, (1000,))",
        "import os; os.register_at_fork(after_in_child=lambda: os._exit(1))",
    ],
    ids=["file", "thread", "dies"],
)
def test_a_launcher_that_cannot_be_forked_still_starts_a_kernel(start_kernel, tmp_path, line):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(f"import sys\nif '-m' in sys.orig_argv:\n    {line}")
    kernel = start_kernel(env={"PYTHONPATH": f"{site}:{ROOT / 'runtime'}"})
    assert not is_launchers_fork(kernel)


def test_a_neighbour_does_not_shadow_the_standard_library(start_kernel, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit")
    assert is_launchers_fork(start_kernel())
    (tmp_path / "keyword.py").write_text("iskeyword = ().__contains__")  # `-m` itself imports it
    assert start_kernel().value("__import__('keyword').iskeyword('if')")


PROFILE = {
    "ipython_config.py": "c.InteractiveShellApp.exec_lines = ['order.append(\"exec_lines\")']\n"
    "c.InteractiveShell.ast_node_interactivity = 'all'",
    "ipython_kernel_config.py": "c.IPKernelApp.extensions = ['greeter', 'autoreload']",
    "startup/1.py": "order = ['1.py']",
    "startup/2.ipy": "%precision 2\norder.append('2.ipy')",
    "../../greeter.py": "def load_ipython_extension(shell):\n"
    "    shell.register_magic_function(lambda line: f'hello {line}', magic_name='greet')",
}


def test_a_profile_does_what_it_does_on_ipykernel(start_kernel, tmp_path):
    for name, text in PROFILE.items():
        (path := tmp_path / ".ipython/profile_work" / name).parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(text)
    seen = []
    for spec, reset in (ipykernel_spec(), ""), (afresh_spec(), "%reset_gpu"):
        spec["argv"].append("--profile=work")
        kernel = start_kernel(spec=spec, env={"JPY_SESSION_NAME": "a.ipynb"})
        code = "order; 1 / 3; __session__; sorted(get_ipython().extension_manager.loaded)\n"
        seen.append([kernel.run(f"{code}%who_ls\n%greet you").text])
        kernel.run(reset)
        seen[-1].append(kernel.run(f"{code}%who_ls\n%greet you").text)
    assert seen[0] == seen[1] and "['1.py', '2.ipy', 'exec_lines']\n0.33" in seen[1][1]
    assert (tmp_path / ".ipython/profile_work/history.sqlite").exists()
