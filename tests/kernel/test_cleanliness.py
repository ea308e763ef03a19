"""Whether a fork could take over from the context, and which snapshot that makes."""

import pytest

from client import Kernel, at_once

IMPORTS = "import asyncio, logging, os, socket, sqlite3, subprocess, threading, time"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("clean"))
    kernel.run(f"{IMPORTS}\nopen('text', 'w').close()")
    yield kernel
    kernel.stop()


@pytest.mark.parametrize(
    ("spoil", "why", "undo"),
    [
        (
            "done = threading.Event(); thread = threading.Thread(target=done.wait); thread.start()",
            "thread",
            "done.set(); thread.join(); time.sleep(0.1)",
        ),
        ("child = subprocess.Popen(['sleep', '1000'])", "child", "child.kill(); child.wait()"),
        ("child = subprocess.Popen(['true'])", "child", "child.wait()"),
        ("file = open('text', 'w')", "text is open", "file.close()"),
        ("file = open('text', 'a+')", "text is open", "file.close()"),
        ("port = socket.socket()", "socket", "port.close()"),
        ("ends = os.pipe()", "pipe", "for end in ends: os.close(end)"),
        ("db = sqlite3.connect('db'); db.execute('create table t(a)')", "db is open", "db.close()"),
        ("task = asyncio.ensure_future(asyncio.sleep(1000))", "asyncio", "task.cancel()"),
    ],
)
def test_what_a_fork_would_lack_makes_a_lifeboat(shared, spoil, why, undo):
    before = shared.status()
    shared.run(at_once(spoil))
    spoilt = shared.status()
    shared.run(undo)
    shared.run("pass")
    after = shared.status()
    assert not spoilt["clean"] and why in spoilt["why_not_clean"]
    assert spoilt["host_pid"] == before["host_pid"] and spoilt["lifeboat_pid"]
    assert after["clean"] and after["host_pid"] != before["host_pid"] and not after["lifeboat_pid"]


@pytest.mark.parametrize(
    "code",
    [
        "reader = open('text')",
        "log = open('log', 'a'); log.write('buffered')",
        "logging.getLogger('mine').addHandler(logging.FileHandler('log'))",
        "nothing = open(os.devnull, 'w')",
        "subprocess.run(['true'])",
        "!true",
        "await asyncio.sleep(0)",
        "import numpy as np; np.ones((500, 500)) @ np.ones((500, 500))",
    ],
)
def test_harmless_things_leave_it_clean(shared, code):
    before = shared.status()
    shared.run(code)
    after = shared.status()
    assert after["why_not_clean"] is None and after["host_pid"] != before["host_pid"]


def test_a_thread_that_c_started_counts(kernel):
    kernel.run("""
import ctypes
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
""")
    assert "started by libc" in kernel.status()["why_not_clean"]


def test_a_host_is_taken_between_statements(kernel):
    kernel.run("import colorsys\nwriter = open('out', 'w')")
    status = kernel.status()
    assert not status["clean"] and status["host_taken_after"] == "line 1 of cell 1"
