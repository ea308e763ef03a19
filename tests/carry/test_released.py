"""What a reset cannot copy: it is kept in the host or released, and named either way."""

import bz2
import csv
import gzip
import re
import sqlite3
import tarfile
import zipfile
from pathlib import Path

import h5py
import pytest

from client import is_running, wait_until

COUNTER = "def count(start):\n    while True:\n        yield start\n        start += 1\n"
KEEPABLE = """
import afresh
class Model: pass
class Models(afresh.Adapter):
    def handles(self, cls): return cls is Model
    def reduce(self, obj, carry): carry.keeps(obj) or carry.release("a model")
afresh.register_adapter(Models())
"""
NOT_IN_HOST = "rebound lock box reader pair child shared deep"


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


USED_UP = {
    "an async generator": ("x = (await i for i in range(9))", "list(x.aclose().__await__())"),
    "one in a wrapper": ("import os; x = enumerate(os.scandir('/usr'))", "next(x)"),
    "a coroutine": (
        "async def work(): await __import__('asyncio').sleep(0)\nx = work()",
        "x.send(None)",
    ),
    "a hash": ("import hashlib; x = hashlib.sha3_256()", "x.update(b'1')"),
    "a compressor": ("import zlib; x = zlib.compressobj()", "x.compress(b'1')"),
    "a scan of a folder": ("import os; x = os.scandir('/usr')", "next(x)"),
    "a mapped file": ("import mmap; x = mmap.mmap(-1, 9)", "x.read(1)"),
    "a private map": ("import mmap; x = mmap.mmap(-1, 9, mmap.MAP_PRIVATE)", "x[0] = 7"),
    "a parser": ("from xml.etree import ElementTree; x = ElementTree.XMLParser()", "x.feed('<a>')"),
    "a lock": ("import threading; x = threading.Lock()", "x.acquire()"),
    "a cursor": (
        "import sqlite3; x = sqlite3.connect(':memory:').execute('values (1), (2), (3)')",
        "next(x)",
    ),
    "a native object that refuses": (
        "import random\nclass Shy(random.Random):\n    def __reduce__(self): raise TypeError\n"
        "x = Shy()",
        "x.random()",
    ),
    "a wrapper of a handle": (
        "import ctypes\nclass Rows:\n    def __next__(self): pass\n"
        "x = Rows(); x.handle = ctypes.c_void_p(8)",
        "next(x)",
    ),
    "a handle that has changed": ("import ctypes; x = ctypes.c_void_p(8)", "x.value = 16"),
}


@pytest.mark.parametrize("after", ["reset", "crash"])
def test_what_cannot_be_brought_up_to_date_is_released(kernel, after):
    names = {kind: f"x{number}" for number, kind in enumerate(USED_UP)}
    for step in (0, 1):
        for kind, cells in USED_UP.items():
            kernel.run(re.sub(r"\bx\b", names[kind], cells[step]) + ";")
        assert kernel.status()["clean"] == (step == 0)
        kernel.make_unclean()
    kernel.execute("%reset_gpu" if after == "reset" else "__import__('os').abort()")
    report = kernel.status()["last_reset"]
    assert (sorted(report["released"]), report["stale"]) == (sorted(names.values()), [])
    assert "has changed since cell" in kernel.execute("next(x0)").evalue


@pytest.mark.parametrize("after", ["reset", "crash"])
def test_changes_beneath_what_cannot_be_pickled_are_made_in_place(kernel, after):
    kernel.run(
        "rows = [1]; lazy = (r for r in rows)\n"
        "class Shy:\n    def __reduce__(self): raise TypeError\nshy = Shy(); shy.seen = []\n"
        "chain = end = []\nfor _ in range(20_000): chain = [chain]"
    )
    kernel.make_unclean()
    kernel.run("rows.append(2); shy.seen.append(1); end.append(1)")
    kernel.execute("%reset_gpu" if after == "reset" else "__import__('os').abort()")
    report = kernel.status()["last_reset"]
    assert (report["released"], report["stale"]) == ({}, [])
    kernel.run("for _ in range(20_000): (chain,) = chain")
    assert kernel.value("(list(lazy), shy.seen, chain, chain is end)") == ([1, 2], [1], [1], True)


def test_what_is_seen_to_be_unchanged_stays_beside_what_has_changed(kernel):
    kernel.run(
        "import h5py, hashlib, mmap, numpy as np\n"
        "h5py.File('a.h5', 'w').create_dataset('x', data=[7])\n"
        "data = np.zeros(3); deep = [data]\nfor _ in range(20_000): deep = [deep]"
    )
    kernel.run(
        "rows = np.zeros(3)\nbox = [(x for x in rows), hashlib.sha3_256(), mmap.mmap(-1, 1)]\n"
        "box.append(h5py.File('a.h5')['x'])"
    )
    kernel.make_unclean()
    kernel.run("box.append('new'); rows[0] = 5; box[3][0]")
    report = kernel.reset()
    assert (report["released"], report["stale"]) == ({}, [])
    assert kernel.value("(int(next(box[0])), int(box[3][0]), box[4], len(deep))") == (
        5,
        7,
        "new",
        1,
    )


def test_a_database_in_memory_that_two_connections_share_is_not_split(kernel):
    kernel.make_unclean()
    kernel.run(
        "from sqlite3 import connect; alone = connect(':memory:')\n"
        "one, two = (connect('file:x?mode=memory&cache=shared', uri=True) for _ in range(2))"
    )
    assert sorted(kernel.reset()["released"]) == ["one", "two"]


def test_an_open_transaction_in_memory_is_never_rolled_back_by_half(kernel):
    kernel.run(
        "import sqlite3; db = sqlite3.connect(':memory:'); db.execute('create table t (n)');"
    )
    kernel.make_unclean()
    kernel.run("db.execute('insert into t values (1)');")
    assert "not rolled back" in kernel.reset()["problems"][0]
    assert kernel.execute("db.rollback()").ename == "DatabaseError"
    assert kernel.value("db.execute('select * from t').fetchall()") == [(1,)]


def test_a_handle_that_shows_nothing_is_named_in_every_report(kernel):
    kernel.run("import ctypes; handle = ctypes.c_void_p(8)")
    kernel.make_unclean()
    assert "handle (as of cell 1; may have changed since)" in kernel.run("%reset_gpu").text
    kernel.run("alias = [handle]")
    for _ in range(2):  # though the host is now the context as it stands
        assert "handle, alias (as of cell 1;" in kernel.run("%reset_gpu").text
    kernel.run("del alias; handle = ctypes.c_void_p(8)")
    assert kernel.reset()["stale"] == []


def test_a_quiet_reset_names_each_loss_once(kernel):
    kernel.run("import ctypes; handle = ctypes.c_void_p(8)")
    kernel.make_unclean()
    told = kernel.run(
        "for turn in range(3):\n"
        "    __import__('subprocess').Popen(['sleep', '1000'])\n"
        "    model = (await n for n in [turn])\n"
        "    if turn == 1: best = model\n"
        "    %reset_gpu --quiet"
    ).stderr
    remake = "  Make again what you need, or have each reset do so in a cell that starts with "
    remake += "%%on_reset."
    assert told.splitlines() == [
        "afresh: Released: model (it holds an async_generator that cannot be pickled)",
        remake,
        "Kept, older: handle (as of cell 1; may have changed since)",
        "  Make again any that you have changed since then.",
        "afresh: Released: best (it holds an async_generator that cannot be pickled)",
        remake,
    ]


def test_a_released_name_gives_the_part_at_fault_and_the_remedy(kernel):
    kernel.make_unclean()
    kernel.run(
        f"{KEEPABLE}import types\nmodel = Model(); model.size = 2\n"
        "runs = dict(best=[0.9, types.SimpleNamespace(rows=(await n for n in [1]))])"
    )
    assert "--keep model" not in kernel.run("%reset_gpu --keep model").text
    error = kernel.execute("runs").evalue
    assert "at runs['best'][1].rows" in error and "%%on_reset" in error and "--keep" not in error
    kernel.run("assert model.size == 2\n%reset_gpu")
    assert "%reset_gpu --keep model" in kernel.execute("model").evalue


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
    assert not kernel.reset()["released"] and kernel.value("next(new)") == 9


def test_unpicklables_made_after_the_host_are_released(kernel):
    kernel.run("rebound = 'the host has this'; box = [1]")
    kernel.make_unclean()
    kernel.run(
        f"{COUNTER}import mmap, os, socket, subprocess, threading, weakref, numpy as np\n"
        "lock = threading.Lock(); lock.acquire(); box.append(lock); rebound = count(lock)\n"
        "reader = open(os.pipe()[0])\n"
        "pair = socket.socketpair(); child = subprocess.Popen(['sleep', '1000']); fine = [1]\n"
        "proxy = weakref.proxy(count)\n"
        "shared = np.frombuffer(mmap.mmap(-1, 8))\n"
        "deep = None\nfor _ in range(100_000): deep = [deep]"
    )
    child = kernel.value("child.pid")
    report = kernel.reset()
    names = NOT_IN_HOST.split()
    assert sorted(report["released"]) == sorted(names)
    assert any(str(child) in line for line in report["ended"])
    assert kernel.value(f"([name for name in {names} if name in globals()], fine)") == ([], [1])
    assert kernel.value("(next(proxy(3)), weakref.getweakrefs(count)[0] is proxy)") == (3, True)


def test_nobody_is_asked_to_start_multiprocessings_tracker_again(kernel):
    kernel.run("from multiprocessing import resource_tracker; resource_tracker.ensure_running()")
    tracker = kernel.value("resource_tracker._resource_tracker._pid")
    wait_until(lambda: b"import main" in Path(f"/proc/{tracker}/cmdline").read_bytes())
    assert kernel.reset()["ended"] == []
    assert not is_running(tracker)


def test_a_released_name_says_why_until_it_is_rebound(kernel):
    kernel.make_unclean()
    kernel.run("lazy = (await n for n in [1])")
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
    kernel.run("(await n for n in [1])")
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
import bz2, csv, gzip, h5py, sqlite3, tarfile, zipfile
text = open("text", "w"); text.write("text")
table = csv.writer(gzip.open("table.gz", "wt")); table.writerow([1, 2])
packed = gzip.open("packed.gz", "wb"); packed.write(b"packed")
squeezed = bz2.open("squeezed.bz2", "wt"); squeezed.write("squeezed")
archive = zipfile.ZipFile("archive.zip", "w"); archive.writestr("one", "1")
member = archive.open("two", "w"); member.write(b"2")
tar = tarfile.open("tar.tgz", "w:gz"); tar.addfile(tarfile.TarInfo("empty"))
store = h5py.File("store.h5", "w"); store["x"] = [1, 2]
dataset = h5py.File("dataset.h5", "w").create_dataset("x", data=[1, 2])
database = sqlite3.connect("database")
database.execute("create table t as select 1"); database.execute("insert into t values (2)");
"""


@pytest.mark.parametrize("snapshots", ["on", "off"])
def test_writers_go_on_or_are_finished(start_kernel, snapshots):
    kernel = start_kernel(env={"AFRESH_SNAPSHOTS": snapshots})
    kernel.run(WRITERS)
    report, folder = kernel.reset(), kernel.folder
    names = "squeezed archive member database"
    assert sorted(report["released"]) == sorted(names.split())
    assert report["problems"] == ["An SQLite transaction was not committed, and was rolled back."]
    assert (folder / "text").read_text() == "text"
    assert bz2.decompress((folder / "squeezed.bz2").read_bytes()) == b"squeezed"
    kernel.run(
        "text.write(' more'); table.writerow([3]); packed.write(b' more')\n"
        "tar.addfile(tarfile.TarInfo('more'))\n"
        "text.close(); packed.close(); tar.close(); del table; store.close(); dataset.file.close()"
    )
    assert (folder / "text").read_text() == "text more"
    with gzip.open(folder / "table.gz", "rt") as file:
        assert list(csv.reader(file)) == [["1", "2"], ["3"]]
    assert gzip.decompress((folder / "packed.gz").read_bytes()) == b"packed more"
    with zipfile.ZipFile(folder / "archive.zip") as archive:
        assert (archive.read("one"), archive.read("two")) == (b"1", b"2")
    with tarfile.open(folder / "tar.tgz") as tar:
        assert tar.getnames() == ["empty", "more"]
    for name in ("store.h5", "dataset.h5"):
        with h5py.File(folder / name, "r+") as store:
            assert list(store["x"]) == [1, 2]
    assert sqlite3.connect(folder / "database").execute("select * from t").fetchall() == [(1,)]


def test_a_writer_that_was_carried_is_finished_as_soon_as_it_is_dropped(kernel):
    kernel.run("import gc, gzip; gc.disable()\nlog = gzip.open('log.gz', 'wt'); log.write('one');")
    assert kernel.reset()["released"] == {}
    kernel.run("log.write(' two'); del log")
    assert gzip.decompress((kernel.folder / "log.gz").read_bytes()) == b"one two"


def test_the_hosts_twin_of_a_compressed_log_writes_nothing(kernel):
    kernel.run("import gzip\nlog = gzip.open('log.gz', 'ab'); log.write(b'one ');")
    kernel.make_unclean()
    kernel.run("log.write(b'two');")
    assert kernel.reset()["released"] == {}
    kernel.run("import gc; gc.collect(); log.write(b' three'); log.close()")
    kernel.stop()
    assert gzip.decompress((kernel.folder / "log.gz").read_bytes()) == b"one two three"


def test_nor_does_that_of_a_finished_one_at_a_later_reset(kernel):
    kernel.run("import bz2\nlog = bz2.open('log.bz2', 'at'); log.write('one ');")
    kernel.make_unclean()
    kernel.run("log.write('two');")
    for _ in range(2):
        assert not kernel.reset()["problems"]
        kernel.run("import gc; gc.collect(); other = open('other', 'w')")
    assert "released" in kernel.execute("log").evalue
    assert (kernel.folder / "log.bz2").read_bytes() == bz2.compress(b"one two")


def test_an_archive_on_a_closed_file_is_no_problem(kernel):
    kernel.run(
        "import zipfile\nwith open('a.zip', 'wb') as file: archive = zipfile.ZipFile(file, 'w')"
    )
    kernel.run("other = open('other', 'w')")
    assert kernel.reset()["problems"] == []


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


def test_a_reset_leaves_nothing_of_joblibs_in_shared_memory(kernel):
    work = "sum(joblib.Parallel(2)(map(joblib.delayed(np.sum), [np.ones(1 << 18)] * 3))).item()"
    kernel.run(f"import joblib, numpy as np, os; {work}")
    pattern = f"*[-_]{kernel.value('os.getpid()')}[-_]*"
    assert list(Path("/dev/shm").glob(pattern))
    kernel.reset()
    assert not list(Path("/dev/shm").glob(pattern))
    assert kernel.value(work) == 3 << 18
    kernel.reset()


def test_a_reset_leaves_no_named_semaphore(kernel):
    kernel.run("import multiprocessing\nlock = multiprocessing.get_context('spawn').RLock()")
    file = Path("/dev/shm/sem." + kernel.value("lock._semlock.name").lstrip("/"))
    assert file.exists()
    assert not kernel.run("%reset_gpu").stderr and not file.exists()
