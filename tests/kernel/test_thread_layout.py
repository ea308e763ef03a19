"""Start-up measures where libc keeps a thread's id (runtime/snapshot/clone.c)."""

import subprocess
import sys
import threading

import pytest

OWN_PIDS = "unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"
# The next thread's id is then the upper half of the pointers that its descriptor starts with.
PROGRAM = """
import pathlib, threading
from afresh import _native
pathlib.Path("/proc/sys/kernel/ns_last_pid").write_text(str((threading.get_ident() >> 32) - 1))
_native.calibrate()
"""


def test_an_id_that_is_also_half_of_an_address():
    choose_a_pid = "sh", "-c", f"echo {threading.get_ident() >> 32} >/proc/sys/kernel/ns_last_pid"
    if subprocess.run([*OWN_PIDS, *choose_a_pid], capture_output=True).returncode:
        pytest.skip("it needs a namespace in which to choose the next pid")
    done = subprocess.run([*OWN_PIDS, sys.executable, "-c", PROGRAM], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
