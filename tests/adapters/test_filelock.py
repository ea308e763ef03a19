"""filelock disowns its locks in a process with another id."""

import pytest

from frameworks import crash, reset

SET_UP = """
import afresh, filelock, subprocess
def is_free(): return subprocess.run(["flock", "-n", "x.lock", "true"]).returncode == 0
def use():
    with lock: assert lock.is_locked and not is_free()
    return not lock.is_locked and is_free()
"""
MAKE = "lock = filelock.FileLock('x.lock', timeout=5)"


@pytest.fixture(params=["in the host", "made later"])
def notebook(request, kernel):
    kernel.run(SET_UP)
    if request.param == "made later":
        kernel.make_unclean()
    kernel.run(MAKE)
    return kernel


def test_a_lock_is_held_after_a_reset_if_it_was_before(notebook):
    notebook.run("lock.acquire();")
    reset(notebook)
    assert notebook.value("lock.is_locked, is_free()") == (True, False)
    notebook.run("with lock: assert lock.lock_counter == 2")
    notebook.run("""
try: afresh.isolated(lambda: lock.release())()
except Exception as error: refusal = str(error)""")
    assert "file lock" in notebook.value("refusal")
    assert notebook.value("lock.is_locked, is_free()") == (True, False)
    notebook.run("lock.release()")
    assert notebook.value("is_free()")
    reset(notebook)
    assert notebook.value("use(), afresh.isolated(use)()") == (True, True)


def test_a_lock_does_not_seem_held_after_a_crash(notebook):
    notebook.run("lock.acquire();")
    crash(notebook)
    assert notebook.value("'lock' not in globals() or lock.is_locked != is_free()")


def test_a_fork_of_the_users_does_not_own_a_lock(notebook):
    reset(notebook)
    notebook.run("""
import os
with lock:
    if (pid := os.fork()) == 0: os._exit(lock.is_locked)
    status = os.waitpid(pid, 0)[1]""")
    assert notebook.value("status") == 0


def test_a_soft_lock_that_is_held_is_released(notebook):
    notebook.run("soft = filelock.SoftFileLock('soft.lock'); soft.acquire();")
    assert "soft" in reset(notebook)["released"]


def test_blocks_and_trials_use_a_lock_and_a_block_refuses_a_held_one(place):
    place.run(
        SET_UP,
        MAKE,
        """
        for _ in range(8):
            with afresh.gpu_scope(): worked = use()
        assert worked and use() and afresh.isolated(use)()
        with afresh.gpu_scope(): lock.acquire()
        assert lock.is_locked and not is_free()
        def block():
            with afresh.gpu_scope(): pass
        try: block()
        except afresh.ResetError as error: refusal = str(error)
        assert "the file lock x.lock" in refusal and lock.is_locked and not is_free()
        lock.release()
        assert use()
        """,
    )
