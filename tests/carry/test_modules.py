"""The user's modules run once. What they made is carried, as the notebook's variables are."""

import importlib.util
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

WAYS = {
    "reset": "%reset_gpu",
    "dry run": "%reset_gpu --dry-run",
    "trial": "assert __import__('afresh').refit(lambda _: check(), [0]).values == [True]",
    "%%cpu": "%%cpu\nassert check()",
    "crash": "__import__('os').abort()",
}


def go(kernel, way):
    result = kernel.execute(WAYS[way])
    assert result.ename == ("ContextDied" if way == "crash" else None), result.traceback


def write(kernel, **modules):
    for name, source in modules.items():
        (kernel.folder / f"{name}.py").write_text(source)


EXPERIMENT = """
import ctypes, logging, os, shutil, threading, typing
from concurrent.futures import ThreadPoolExecutor
print("ran", file=open("runs", "a"))
shutil.rmtree("out", ignore_errors=True); os.mkdir("out")
open("metrics.csv", "w").close()
logging.basicConfig(filename="run.log", filemode="w", level=logging.INFO, format="%(message)s")
LOCK, LOGGER, POOL = threading.RLock(), logging.getLogger(__name__), ThreadPoolExecutor(1)
LIBM = ctypes.CDLL("libm.so.6"); LIBM.cbrt.restype = ctypes.c_double
QUIET = open(os.devnull, "w")
T = typing.TypeVar("T")
class Outer(typing.Generic[T]):
    guard = threading.Lock()
    class Inner: pass
def log(n):
    with LOCK, Outer.guard, open("metrics.csv", "a") as file:
        print(n, file=file); open(f"out/{n}", "w").close(); LOGGER.info(n)
def works():
    with LOCK:
        print(file=QUIET, flush=True)
        assert (Outer.Inner.__qualname__, T.__module__) == ("Outer.Inner", __name__)
        return POOL.submit(LIBM.cbrt, ctypes.c_double(8)).result() == 2
"""


@pytest.mark.parametrize("way", WAYS)
def test_the_top_level_runs_once_and_its_files_stay(kernel, way):
    write(kernel, exp=EXPERIMENT)
    kernel.run("import exp, logging; exp.log(1); check = exp.works; assert check()")
    for turn in (2, 3):
        go(kernel, way)
        kernel.run(f"exp.log({turn}); assert check() and len(logging.root.handlers) == 1")
    report = kernel.status()["last_reset"] or {"released": {}, "stale": [], "problems": []}
    assert (report["released"], report["stale"], report["problems"]) == ({}, [], [])
    read = {name: (kernel.folder / name).read_text() for name in ("runs", "metrics.csv", "run.log")}
    assert read == {"runs": "ran\n", "metrics.csv": "1\n2\n3\n", "run.log": "1\n2\n3\n"}
    assert sorted(path.name for path in (kernel.folder / "out").iterdir()) == ["1", "2", "3"]


@pytest.mark.parametrize("mode", ["w", "a", "w+"])
def test_a_modules_open_files_go_on(kernel, mode):
    write(
        kernel,
        exp=f"import csv, sqlite3\ntable = csv.writer(open('metrics.csv', '{mode}', newline=''))\n"
        "db = sqlite3.connect('runs.db'); db.execute('create table t (n)')\n"
        "def log(n):\n    table.writerow([n])\n"
        "    with db: db.execute('insert into t values (?)', [n])",
    )
    kernel.run("import afresh, exp; exp.log(1)\n%reset_gpu --dry-run\n%reset_gpu\nexp.log(2)")
    assert not kernel.reset()["released"]
    kernel.run("exp.log(3); assert afresh.refit(lambda n: exp.log(n) or 1, [4]).values == [1]")
    kernel.run("exp.log(5)")
    assert kernel.value("exp.db.execute('select count(*) from t').fetchone()") == (5,)
    kernel.reset()
    assert (kernel.folder / "metrics.csv").read_bytes() == b"1\r\n2\r\n3\r\n4\r\n5\r\n"


def test_a_modules_read_only_database_stays_so(kernel):
    kernel.run("import sqlite3; db = sqlite3.connect('a é?.db')")
    kernel.run("db.execute('create table t (n)'); db.close()")
    write(kernel, m="import sqlite3; db = sqlite3.connect('file:a é%3f.db?mode=ro', uri=True)")
    kernel.make_unclean()
    kernel.run("import m\n%reset_gpu\nassert not m.db.execute('select * from t').fetchall()")
    assert "readonly" in kernel.execute("m.db.execute('drop table t')").evalue


def test_trials_and_the_notebook_share_a_log(kernel):
    kernel.run(
        "import afresh, logging\n"
        "logging.basicConfig(filename='log', filemode='w', format='%(message)s')\n"
        "logging.warning('start')\n"
        "afresh.refit(lambda n: logging.warning(n) or 1, ['one', 'two'])\n"
        "logging.warning('done')"
    )
    assert (kernel.folder / "log").read_text().split() == ["start", "one", "two", "done"]


COUNTED = """
import socket
print("ran", file=open("runs", "a"))
link, seen = socket.socket(), []
class Model:
    def size(self): return len(seen)
"""


def test_one_that_is_first_imported_aside_does_not_run_again_here(kernel):
    write(kernel, one=COUNTED, two=COUNTED)
    kernel.run("%%cpu\nimport one; from one import Model; one.seen.append(1)")
    kernel.run(
        "import one as same; assert same is one and Model is one.Model and Model().size() == 1"
    )
    kernel.run("import afresh, sys; model = afresh.isolated(lambda: __import__('two').Model())()")
    kernel.reset()
    assert kernel.value("(model.size(), Model().size(), 'two' in sys.modules)") == (0, 1, False)
    assert (kernel.folder / "runs").read_text() == "ran\n" * 2


def test_one_that_puts_an_object_in_its_place(kernel):
    write(kernel, cfg="import sys\nclass Settings: n = 0\nsys.modules[__name__] = Settings()")
    kernel.make_unclean()
    kernel.run("import cfg; cfg.n = 5\n%reset_gpu\nimport cfg as again")
    assert kernel.value("(again is cfg, again.n)") == (True, 5)


LAZY = """
import functools, socket, types
builds = []
def build(name): builds.append(name); return socket.socket()
_UNSET = object()
_model, _marked, _cache, _pool = None, _UNSET, {}, []
STATE = {"calls": 0, "model": None}
class Service:
    shared = None
    def __init__(self): self.own = None
    @functools.cached_property
    def cached(self): return build("cached")
service = Service()
@functools.cache
def memoised(): return build("memoised")
def get():
    global _model, _marked
    STATE["calls"] += 1
    _cache.setdefault("plain", [len(builds)])
    if _model is None: _model = build("global")
    if _marked is _UNSET: _marked = build("marked")
    if ("key", 1) not in _cache: _cache["key", 1] = build("cache")
    if not _pool: _pool.append(build("pool"))
    if STATE["model"] is None: STATE["model"] = build("state")
    if Service.shared is None: Service.shared = build("class")
    if service.own is None: service.own = build("instance")
    return service.cached, memoised()
"""


@pytest.mark.parametrize("imported", ["in the host", "after the host"])
@pytest.mark.parametrize("way", ["reset", "crash"])
def test_what_was_built_on_demand_is_built_again(kernel, way, imported):
    write(kernel, m=LAZY)
    if imported == "after the host":
        kernel.make_unclean()
    kernel.run("import m; from m import STATE, service")
    for turn in (1, 2, 3):
        kernel.run("m.get(); m.get(); mine = m._model")
        assert kernel.value("(len(m.builds), STATE['calls'], m._cache['plain'])") == (
            *(9 * turn, 2 * turn, [0]),
        )
        go(kernel, way)
        report = kernel.status()["last_reset"]
        assert list(report["released"]) == ["mine"] and len(report["emptied"]) == 8
    assert kernel.value("(STATE is m.STATE, service is m.service)") == (True, True)


def test_a_global_that_was_never_blank_does_not_go_back(kernel):
    write(kernel, m="best, scores = 0.5, [0.5]\ndef read(): return best")
    kernel.run("import m, socket; best = 'the notebook has one too'")
    kernel.run("m.best = socket.socket(); m.scores.append(m.best)")
    assert sorted(kernel.reset()["released"]) == ["m.best", "m.scores"]
    for cell in ("m.best", "m.read()", "m.scores"):
        assert "released by reset 1" in kernel.execute(cell).evalue


@pytest.mark.parametrize("way", ["reset", "trial", "crash"])
def test_a_small_array_that_a_module_made_comes_back_as_it_was(kernel, way):
    write(kernel, m="import jax.numpy as jnp\nMEAN = jnp.arange(3.0)\nTABLE = dict(std=MEAN + 1)")
    kernel.run(
        "import jax, m\ndef check():\n    arrays = m.MEAN, m.TABLE['std']\n"
        "    lists = [isinstance(a, jax.Array) and a.tolist() for a in arrays]\n"
        "    return lists == [[0, 1, 2], [1, 2, 3]]"
    )
    for _ in range(2):
        go(kernel, way)
        kernel.run("assert check()")


def test_a_library_that_imports_the_users_settings(kernel):
    (installed := kernel.folder / "site-packages").mkdir()
    (installed / "framework.py").write_text("from settings import RATE")
    write(kernel, settings="print('ran', file=open('runs', 'a')); RATE = [3]")
    kernel.make_unclean()
    kernel.run("import sys; sys.path.append('site-packages'); import framework, settings")
    assert not kernel.reset()["released"]
    assert kernel.value("framework.RATE is settings.RATE")
    assert (kernel.folder / "runs").read_text() == "ran\n"


EXTENSION = """
#include <Python.h>
PyMODINIT_FUNC PyInit_fast(void) {
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast"};
    PyObject *helpers = PyImport_ImportModule("project.helpers");
    PyObject *rate = helpers ? PyObject_GetAttrString(helpers, "RATE") : NULL;
    PyObject *module = rate ? PyModule_Create(&definition) : NULL;
    return module && PyModule_AddObject(module, "RATE", rate) == 0 ? module : NULL;
}
"""


def test_packages_with_extensions_aliases_and_no_init(kernel):
    for folder in ("project", "loose"):
        (kernel.folder / folder).mkdir()
    write(kernel, **{"project/helpers": "RATE = [3]", "loose/tools": "n = 1"})
    (kernel.folder / "project" / "__init__.py").write_text(
        "import sys, types\nfrom . import fast\nprint('ran', file=open('runs', 'a'))\n"
        "class Callable(types.ModuleType):\n    def __call__(self): return 7\n"
        "sys.modules['former'] = sys.modules[__name__]; sys.modules[__name__].__class__ = Callable"
    )
    headers = f"-I{sysconfig.get_path('include')}"
    command = ["cc", "-shared", "-fPIC", headers, "-xc", "-", "-o", "project/fast.so"]
    subprocess.run(command, input=EXTENSION, text=True, cwd=kernel.folder, check=True)
    kernel.make_unclean()
    kernel.run("import project, loose.tools")
    for _ in range(2):
        assert not kernel.reset()["released"]
        kernel.run("import former; assert former is project and project() == 7 and loose.tools.n")
        assert kernel.value("project.fast.RATE is project.helpers.RATE")
    assert (kernel.folder / "runs").read_text() == "ran\n"


def copy_package(name, folder):
    shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, folder / name)


REAL_CODE = {
    "jinja2": "jinja2.Template('{% for n in s %}{{ n | upper }}{% endfor %}').render(s='ab')",
    "yaml": "yaml.dump(yaml.safe_load('a: [1, 2020-01-02]'), Dumper=yaml.CDumper)",
    "attr": "repr(attr.make_class('A', ['x'], slots=True, frozen=True)(1))",
    "click": "click.command()(click.option('--n', default=2)(lambda n: n))"
    "([], standalone_mode=False)",
    "joblib": "joblib.hash([1]), joblib.Parallel(2, 'threading')([joblib.delayed(abs)(-1)])",
    "networkx": "networkx.shortest_path(networkx.path_graph(4), 0, 3)",
    "pydantic": "pydantic.create_model('A', n=(int, 1))(n='2').model_dump()",
    "requests": "requests.Request('GET', 'http://a.invalid', params={'a': 1}).prepare().url",
}


@pytest.mark.parametrize("name", REAL_CODE)
def test_a_checkout_of_a_real_library_counts_as_the_users(kernel, name):
    copy_package(name, kernel.folder)
    kernel.make_unclean()
    kernel.run(f"import sys; sys.path.insert(0, '.'); import {name}")
    assert kernel.value(f"{name}.__file__").startswith(str(kernel.folder))
    before = kernel.value(f"repr(({REAL_CODE[name]}))")
    for _ in range(2):
        report = kernel.reset()
        assert (report["released"], report["problems"]) == ({}, [])
        assert kernel.value(f"repr(({REAL_CODE[name]}))") == before


def test_what_pip_has_put_in_any_folder_is_a_library(kernel):
    (record := kernel.folder / "tool-1.dist-info" / "RECORD").parent.mkdir()
    record.write_text("tool.py,,\n")
    write(kernel, tool="import socket; link = socket.socket()")
    kernel.make_unclean()
    kernel.run("import tool")
    assert kernel.reset()["imported_last"] == ["tool"]
    assert kernel.value("tool.link.fileno() > 2")


def test_noting_imports_leaves_no_trace_in_tracebacks_or_warnings(kernel):
    write(kernel, bad="1 / 0", old="import warnings; warnings.warn('old', stacklevel=2)")
    assert "importlib" not in kernel.execute("import bad").traceback
    kernel.run("import warnings\nwith warnings.catch_warnings(record=True) as seen: import old")
    assert kernel.value("seen[0].lineno") == 2


def test_a_loader_takes_its_module_by_keyword(kernel, tmp_path):
    (tmp_path / "settings.py").write_text("rate = 3")
    kernel.run("""
import importlib.util
spec = importlib.util.spec_from_file_location("settings", "settings.py")
settings = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module=settings)
""")
    assert kernel.value("settings.rate") == 3


@pytest.mark.parametrize("way", ["{}\n%reset_gpu", "with afresh.gpu_scope():\n    {}"])
@pytest.mark.parametrize("name", ["settings", "bare.settings"])
def test_a_module_that_is_imported_afresh_is_not_its_former_self(kernel, name, way):
    file = kernel.folder / f"{name.replace('.', '/')}.py"
    file.parent.mkdir(exist_ok=True)
    file.write_text("rate = 1\ndef read(): return rate")
    kernel.run(f"import afresh, sys, {name}\nold, read = {name}, {name}.read")
    if "reset" in way:
        kernel.make_unclean()
    file.write_text("rate = 222\ndef read(): return rate")
    kernel.run(way.format(f"old.rate = 5; del sys.modules[{name!r}]; import {name}"))
    for _ in range(2):
        assert kernel.value(f"read(), old.rate, {name}.read()") == (5, 5, 222)
        assert kernel.value(f"{name} is sys.modules[{name!r}] is not old")
        kernel.make_unclean()
        kernel.reset()


def test_a_stub_that_is_made_again_is_not_its_former_self(kernel):
    stub = "import sys, types; {0} = sys.modules['cfg'] = types.ModuleType('cfg'); {0}.x = {1}"
    kernel.run(stub.format("old", 1))
    kernel.make_unclean()
    kernel.run(stub.format("new", 2))
    kernel.reset()
    assert kernel.value("old.x, new.x, sys.modules['cfg'] is new") == (1, 2, True)


def test_new_names_keep_their_order(kernel):
    (kernel.folder / "options.py").touch()
    kernel.run("import options, sys\nclass Options: pass")
    kernel.make_unclean()
    kernel.run("""
holders = Options, options, sys.modules["__main__"]
for holder in holders:
    holder.z, holder.b, holder.c, holder.a, holder.y = [1], 2, None, "s", 2""")
    kernel.reset()
    orders = kernel.value("[[n for n in vars(h) if n in [*'zbcay']] for h in holders]")
    assert orders == 3 * [list("zbcay")]


def test_a_folder_that_is_named_like_site_packages_is_still_the_users(kernel):
    (folder := kernel.folder / "my-packages").mkdir()
    (folder / "tool.py").write_text("def version(): return 1")
    kernel.make_unclean()
    kernel.run("import sys; sys.path.append('my-packages'); import tool")
    (folder / "tool.py").write_text("def version(): return 'edited'")
    kernel.reset()
    assert kernel.value("tool.version()") == 1
