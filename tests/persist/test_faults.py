"""Each fault leaves the last whole state, or gives a clear error and changes nothing."""

import fcntl
import hashlib
import hmac
import os
import signal
import struct
import subprocess

import pytest

from afresh import _native
from states import files_of, listing, overwrite, run_script

SAVE = "import numpy as np\nX = np.arange(3e6); n = 1\n%save_state state"
KILLS = """
import os, random, signal, time, traceback
import afresh.persist.api, numpy as np

def in_a_fork(work):
    if (pid := os.fork()) == 0:
        try:
            os._exit(work() or 0)
        finally:
            traceback.print_exc()
            os._exit(99)
    return pid

def state(n):
    return {"n": n, "a": np.full(1 << 18, n), "b": np.full(1 << 17, n // 2), "c": [n] * 1000}

def save_on(n):
    while True:
        exec("afresh.save_state('state', quiet=True)", state(n) | {"afresh": afresh})
        os.write(finished, b".")
        n += 1

def check():
    found = {"afresh": afresh}
    exec("afresh.load_state('state', quiet=True)", found)
    assert all(np.array_equal(found[name], value) for name, value in state(found["n"]).items())
    assert found["n"] // 1000 == kill

exec("afresh.save_state('warm'), afresh.load_state('warm')", state(0) | {"afresh": afresh})
reader, finished = os.pipe()
caught_in_the_act = 0
for kill in range(200):
    pid = in_a_fork(lambda: save_on(1000 * kill))
    os.read(reader, 1)
    began = time.monotonic()
    os.read(reader, 1)
    time.sleep(random.uniform(0, time.monotonic() - began))
    os.kill(pid, signal.SIGKILL)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    os.write(finished, b"!")
    while os.read(reader, 1) != b"!":
        pass
    caught_in_the_act += len(os.listdir("state")) > 5
    assert os.waitpid(in_a_fork(check), 0)[1] == 0
assert caught_in_the_act > 10, caught_in_the_act
exec("afresh.save_state('state')", state(5) | {"afresh": afresh})
assert len(os.listdir("state")) == 5
"""
FILL_THE_DISK = """
import os, afresh, numpy as np
X = np.arange(1e6)
afresh.save_state("disk/state")
before = sorted(os.listdir("disk/state"))
X = np.arange(9e6)
{limit}
try:
    afresh.save_state("disk/state")
except afresh.StateError as error:
    print(error)
assert sorted(os.listdir("disk/state")) == before
afresh.load_state("disk/state")
assert np.array_equal(X, np.arange(1e6))
"""


def mounting(options, folder):
    """A prefix that gives a command a file system of its own at `disk`."""
    (folder / "disk").mkdir()
    prefix = ["unshare", "-rm", "sh", "-c", f'mount {options} none disk && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], cwd=folder).returncode:
        pytest.skip("this machine allows no user namespace to mount")
    return prefix


def test_kills_at_random_points_of_200_saves(tmp_path):
    run_script(tmp_path, KILLS)


def test_a_full_disk(tmp_path):
    prefix = mounting("-t tmpfs -o size=40m", tmp_path)
    done = run_script(tmp_path, FILL_THE_DISK.format(limit=""), prefix=prefix)
    assert "nothing was saved" in done.stdout and "No space left on device" in done.stdout


def test_a_limit_on_the_size_of_files(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
    assert "File too large" in run_script(tmp_path, FILL_THE_DISK.format(limit=limit)).stdout


@pytest.mark.parametrize(("kind", "is_mapped"), [("tmpfs", True), ("ramfs", False)])
def test_only_known_local_file_systems_are_mapped(tmp_path, kind, is_mapped):
    source = """
import afresh, numpy as np
X = np.arange(1e6)
afresh.save_state("disk/state", quiet=True), afresh.load_state("disk/state", quiet=True)
print(X[-1], ".piece" in open("/proc/self/maps").read())
"""
    done = run_script(tmp_path, source, prefix=mounting(f"-t {kind}", tmp_path))
    assert done.stdout == f"999999.0 {is_mapped}\n"


def test_two_kernels_on_one_path(start_kernel):
    source = """
import afresh, numpy as np
for turn in range(30):
    n = {number} + turn; X = np.full(1 << 18, n)
    afresh.save_state("state", quiet=True)
    afresh.load_state("state", quiet=True)
    assert (X == n).all()
"""
    kernels = start_kernel(), start_kernel()
    requests = [kernel.send(source.format(number=100 * n)) for n, kernel in enumerate(kernels)]
    for kernel, request in zip(kernels, requests, strict=True):
        result = kernel.collect(request)
        assert result.reply["status"] == "ok", result.traceback


def await_display(kernel, request, text):
    while text not in str(content := kernel.next_message(request)["content"]):
        assert content.get("execution_state") != "idle"


def test_waiting_is_shown_and_can_be_interrupted(kernel, tmp_path):
    kernel.run(SAVE + "\nn = 2")
    saved = files_of(tmp_path / "state")
    with open(tmp_path / "state/afresh-state.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for magic in "%save_state", "%load_state":
            request = kernel.send(f"{magic} state")
            await_display(kernel, request, "Waiting for another process")
            kernel.manager.interrupt_kernel()
            assert kernel.collect(request).ename == "KeyboardInterrupt"
    assert files_of(tmp_path / "state") == saved and kernel.value("n") == 2


def test_a_long_save_shows_progress_and_can_be_interrupted(kernel, tmp_path):
    """Pages that were never written to cost no memory, and equal pieces cost no disk."""
    kernel.run(SAVE)
    saved = files_of(tmp_path / "state")
    kernel.run("""
import mmap, ctypes
_ = mmap.mmap(-1, 1 << 38, mmap.MAP_PRIVATE | 0x4000, mmap.PROT_READ)  # MAP_NORESERVE
_.madvise(mmap.MADV_HUGEPAGE)
vast = np.frombuffer(_, np.uint8)
""")
    request = kernel.send("%save_state state")
    await_display(kernel, request, " of 256.0 GiB...")
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).ename == "KeyboardInterrupt"
    assert files_of(tmp_path / "state") == saved and kernel.status()["clean"]


def test_a_load_that_is_interrupted_or_crashes_changes_nothing(kernel, tmp_path):
    kernel.run("""
import os, time, typing
n = 1
class Box(typing.Generic[typing.AnyStr]): size = 1
class Slow:
    def __reduce__(self): return exec, ("import time; print('loading'); time.sleep(1000)",)
slow = Slow()
%save_state state
n = Box.size = 2
""")
    context = kernel.status()["context_pid"]
    for end in kernel.manager.interrupt_kernel, lambda: os.kill(context, signal.SIGKILL):
        request = kernel.send("%load_state state")
        kernel.wait_for_output(request, "loading")
        end()
        assert kernel.collect(request).ename in ("KeyboardInterrupt", "ContextDied")
        assert kernel.value("n, Box.size") == (2, 2)


def test_damage_is_named_and_a_save_mends_it(kernel, tmp_path):
    kernel.run(SAVE)
    state = tmp_path / "state"
    saved = files_of(state)
    for name, whole in filter(lambda entry: entry[1], saved.items()):
        flipped = bytearray(whole)
        flipped[len(whole) // 2] ^= 4
        for damaged in flipped, whole[:-1], b"":
            overwrite(state / name, damaged)
            result = kernel.execute("n = 2\n%load_state state --trust --missing-ok")
            assert result.ename == "StateError" and "it is damaged" in result.evalue
            assert name in result.evalue and kernel.value("n") == 2
            kernel.run("n = 1\n%save_state state")
            assert files_of(state).keys() == saved.keys()
    kernel.run("%load_state state")
    next(state.glob("*.piece")).unlink()
    assert "is missing" in listing(tmp_path, "state", "--verify").stderr
    assert "is missing" in kernel.execute("%load_state state").evalue


def test_a_newer_format_is_neither_loaded_nor_saved_over(kernel, tmp_path):
    kernel.run(SAVE)
    manifest = tmp_path / "state/manifest"
    body = bytearray(manifest.read_bytes()[:-48])
    struct.pack_into("<I", body, 12, 2)
    body += _native.digest(body)[::-1]
    key = (tmp_path / "data/afresh/state-key").read_bytes()
    overwrite(manifest, body + hmac.digest(key, body, hashlib.sha256))
    saved = files_of(tmp_path / "state")
    for magic in "%load_state", "%save_state":
        assert (
            "a newer afresh has written it, in format 2" in kernel.execute(f"{magic} state").evalue
        )
    assert files_of(tmp_path / "state") == saved


def test_someone_elses_state_needs_trust(start_kernel, tmp_path):
    theirs, ours = start_kernel(env={"XDG_DATA_HOME": str(tmp_path / "theirs")}), start_kernel()
    theirs.run("class Loud:\n    def __reduce__(self): return print, ('it ran',)\nloud = Loud()")
    theirs.run("%save_state state")
    for _with_and_without_a_key_of_our_own in range(2):
        result = ours.execute("%load_state state")
        assert "not signed with your key" in result.evalue and "--trust" in result.evalue
        assert result.stdout == ""
        ours.run("n = 1\n%save_state other")
    assert "Not signed" in listing(tmp_path, "state").stdout
    assert ours.run("%load_state state --trust").stdout == "it ran\n"

    overwrite(tmp_path / "data/afresh/state-key", b"short")
    assert "state-key, is damaged" in ours.execute("%save_state other").evalue


def test_a_missing_library_costs_only_what_needs_it(start_kernel, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/rare.py").write_text("class Model: pass")
    first, second = start_kernel(), start_kernel()
    first.run("""
import sys; sys.path.append("site-packages")
import numpy as np
early = [0]
import rare
model = rare.Model(); model.weights = np.arange(1e6); model.early = early
weights, results = model.weights, {"model": model}
class Mine(rare.Model): pass
late = [early, weights[1:]]
%save_state
""")
    second.run("model = 'live'")
    said = second.run("%load_state").text
    assert "Not loaded: rare, Mine, model, results (it needs rare, which is not installed)" in said
    assert second.value("model, late[0] is early, np.shares_memory(late[1], weights)") == (
        "live",
        True,
        True,
    )
    assert "it needs rare" in second.execute("results").evalue


def test_loading_changes_no_file(kernel, tmp_path):
    kernel.run("""
class Log:
    def __reduce__(self): return open, ("results.csv", "w")
log, n = Log(), 1
%save_state
""")
    (tmp_path / "results.csv").write_text("precious")
    assert "Not loaded: log (it would empty" in kernel.run("%load_state").text
    assert (tmp_path / "results.csv").read_text() == "precious"


def test_saving_harms_nothing_that_is_not_a_state(start_kernel, tmp_path):
    kernel, mine = start_kernel(), tmp_path / "mine"
    mine.mkdir()
    (mine / "manifest").write_text("mine")
    kernel.run(SAVE)
    assert "with other files, and not a state" in kernel.execute("%save_state mine").evalue
    assert "it is a file" in kernel.execute("%save_state mine/manifest").evalue
    assert "could not make" in kernel.execute("%save_state mine/manifest/state").evalue
    assert files_of(mine) == {"manifest": b"mine"}

    (tmp_path / "state/notes.piece").write_text("mine")
    kernel.run("X = -X\n%save_state state")
    assert (tmp_path / "state/notes.piece").exists()
    assert "no variable left" in start_kernel().execute("%save_state state").evalue
