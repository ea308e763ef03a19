"""What a reset cannot copy: it is kept in the host or released, and named either way."""

import csv
import gzip
import sqlite3
import tarfile
import zipfile
from pathlib import Path

import h5py
import pytest

COUNTER = "def count(start):\n    while True:\n        yield start\n        start += 1\n"
NOT_IN_HOST = "rebound lock box reader pair child proxy part shared mapped deep"


def test_unpicklables_in_the_host_are_kept(kernel):
    (kernel.folder / "lines").write_text("".join(f"line {n}\n" for n in range(5000)))
    kernel.run(f"{COUNTER}import threading\nnumbers = count(5); next(numbers)")
    kernel.run("file = open('lines'); file.readline(); box = dict(lock=threading.Lock())")
    kernel.make_unclean()
    kernel.run("box['new'] = alias = box['lock']")
    report = kernel.reset()
    assert (report["stale"], report["released"]) == ([], {})
    assert kernel.value("(next(numbers), file.readline(), alias is box['lock'])") == (
        *(6, "line 1\n", True),
    )


def test_those_that_may_have_changed_are_named_with_their_cell(kernel):
    (kernel.folder / "lines").write_text("".join(f"line {n}\n" for n in range(5000)))
    kernel.run(
        f"{COUNTER}import hashlib\nnumbers = count(5); idle = count(0); file = open('lines')"
    )
    kernel.run("digest = hashlib.md5(); holder = [numbers]")
    kernel.make_unclean()
    kernel.run("next(numbers); file.read(30000); digest.update(b'x')")
    text = kernel.run("%reset_gpu").text
    assert sorted(kernel.status()["last_reset"]["stale"]) == ["digest", "file", "holder", "numbers"]
    assert "as of cell 2" in text
    assert kernel.value("(next(numbers), file.readline())") == (5, "line 0\n")


def test_a_quiet_reset_names_them_once(kernel):
    kernel.run("import hashlib; digest = hashlib.md5()")
    told = []
    for _ in range(2):
        kernel.make_unclean()
        told.append(kernel.run("digest.update(b'x')\n%reset_gpu --quiet").stderr)
    assert told == ["afresh: Kept as of cell 1, and may have changed since: digest.\n", ""]


def test_a_random_generator_is_never_replayed(kernel):
    kernel.run("import random\norder = (n for n in random.sample(range(50), 50)); seen = []")
    for _ in range(2):
        kernel.run("seen += [next(order) for _ in range(10)]")
        assert not kernel.reset()["stale"]
    assert kernel.value("sorted([*seen, *order])") == list(range(50))


def test_a_later_object_at_the_same_address_is_not_taken_for_the_hosts(kernel):
    kernel.run(f"{COUNTER}old = [count(0) for _ in range(50)]; addresses = set(map(id, old))")
    kernel.make_unclean()
    kernel.run(
        "del old; new = next(g for g in [count(9) for _ in range(999)] if id(g) in addresses)"
    )
    assert list(kernel.reset()["released"]) == ["new"]


def test_unpicklables_made_after_the_host_are_released(kernel):
    kernel.run("rebound = 'the host has this'; box = [1]")
    kernel.make_unclean()
    kernel.run(
        f"{COUNTER}import mmap, os, socket, subprocess, threading, weakref, numpy as np\n"
        "rebound = count(0); lock = threading.Lock(); box.append(lock); reader = open(os.devnull)\n"
        "pair = socket.socketpair(); child = subprocess.Popen(['sleep', '1000']); fine = [1]\n"
        "proxy = weakref.proxy(count); part = memoryview(bytearray(4))[1:]\n"
        "shared = np.frombuffer(mmap.mmap(-1, 8))\n"
        "np.save('a.npy', [1]); mapped = np.load('a.npy', 'r'); os.remove('a.npy')\n"
        "np.save('a.npy', [2])\n"
        "deep = None\nfor _ in range(100_000): deep = [deep]"
    )
    child = kernel.value("child.pid")
    report = kernel.reset()
    names = NOT_IN_HOST.split()
    assert sorted(report["released"]) == sorted(names)
    assert any(str(child) in line for line in report["ended"])
    assert kernel.value(f"([name for name in {names} if name in globals()], fine)") == ([], [1])


def test_a_released_name_says_why_until_it_is_rebound(kernel):
    kernel.make_unclean()
    kernel.run("lazy = (n for n in [1])")
    kernel.run("def use(): return lazy")
    kernel.reset()
    kernel.reset()
    for cell in ("lazy", "use()"):
        result = kernel.execute(cell)
        assert result.ename == "NameError"
        assert "reset 1" in result.evalue and "made in cell 2" in result.evalue
    kernel.run("lazy = 1")
    kernel.run("del lazy")
    assert kernel.execute("lazy").evalue == "name 'lazy' is not defined"


def test_outputs_keep_host_values_and_drop_the_others_quietly(kernel):
    kernel.run("[1]")
    kernel.make_unclean()
    kernel.run("(n for n in [1])")
    kernel.run("Out[1].append(2); data = dict(a=1); data")
    kernel.execute("def fail(): raise ValueError(n for n in [1])\nfail()")
    report = kernel.reset()
    assert (report["released"], report["problems"]) == ({}, [])
    assert kernel.value("(Out, _1 is Out[1], _ is data is _4)") == (
        {1: [1, 2], 4: {"a": 1}},
        True,
        True,
    )
    kernel.run("7")
    assert kernel.value("(_, __)") == (7, {"a": 1})


WRITERS = """
import csv, gzip, h5py, sqlite3, tarfile, zipfile
text = open("text", "w"); text.write("text")
table = csv.writer(gzip.open("table.gz", "wt")); table.writerow([1, 2])
packed = gzip.open("packed.gz", "wb"); packed.write(b"packed")
archive = zipfile.ZipFile("archive.zip", "w"); archive.writestr("one", "1")
member = archive.open("two", "w"); member.write(b"2")
tar = tarfile.open("tar.tgz", "w:gz"); tar.addfile(tarfile.TarInfo("empty"))
store = h5py.File("store.h5", "w"); store["x"] = [1, 2]
dataset = h5py.File("dataset.h5", "w").create_dataset("x", data=[1, 2])
database = sqlite3.connect("database")
database.execute("create table t as select 1"); database.execute("insert into t values (2)");
"""


@pytest.mark.parametrize("snapshots", ["on", "off"])
def test_writers_are_flushed_and_closed(start_kernel, snapshots):
    kernel = start_kernel(env={"AFRESH_SNAPSHOTS": snapshots})
    kernel.run(WRITERS)
    report, folder = kernel.reset(), kernel.folder
    names = "text table packed archive member tar store dataset database"
    assert sorted(report["released"]) == sorted(names.split())
    assert report["problems"] == ["An SQLite transaction was not committed, and was rolled back."]
    assert (folder / "text").read_text() == "text"
    with gzip.open(folder / "table.gz", "rt") as file:
        assert list(csv.reader(file)) == [["1", "2"]]
    assert gzip.decompress((folder / "packed.gz").read_bytes()) == b"packed"
    with zipfile.ZipFile(folder / "archive.zip") as archive:
        assert (archive.read("one"), archive.read("two")) == (b"1", b"2")
    with tarfile.open(folder / "tar.tgz") as tar:
        assert tar.getnames() == ["empty"]
    for name in ("store.h5", "dataset.h5"):
        with h5py.File(folder / name, "r+") as store:
            assert list(store["x"]) == [1, 2]
    assert sqlite3.connect(folder / "database").execute("select * from t").fetchall() == [(1,)]


def test_the_hosts_twin_of_a_compressed_log_writes_nothing(kernel):
    kernel.run("import gzip\nlog = gzip.open('log.gz', 'ab'); log.write(b'one ');")
    kernel.make_unclean()
    kernel.run("log.write(b'two');")
    assert list(kernel.reset()["released"]) == ["log"]
    kernel.run("import gc; gc.collect()")
    kernel.stop()
    assert gzip.decompress((kernel.folder / "log.gz").read_bytes()) == b"one two"


def test_the_hosts_twin_of_a_finished_generator_does_not_finish_again(kernel):
    kernel.run(
        "def work():\n    try: yield\n    finally: print('end', file=open('ends', 'a'))\n"
        "job = work(); next(job)"
    )
    kernel.make_unclean()
    kernel.run("del job")
    kernel.reset()
    kernel.run("import gc; gc.collect()")
    assert (kernel.folder / "ends").read_text() == "end\n"


def test_a_reset_leaves_no_named_semaphore(kernel):
    kernel.run("import multiprocessing\nlock = multiprocessing.get_context('spawn').RLock()")
    file = Path("/dev/shm/sem." + kernel.value("lock._semlock.name").lstrip("/"))
    assert file.exists()
    assert not kernel.run("%reset_gpu").stderr and not file.exists()
