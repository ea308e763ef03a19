"""Crashes, signals and refusals."""

import contextlib
import os
import signal

import psutil
import pytest

from client import is_running, wait_until
from test_scope_state import IMPORTS, in_kernels, in_script

THREAD = "threading.Thread(target=time.sleep, args=(999,), daemon=True, name='poller').start()"


def test_a_crash_leaves_all_as_it_was_on_entry(place):
    stdout, _ = place.run(
        IMPORTS,
        """
        import ctypes, subprocess
        def main():
            open("in.txt", "w").write("a" * 9000 + "b" * 9000)
            X, log, n, text = np.zeros(3), [], 0, open("in.txt", "rb", buffering=0)
            try:
                with scope():
                    X += 1; log.append(1); n = 1; text.read(9000); os.environ["LOST"] = "1"
                    print(subprocess.Popen(["sleep", "999"], start_new_session=True).pid)
                    ctypes.string_at(0)
            except afresh.ContextDied as error:
                assert "SIGSEGV" in str(error) and " in main" in str(error.__cause__), error
            else:
                raise AssertionError
            assert (X.sum(), log, n, text.read(1)) == (0, [], 0, b"a") and "LOST" not in os.environ
            with raises(afresh.ContextDied, "exited with code 3"), scope():
                os._exit(3)
            with scope(): n = 2
            assert n == 2
        main()
        """,
    )
    assert not is_running(int(stdout))


@in_script
def test_a_death_on_the_way_back_leaves_all_as_it_was(place):
    (place.folder / "helper.py").write_text("VALUE = 1")
    place.run(
        IMPORTS,
        """
        import zlib
        def kill(pid): os.kill(pid, 9)
        class Fatal:
            def __init__(self): self.handle = zlib.compressobj()
            def __reduce__(self): return kill, (os.getpid(),)
        X = np.zeros(3)
        with raises(afresh.ContextDied, "SIGKILL"), scope():
            import helper
            X += 1; os.environ["LOST"] = "1"; fatal = Fatal()
        import helper
        assert X.sum() == 0 and "LOST" not in os.environ and helper.VALUE == 1
        """,
    )


WAITING = f"""{IMPORTS}
import signal, subprocess, time
def main():
    turns = []
    try:
        with scope():
            turns.append(1)
            child = subprocess.Popen(["sleep", "999"], start_new_session=True).pid
            try:
                print("ready", os.getpid(), child, flush=True)
                time.sleep(999)
            finally:
                time.sleep(0.5)  # in which a second interrupt would land
                turns.append(2)
    except (KeyboardInterrupt, SystemExit) as error:
        print(type(error).__name__, turns)
"""


@in_script
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_block_once(place, send, number):
    source = f"{WAITING}\nsignal.signal(signal.SIGUSR1, lambda *_: sys.exit(1))\nmain()"
    with place.start(source, start_new_session=True) as process:
        pids = process.stdout.readline().split()[1:]
        send(process.pid, number)
        kind = "KeyboardInterrupt" if number == signal.SIGINT else "SystemExit"
        assert process.communicate()[0] == f"{kind} [1, 2]\n"
    assert process.returncode == 0 and not any(is_running(int(pid)) for pid in pids)


@in_script
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_process_outlives_the_program(place, number):
    with place.start(f"{WAITING}\nmain()") as process:
        pids = process.stdout.readline().split()[1:]
        assert len(psutil.Process(process.pid).children(recursive=True)) == 2
        process.send_signal(number)
        assert process.wait() == -number
    wait_until(lambda: not any(is_running(int(pid)) for pid in pids))


@in_script
def test_no_rehearsal_outlives_the_program(place):
    source = """
import time, zlib
def load():
    os.write(telling, b"%d\\n" % os.getpid())
    time.sleep(999)
class Slow:
    def __init__(self): self.handle = zlib.compressobj()
    def __reduce__(self): return load, ()
telling = os.dup(1)
with scope(): slow = Slow()
"""
    with place.start(IMPORTS + source) as process:
        rehearsal = psutil.Process(int(process.stdout.readline()))
        assert rehearsal.ppid() == process.pid
        process.kill()
    try:
        wait_until(lambda: not is_running(rehearsal.pid))
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            rehearsal.kill()


@in_script
def test_a_default_timeout_for_sockets_skips_no_rehearsal(place):
    place.run(
        IMPORTS,
        """
        import socket, zlib
        class Fatal:
            def __init__(self): self.handle = zlib.compressobj()
            def __reduce__(self): return os._exit, (7,)
        socket.setdefaulttimeout(0)
        with contextlib.suppress(afresh.ResetError), scope():
            fatal = Fatal()
        assert "fatal" not in globals()
        """,
    )


@in_kernels
def test_jupyters_interrupt(place):
    place.run(WAITING)
    request = place.kernel.send("main()")
    place.kernel.wait_for_output(request, "ready")
    place.kernel.manager.interrupt_kernel()
    assert place.kernel.collect(request).stdout.endswith("KeyboardInterrupt [1, 2]\n")


@in_script
def test_exit_and_fork_in_a_block(place):
    source = """
    import atexit, multiprocessing
    atexit.register(print, "at exit")
    def square(n): return n * n
    try:
        with scope():
            atexit.register(print, "registered inside")
            with multiprocessing.get_context("fork").Pool(2) as pool:
                squares = pool.map(square, range(4))
            sys.exit(5)
    finally:
        print(squares)
    """
    with place.start(IMPORTS.replace("\n", "\n    ") + source) as process:
        assert process.communicate()[0] == "[0, 1, 4, 9]\nregistered inside\nat exit\n"
    assert process.returncode == 5


def test_where_it_cannot_work_it_raises_before_the_block(place):
    place.run(
        IMPORTS,
        f"""
        import gzip, h5py, sqlite3, subprocess, threading, time
        ran = []
        def attempt(text, **options):
            with raises(afresh.ResetError, text), scope(**options):
                ran.append(text)
        def yielding():
            with scope():
                ran.append("yield")
                yield
        def main():
            with raises(afresh.ResetError, "`yield`"): next(yielding())
            with raises(afresh.ResetError, "ExitStack"):
                contextlib.ExitStack().enter_context(scope())
            with raises(TypeError, "keep takes the names"): scope(keep=[np.zeros(1)])
            with raises(TypeError, "device must be"): scope(device=1.5)
            attempt("'modle'", keep="modle")
            attempt("GPU", device=7)
            with gzip.open("log.gz", "wt"): attempt("is open for writing")
            with h5py.File("data.h5", "w"): attempt("is open for writing")
            with contextlib.closing(sqlite3.connect("a.db")) as database, database:
                database.execute("create table t (n)"); database.execute("insert into t values (1)")
                attempt("SQLite transaction")
            with subprocess.Popen("cat", stdin=subprocess.PIPE): attempt("(cat)")
            with subprocess.Popen("cat", stdin=subprocess.PIPE):
                __import__("gc").freeze(); attempt("(cat)"); __import__("gc").unfreeze()
            with scope(): works = True
            {THREAD}
            attempt("the thread poller of time is running. ")
            attempt("@afresh.isolated")
            assert works and not ran
        main()
        """,
    )


@pytest.mark.parametrize("place", ["afresh"], indirect=True)
def test_at_the_top_of_an_unclean_cell_a_reset_follows_the_block(place):
    place.run(
        IMPORTS + "import threading, time; from afresh import gpu_scope",
        f"""
        log = []
        for turn in range(4):
            {THREAD}
            before = os.getpid()
            try:
                with gpu_scope(quiet=True):
                    log.append(os.getpid() == before)
                    if turn == 0: continue
                    if turn == 1: raise ValueError("inside")
                    if turn == 2: break
            except ValueError as error:
                log.append(str(error))
            finally:
                log.append(os.getpid() != before and threading.active_count())
        assert log == [True, 1, True, "inside", 1, True, 1] and turn == 2, log
        """,
    )
    crashed = place.kernel.execute(f"{THREAD}\nn = 1\nwith gpu_scope():\n    n = 2\n    os.abort()")
    assert crashed.ename == "ContextDied" and place.kernel.value("n") == 1
