"""Parked copies do no harm, to the running context or to the files that it works on."""

import fcntl
import os
import signal
import socket
import sqlite3
import subprocess
import zipfile

import h5py
import psutil
import pytest

from client import is_running, wait_until


@pytest.fixture(params=["%reset_gpu", "import os; os.abort()"], ids=["reset", "crash"])
def replace_context(kernel, request):
    def replace():
        generation = kernel.status()["generation"]
        kernel.execute(request.param)
        assert kernel.status()["generation"] == generation + 1

    return replace


def run_unseen(kernel, code):
    """No snapshot follows a silent cell, so the copy from before it is still parked."""
    kernel.run(code, silent=True)


def test_a_copy_holds_no_pipe_port_or_lock(kernel, tmp_path):
    kernel.run("""
import h5py, socket, subprocess
cat = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
server = socket.create_server(("127.0.0.1", 0))
port = server.getsockname()[1]
written = h5py.File("data.h5", "w")
""")
    lifeboat = kernel.status()["lifeboat_pid"]
    run_unseen(kernel, "assert cat.communicate(b'x', timeout=60)[0] == b'x'")
    run_unseen(kernel, "server.close(); written.close()")
    socket.create_server(("127.0.0.1", kernel.value("port"))).close()
    h5py.File(tmp_path / "data.h5", "r+").close()
    assert is_running(lifeboat)


@pytest.mark.parametrize(("mode", "access"), [("rb", "READ"), ("r+b", "WRITE")])
def test_a_copy_holds_no_lock_on_a_mapped_file(kernel, tmp_path, mode, access):
    (tmp_path / "mapped").write_bytes(b"a" * 4096 + b"b" * 4096)
    kernel.run(f"""
import fcntl, mmap
file = open("mapped", "{mode}")
fcntl.flock(file, fcntl.LOCK_EX)
view = mmap.mmap(file.fileno(), 4096, access=mmap.ACCESS_{access}, offset=4096)
""")
    run_unseen(kernel, "view.close(); file.close()")
    with open(tmp_path / "mapped") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if mode == "rb":
        kernel.execute("import os; os.abort()")
        assert kernel.value("view[:1]") == b"b"


def test_stale_writers_never_touch_finished_files(kernel, tmp_path):
    kernel.run("""
import h5py, os, sqlite3, zipfile
store, archive = h5py.File("data.h5", "w"), zipfile.ZipFile("data.zip", "w")
db = sqlite3.connect("data.db")
store["first"] = [1]; archive.writestr("first", "1")
db.execute("create table t(a)"); db.execute("insert into t values (0)")
""")
    finish = """
store["second"] = [2]; archive.writestr("second", "2")
db.executemany("insert into t values (?)", [(i,) for i in range(5000)]); db.commit()
store.close(); archive.close(); db.close(); os.abort()
"""
    assert kernel.execute(finish).ename == "ContextDied"
    assert {"store", "archive", "db"} <= kernel.status()["released"].keys()
    kernel.run("import gc; gc.collect()")
    kernel.reset()
    kernel.stop()
    with (
        h5py.File(tmp_path / "data.h5") as store,
        zipfile.ZipFile(tmp_path / "data.zip") as archive,
    ):
        assert list(store) == archive.namelist() == ["first", "second"]
        assert archive.testzip() is None
    db = sqlite3.connect(tmp_path / "data.db")
    assert db.execute("select count(*) from t").fetchone() == (5001,)
    db.close()


def test_a_revived_reader_is_where_its_copy_left_it(kernel, tmp_path):
    (tmp_path / "lines").write_text("".join(f"line {i}\n" for i in range(50_000)))
    kernel.run("import os; reader = open('lines'); reader.readline()")
    for _ in range(2):  # the second context is a fork of the same host as the third
        assert kernel.execute("reader.read(100_000); os.abort()").ename == "ContextDied"
    assert kernel.value("reader.readlines() == [f'line {i}\\n' for i in range(1, 50_000)]")


def test_copies_are_not_the_contexts_children(kernel):
    kernel.run("import os")
    kernel.make_unclean()
    assert kernel.execute("os.wait()").ename == "ChildProcessError"
    status = kernel.status()
    for role in "host", "lifeboat", "context":
        assert psutil.Process(status[f"{role}_pid"]).ppid() == kernel.pid


def test_a_job_is_released_rather_than_given_a_false_exit_code(kernel, replace_context):
    kernel.run("import subprocess; job = subprocess.Popen('sleep 1000; exit 7', shell=True)")
    replace_context()
    assert kernel.execute("job.wait()").ename == "NameError"


def test_the_context_keeps_its_pid_threads_and_children(kernel):
    kernel.run("""
import os, subprocess
from concurrent.futures import ThreadPoolExecutor
pid, pool = os.getpid(), ThreadPoolExecutor(1)
job = subprocess.Popen("read line; exit 7", shell=True, stdin=subprocess.PIPE)
pool.submit(int).result()
""")
    kernel.run("job.stdin.close()")
    assert kernel.value("(os.getpid() - pid, pool.submit(abs, -1).result(), job.wait())") == (
        0,
        1,
        7,
    )


def test_snapshots_run_no_fork_handlers_beside_a_busy_blas_thread(kernel):
    kernel.run("""
import os, threading
import numpy as np
calls = []
os.register_at_fork(before=lambda: calls.append(1), after_in_parent=lambda: calls.append(2))
def multiply():
    while True:
        np.ones((200, 200)) @ np.ones((200, 200))
threading.Thread(target=multiply, daemon=True).start()
""")
    for i in range(20):
        kernel.run(f"last = {i}")
    assert kernel.value("calls") == []
    assert kernel.execute("os.abort()").ename == "ContextDied"
    assert kernel.value("last") == 19


def test_a_lifeboat_never_waits_for_a_pending_jax_array(kernel):
    kernel.run("import os, jax, jax.numpy as jnp")
    kernel.run("""
plain = [1, 2]
work = jax.jit(lambda x: jax.lax.fori_loop(0, 10**6, lambda _, y: jnp.sin(y @ y), x))
pending = work(jnp.eye(300))
""")
    result = kernel.execute("os.abort()")
    assert result.ename == "ContextDied" and "fork" not in result.stderr
    assert kernel.value("plain") == [1, 2]
    assert "pending" in kernel.status()["released"]


def test_a_reset_flushes_writers_and_finalises_nothing(kernel, tmp_path):
    kernel.run("""
import os, tempfile
folder = tempfile.TemporaryDirectory(dir=".")
class Noisy:
    def __del__(self):
        open("finalised", "w").close()
noisy = Noisy()
""")
    kernel.run("writer = open('out', 'w'); writer.write('buffered'); noisy.changed = True")
    for _ in range(2):
        kernel.reset()
        kernel.run("import gc; gc.collect()")
    assert (tmp_path / "out").read_text() == "buffered"
    assert kernel.value("os.path.isdir(folder.name) and noisy.changed")
    assert not (tmp_path / "finalised").exists()


def test_a_log_is_never_written_twice(kernel, tmp_path, replace_context):
    kernel.run("log = open('log', 'a'); log.write('one ')")
    replace_context()
    replace_context()
    kernel.stop()
    assert (tmp_path / "log").read_text() == "one "


def test_copies_ignore_signals_meant_for_the_context(kernel):
    kernel.run("kept = 1")
    kernel.make_unclean()
    status = kernel.status()
    for role in "host", "lifeboat":
        os.kill(status[f"{role}_pid"], signal.SIGINT)
    assert kernel.execute("import os; os.abort()").ename == "ContextDied"
    assert kernel.value("kept") == 1


def test_there_is_at_most_one_copy_of_each_kind(kernel):
    for i in range(20):
        kernel.make_unclean() if i == 10 else kernel.run("pass")
    kernel.status()
    # The host, the lifeboat, the context, the device monitor, the scribe and the sweeper.
    wait_until(lambda: len(kernel.descendants()) == 6, "superseded copies to go")


def test_a_child_that_a_cell_forks_ends_with_the_cell(kernel):
    kernel.run("""
import os, sys
if (child := os.fork()) == 0:
    (notes := open("notes.txt", "w")).write("unflushed")
    sys.exit(3)
code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
""")
    assert kernel.value("code") == 3 and (kernel.folder / "notes.txt").read_text() == "unflushed"


IN_THE_LOADER = r"""
#define _GNU_SOURCE
#include <link.h>
#include <unistd.h>

static int linger(struct dl_phdr_info *library, size_t size, void *data)
{
    usleep(2000);
    return 1;
}

/* Past the snapshot after the cell, and short of the last attempt. */
void hold_the_lock_mostly(void)
{
    for (int turn = 0; turn < 60; turn++) {
        dl_iterate_phdr(linger, NULL);
        usleep(100);
    }
}
"""


def test_no_lifeboat_is_taken_while_a_thread_holds_the_loaders_lock(kernel, tmp_path):
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "holder.so"]
    subprocess.run(compiler, input=IN_THE_LOADER, text=True, check=True)
    kernel.run("import ctypes, os, threading")
    kernel.run("hold = ctypes.CDLL('./holder.so').hold_the_lock_mostly")
    for turn in range(3):
        kernel.run(f"latest = {turn}; threading.Thread(target=hold).start()")
        assert kernel.execute("os.abort()").ename == "ContextDied"
        assert kernel.value("latest") == turn


def test_a_file_that_is_named_after_the_vendor_is_no_device(kernel, tmp_path, replace_context):
    (tmp_path / "nvidia_prices").write_bytes(b"123")
    kernel.run("""
import mmap
file = open("nvidia_prices", "rb")
view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
""")
    replace_context()
    assert kernel.value("view[:]") == b"123"
