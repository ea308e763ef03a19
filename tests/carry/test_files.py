"""A carry changes no file, whatever pickling hooks and imports try."""

import re
import zipfile

import h5py
import pytest

ACTS = {
    "empties": "open(path, 'w').close()",
    "appends": "print('again', file=open(path, 'a'), flush=True)",
    "rewrites": "os.write(os.open(path, os.O_RDWR), b'X')",
    "removes": "os.remove(path)",
    "replaces": "os.replace(tempfile.mkstemp()[1], path)",
    "clears a folder": "shutil.rmtree(os.path.dirname(path), ignore_errors=True)",
    "creates": "open(path + '.new', 'x').close()",
    "runs a program": "subprocess.run(['rm', path])",
}
NATIVE_ACTS = {
    "opens HDF5": "h5py.File(path, 'w').close()",
    "calls C": "ctypes.CDLL(None).truncate(path.encode(), 0)",
}
IMPORTS = "import afresh, ctypes, h5py, numpy as np, os, random, shutil, subprocess, tempfile\n"
NATIVE = "random.Random"  # the hooks of a class that is all Python are not even tried
STORE = """
class Store{n}({base}):
    def __init__(self): self.path, self.items = os.path.abspath("data/{n}"), [1]
    def __reduce__(self): return type(self), (), self.__getstate__()
    def __getstate__(self):
        path = self.path; {saving}
        return vars(self)
    def __setstate__(self, state):
        vars(self).update(state); path = self.path; {loading}
store{n} = Store{n}()
"""
HOOKS = [
    *({"saving": act, "loading": "pass"} for act in ACTS.values()),
    *({"saving": "pass", "loading": act} for act in (ACTS | NATIVE_ACTS).values()),
]


def contents(folder):
    return {
        path.name: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in (folder / "data").iterdir()
    }


def make_stores(kernel, hooks, base=NATIVE):
    (kernel.folder / "data").mkdir()
    for n in range(len(hooks)):
        (kernel.folder / "data" / str(n)).write_text("precious")
    kernel.run(IMPORTS)
    kernel.make_unclean()
    kernel.run("".join(STORE.format(n=n, base=base, **hook) for n, hook in enumerate(hooks)))
    return contents(kernel.folder)


def test_native_values_whose_hooks_would_change_a_file_are_released(kernel):
    before = make_stores(kernel, [*HOOKS, {"saving": "pass", "loading": "self.was_loaded = True"}])
    released = kernel.reset()["released"]
    assert list(released) == [f"store{n}" for n in range(len(HOOKS))]
    assert all("would change a file" in why for why in released.values())
    assert contents(kernel.folder) == before
    assert kernel.value(f"store{len(HOOKS)}.was_loaded")


def test_the_rarer_system_calls_are_seen_too(kernel):
    opened = "os.open(path, os.O_RDWR)"
    how = "(ctypes.c_uint64 * 3)(os.O_WRONLY | os.O_TRUNC)"
    calls = [
        f"fchmod({opened}, 0o400)",
        f"futimens({opened}, None)",
        "utime(path.encode(), None)",
        "setxattr(path.encode(), b'user.mark', b'X', 1, 0)",
        f"fremovexattr({opened}, b'user.mark')",
        f"truncate(b'/proc/self/fd/%d' % {opened}, 0)",
        f"splice((ends := os.pipe())[0], None, {opened}, None, os.write(ends[1], b'X'), 0)",
        f"syscall(437, -100, path.encode(), {how}, ctypes.c_size_t(24))",  # openat2
    ]
    hooks = [{"saving": "pass", "loading": f"ctypes.CDLL(None).{call}"} for call in calls]
    before = make_stores(kernel, hooks)
    assert list(kernel.reset()["released"]) == [f"store{n}" for n in range(len(hooks))]
    assert contents(kernel.folder) == before


def test_other_such_values_go_by_their_attributes(kernel):
    before = make_stores(kernel, HOOKS, "object")
    assert kernel.reset()["released"] == {}
    assert contents(kernel.folder) == before
    assert kernel.value(f"[globals()[f'store{{n}}'].items for n in range({len(HOOKS)})]") == (
        [[1]] * len(HOOKS)
    )


@pytest.mark.parametrize("act", [ACTS["empties"], NATIVE_ACTS["opens HDF5"]])
def test_on_every_way_between_processes(kernel, act):
    before = make_stores(kernel, [{"saving": "pass", "loading": act}], "object")
    kernel.run("late = Store0(); late.mm = np.memmap('mm', 'u1', 'w+', shape=1)")
    kernel.run("%reset_gpu --dry-run")
    assert kernel.value("afresh.isolated(lambda: Store0())().items") == [1]
    kernel.run("%%cpu\nstore0.items.append(2)")
    assert kernel.execute("os.abort()").ename == "ContextDied"
    assert kernel.value("(store0.items, late.mm.shape)") == ([1, 2], (1,))
    assert contents(kernel.folder) == before


@pytest.mark.parametrize("act", [ACTS["empties"], NATIVE_ACTS["opens HDF5"]])
def test_a_native_one_is_stopped_on_every_way(kernel, act):
    before = make_stores(kernel, [{"saving": "pass", "loading": act}])
    kernel.run("late = Store0(); late.mm = np.memmap('mm', 'u1', 'w+', shape=1)")
    assert "store0, late (" in kernel.run("%reset_gpu --dry-run").text
    assert "change a file" in kernel.execute("afresh.isolated(lambda: Store0())()").evalue
    assert "change a file" in kernel.execute("%%cpu\nstore0.items.append(2)").evalue
    assert kernel.execute("os.abort()").ename == "ContextDied"
    assert list(kernel.status()["last_reset"]["released"]) == ["store0", "late"]
    assert contents(kernel.folder) == before


def test_one_that_has_no_other_way_is_released_and_its_neighbours_keep_their_hooks(kernel):
    before = make_stores(kernel, [{"saving": "pass", "loading": ACTS["empties"]}], "object")
    kernel.run("""
class Reopens:
    def __init__(self, *path): self.rows = (await n for n in [1]); path and open(*path, "w")
    def __reduce__(self): return Reopens, ("data/0",)
class Forgets:
    def __init__(self): self.rows = (await n for n in [1])
    def __reduce__(self): return Forgets, ()
lost = Reopens(); both = [Forgets(), Store0()]""")
    assert list(kernel.reset()["released"]) == ["lost"]
    assert kernel.value("(both[0].rows.ag_running, both[1].items)") == (False, [1])
    assert contents(kernel.folder) == before


def test_hooks_may_use_temporary_files_and_go_on_with_a_log(kernel):
    kernel.run(IMPORTS)
    kernel.make_unclean()
    kernel.run("""
class Polite(random.Random):
    def __reduce__(self): return Polite, (), self.__getstate__()
    def __getstate__(self):
        with tempfile.TemporaryDirectory() as folder:
            np.save(folder + "/a.npy", [1]); return open(folder + "/a.npy", "rb").read()
    def __setstate__(self, state):
        with tempfile.NamedTemporaryFile() as file:
            file.write(state); file.flush(); self.values = np.load(file.name).tolist()
        self.log = open("log", "a", 1)
polite = Polite(); print("one", file=open("log", "w"))""")
    kernel.run("%reset_gpu\nprint(polite.values, file=polite.log)")
    assert (kernel.folder / "log").read_text() == "one\n[1]\n"


def test_a_finished_zarr_archive_stays_whole(kernel):
    kernel.run(
        "import zarr\nwith zarr.storage.ZipStore('a.zip', mode='w') as store:\n"
        "    zarr.create_array(store, shape=3, dtype='i4')[:] = 7"
    )
    before = (kernel.folder / "a.zip").read_bytes()
    kernel.run("%reset_gpu --dry-run")
    assert kernel.reset()["released"] == {}
    assert (kernel.folder / "a.zip").read_bytes() == before
    assert "zarr.json" in zipfile.ZipFile(kernel.folder / "a.zip").namelist()
    assert kernel.value("store.path.name") == "a.zip"


def test_a_library_that_starts_a_file_anew_is_not_imported_again(kernel):
    (installed := kernel.folder / "site-packages").mkdir()
    (installed / "tracker.py").write_text("open('metrics.csv', 'w').close()")
    kernel.make_unclean()
    kernel.run("import sys; sys.path.append('site-packages'); import tracker")
    (kernel.folder / "metrics.csv").write_text("1")
    assert "could not be imported again" in kernel.reset()["released"]["tracker"]
    assert (kernel.folder / "metrics.csv").read_text() == "1"


CHANGING_CALLS = (
    "open,openat,creat,truncate,ftruncate,fallocate,unlink,unlinkat,rmdir,rename,renameat,renameat2,"
    "mkdir,mkdirat,link,linkat,symlink,symlinkat,chmod,fchmodat,utimensat,write,writev,pwrite64"
)
SESSION = """
import exp, logging, sqlite3, zarr
with zarr.storage.ZipStore("data/a.zip", mode="w") as archive:
    zarr.create_array(archive, shape=3, dtype="i4")
with open("data/closed", "w") as closed: closed.write("1")
with h5py.File("data/a.h5", "w") as finished: finished["x"] = [1]
mapped = np.memmap("data/mapped", "u1", "w+", shape=4); reader = open("data/closed")
folder = tempfile.TemporaryDirectory(dir="data"); db = sqlite3.connect(":memory:")
logging.basicConfig(filename="data/log", filemode="w"); logging.warning("once")
"""


def test_no_system_call_changes_a_file(start_kernel, tmp_path, tmp_path_factory):
    trace = tmp_path_factory.mktemp("trace") / "calls"
    # Detached, so that the kernel keeps its pid; and with -z, only the calls that succeed.
    tracer = "strace", "-D", "-f", "-qq", "-y", "-z", "-e", f"trace={CHANGING_CALLS}", "-o", trace
    kernel = start_kernel(prefix=list(map(str, tracer)), env={"PYTHONDONTWRITEBYTECODE": "1"})
    (tmp_path / "exp.py").write_text("open('data/metrics', 'w').close()")
    make_stores(kernel, [HOOKS[0], HOOKS[len(ACTS)], *HOOKS[-3:]])
    kernel.run(SESSION)
    kernel.run("os.mkdir('begin')")
    kernel.run("%reset_gpu --dry-run")
    assert kernel.execute("os.abort()").ename == "ContextDied"
    kernel.make_unclean()
    assert "store0" in kernel.status()["last_reset"]["released"]
    kernel.run("stores = [Store0(), Store1()]; archive.more = [2]; last = Store4()\n%reset_gpu")
    assert list(kernel.status()["last_reset"]["released"]) == ["stores", "last"]
    kernel.run("os.mkdir('end')")
    kernel.stop()

    calls = trace.read_text().partition('"begin"')[2].partition('mkdir("end"')
    assert calls[1] and f"{tmp_path}/data/mapped" in calls[0], "the trace has missed the carries"
    harmless = r"^\d+ +open(at)?\((?!.*O_(TRUNC|CREAT))"
    ours = [line for line in calls[0].splitlines() if re.search(rf'{tmp_path}/|"data/', line)]
    history = f"{tmp_path}/.ipython/"  # the cells themselves are written there
    assert [line for line in ours if not re.match(harmless, line) and history not in line] == []
    with h5py.File(tmp_path / "data" / "a.h5") as finished:
        assert finished["x"][0] == 1


def test_what_a_cpu_cell_replaces_is_not_finalised_or_left_behind(kernel):
    kernel.run(
        "import gc, os, tempfile, types\n"
        "run = types.SimpleNamespace(folder=tempfile.TemporaryDirectory(dir='.'))\n"
        "rows = (n for n in range(9) for _ in [(await n for n in [1])])"
    )
    kernel.run("%%cpu\nrun.score = next(rows)")
    kernel.run("gc.collect(); assert os.path.isdir(run.folder.name) and run.score == 0")
    assert "released by %%cpu in cell 2" in kernel.execute("next(rows)").evalue


@pytest.mark.parametrize(
    ("make", "write"),
    [
        ("io.StringIO()", "write('a')"),
        ("queue.SimpleQueue()", "put(1)"),
        ("sqlite3.connect(':memory:').cursor()", "execute('create table t (n)')"),
    ],
)
def test_a_trials_write_to_a_file_in_memory_does_not_pass_for_success(kernel, make, write):
    kernel.run(f"import afresh, io, queue, sqlite3; store = {make}\ndef fit(): store.{write}")
    assert kernel.execute("afresh.isolated(fit)()").ename == "LostWriteError"


@pytest.mark.parametrize("reader", ["packed", "io.TextIOWrapper(packed)"])
def test_a_compressed_reader_that_began_within_its_file_gives_no_other_data(kernel, reader):
    kernel.make_unclean()
    kernel.run(f"""
import gzip, io, pathlib
first = gzip.compress(b"A1\\nA2\\n")
pathlib.Path("members.gz").write_bytes(first + gzip.compress(b"B1\\nB2\\n"))
file = open("members.gz", "rb"); file.seek(len(first))
packed = gzip.GzipFile(fileobj=file); reader = {reader}; reader.readline()""")
    assert "does not begin at the start" in kernel.execute("%reset_gpu").evalue
    assert kernel.value("reader.read()") in ("B2\n", b"B2\n")


@pytest.mark.parametrize("codec", ["bz2", "lzma"])
def test_nor_does_one_whose_buffer_is_empty(kernel, codec):
    kernel.make_unclean()
    kernel.run(f"""
import {codec} as codec, pathlib
first = codec.compress(b"A" * 900_000)
pathlib.Path("members").write_bytes(first + codec.compress(b"B" * 900_000))
file = open("members", "rb"); file.seek(len(first))
reader = codec.open(file); reader.read1()""")
    assert "does not begin at the start" in kernel.execute("%reset_gpu").evalue
    assert kernel.value("set(reader.read())") == {ord("B")}


@pytest.mark.parametrize("codec", ["bz2", "lzma"])
def test_a_compressed_reader_at_the_end_goes_on_when_its_file_grows(kernel, codec):
    kernel.make_unclean()
    kernel.run(f"""
import {codec} as codec, pathlib
pathlib.Path("growing").write_bytes(codec.compress(b"first"))
reader = codec.open("growing"); reader.read1()""")
    kernel.reset()
    kernel.run("with open('growing', 'ab') as file: file.write(codec.compress(b'second'))")
    assert kernel.value("reader.read()") == b"second"
