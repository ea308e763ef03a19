"""After %%cpu, the user's objects are as if the cell had run in the live context."""

import pytest

# What is made, what the cell does, and what holds afterwards.
CASES = {
    "containers": (
        "a, d, s, q = [1], {'x': 1, 'y': 2, 'z': 3}, {1}, collections.deque([1], 2)\n"
        "o, b, pair = collections.OrderedDict(a=1, b=2), bytearray(2), (a, d)",
        "a.append(d); d['x'] = d.pop('x'); del d['y']; s.add(2); q.extend([2, 3])\n"
        "o.move_to_end('a'); b[0] = 7",
        "a[1] is d is pair[1] and list(d) == ['z', 'x'] and s == {1, 2} and list(q) == [2, 3]\n"
        "list(o) == ['b', 'a'] and b[0] == 7",
    ),
    "views with gaps": (
        "import numpy as np\nwhole = np.arange(12).reshape(3, 4); view = whole[:, ::2]",
        "import warnings\nwith warnings.catch_warnings(record=True): view.shape = (6,)\n"
        "view[1] = 9",
        "view.shape == (6,) and whole[0, 2] == 9",
    ),
    "instances": (
        "class A:\n    def __getstate__(self): return {}\nclass B(A): pass\n"
        "class Colour(enum.Enum):\n    RED = 1\n"
        "class S:\n    __slots__ = 'x', 'y'\n"
        "a, s, members = A(), S(), {A(), A()}\na.old = s.x = []",
        "a.new = a.old; del a.old; a.__class__ = B; s.y = s.x; del s.x\n"
        "for m in members: m.n = 1\nmade = A(); made.friend = a; Colour.RED.hex = 4",
        "type(a) is B and vars(a) == {'new': []} and a.new is s.y and not hasattr(s, 'x')\n"
        "[m.n for m in members] == [1, 1] and m in members and made.friend is a\n"
        "Colour.RED.hex == 4",
    ),
    "code": (
        "import config\nfrom config import params\nclass Options:\n    layers, gone = [1], 0\n"
        "def counter():\n    n = 0\n    def count(by=1):\n        nonlocal n\n        n += by\n"
        "        return n\n    return count\ncount, layers = counter(), Options.layers",
        "params['rate'] = layers[0] = 2; config.new = Options.new = layers\n"
        "del config.gone, Options.gone; count(); count.__defaults__ = (5,); __hidden = 1",
        "config.params is params and config.rate() == 2 and Options.layers == [2]\n"
        "config.new is Options.new is layers and count() == 6 and __hidden\n"
        "not hasattr(config, 'gone') and not hasattr(Options, 'gone')",
    ),
    "held by a library": (
        "import json\njson.notes = notes = []\nclass Filter:\n    seen = 0\n"
        "logging.getLogger('x').addFilter(check := Filter())",
        "notes.append(1); check.seen = 2",
        "json.notes == [1] and logging.getLogger('x').filters[0].seen == 2",
    ),
    "arrays": (
        "import numpy as np\na, big, f = np.zeros(4), np.zeros((900, 900)).T, np.arange(6)\n"
        "view, things, raw = a[1:], np.array([[], None], object), bytearray(8)\n"
        "over, masked = np.frombuffer(raw, 'u1'), np.ma.array([1, 2], mask=[0, 0])\n"
        "rows, rng = np.zeros(2, 'i4,f4'), np.random.default_rng(0)",
        "view += 1; big[1, 2] = 3; f.resize(2, 3); f.flags.writeable = False; tail = a[2:]\n"
        "things[1] = things[0]; over[0] = 5; masked[0] = np.ma.masked; masked[1] = 7\n"
        "rows['f0'] = 4; rng.random()",
        "a.tolist() == [0, 1, 1, 1] and np.shares_memory(tail, view) and big.base[2, 1] == 3\n"
        "f.shape == (2, 3) and not f.flags.writeable and things[0] is things[1] and raw[0] == 5\n"
        "masked.tolist() == [None, 7] and rows['f0'].tolist() == [4, 4]\n"
        "rng.random() == np.random.default_rng(0).random(2)[1]",
    ),
    "native objects": (
        "import array, io, queue, random\n"
        "r, text, items = random.Random(1), io.StringIO(), iter([1, 2])\n"
        "numbers, jobs = array.array('i', [1]), queue.Queue()\n"
        "@functools.cache\ndef slow(n): return [n]\nheld = {'count': itertools.count()}\n"
        "both = [(held['count'],)]",
        "r.seed(5); text.write('a'); next(items); numbers.append(2); jobs.put(3); got = slow(1)\n"
        "next(held['count'])",
        "r.random() == random.Random(5).random() and text.getvalue() == 'a' and next(items) == 2\n"
        "list(numbers) == [1, 2] and jobs.get() == 3 and slow(1) is got\n"
        "next(held['count']) == 1 and next(both[0][0]) == 2",
    ),
    "frames": (
        "import pandas as pd\ndf, same = pd.DataFrame({'a': [1, 2]}), pd.DataFrame({'k': ['x']})\n"
        "column, frames = df['a'].copy(deep=False), [df]",
        "df['b'] = df['a'] * 2; df.index.name = 'i'; df.loc[0, 'b'] = 9; same.loc[0, 'k']\n"
        "taken = df['b']",
        "frames[0].to_dict('list') == {'a': [1, 2], 'b': [9, 4]} and df.index.name == 'i'\n"
        "column.tolist() == [1, 2] and taken.tolist() == [9, 4]",
    ),
    "tensors": (
        "import torch\nnet = torch.nn.Linear(2, 1)\nweight, t = net.weight, torch.zeros(3)\n"
        "optimizer, view = torch.optim.Adam(net.parameters()), t[1:]\nshown = t.numpy()\n"
        "wide = torch.nn.Linear(1, 1); inner = wide.weight; inner.grad = torch.ones(1, 1)",
        "net(torch.ones(2)).backward(); optimizer.step(); net.eval(); t += 1; head = t[:1]\n"
        "wide.zero_grad(); wide.double().requires_grad_(False); after = weight.tolist()",
        "net.weight is weight and weight.tolist() == after and weight.grad.tolist() == [[1, 1]]\n"
        "optimizer.state[weight]['step'] == 1 and not net.training and view.sum() == 2\n"
        "head.add_(1)[0] == t[0] == shown[0] == 2\n"
        "inner.dtype == torch.double and inner.grad is None and not inner.requires_grad",
    ),
    "views between libraries": (
        "import numpy as np, torch\na, t = np.zeros(3), torch.zeros(3)",
        "over_a, over_t = torch.from_numpy(a[1:]), t[1:].numpy()",
        "over_a.add_(1).sum() == a.sum() == 2 and t.add_(1).sum() == over_t.sum() + 1",
    ),
    "estimators": (
        "from sklearn.tree import DecisionTreeRegressor\nimport xgboost\n"
        "tree, X = DecisionTreeRegressor().fit([[0]], [0]), [[0], [1]]\n"
        "booster = xgboost.train({}, xgboost.DMatrix(X, [0, 1]), 1)",
        "tree.fit(X, [5, 6]); booster.update(xgboost.DMatrix(X, [0, 1]), 1)",
        "tree.predict(X).tolist() == [5, 6] and booster.num_boosted_rounds() == 2",
    ),
}
IDS = "{n: id(v) for n, v in globals().items() if n[0] != '_' and n != 'ids'}"


@pytest.mark.parametrize("host_has_them", [False, True], ids=["copies", "twins"])
@pytest.mark.parametrize("case", CASES)
def test_changes_are_made_in_place(kernel, case, host_has_them):
    made, cell, checks = CASES[case]
    (kernel.folder / "config.py").write_text(
        "params, gone = {'rate': 1}, 0\ndef rate(): return params['rate']"
    )
    if not host_has_them:
        kernel.make_unclean()
    kernel.run(f"import collections, enum, functools, itertools, logging\n{made}")
    if host_has_them:
        kernel.reset()
    before = kernel.value(IDS)
    assert kernel.run(f"%%cpu\n{cell}").stderr == ""
    after = kernel.value(IDS)
    assert [name for name in before if before[name] != after[name]] == []
    for check in checks.splitlines():
        kernel.run(f"assert {check}")


def test_what_libraries_learn_without_a_gpu_stays_behind(kernel):
    kernel.run("""
import calendar, logging, mimetypes, warnings
from calendar import day_name
from fnmatch import _compile_pattern as cached
log = logging.getLogger("mine")
cached.cache_clear()""")
    told = kernel.run("""%%cpu
mimetypes.no_gpu = logging.Logger.manager.no_gpu = day_name.no_gpu = True
cached("x"); log.setLevel(5)""").stderr
    assert "changes to day_name did not come back" in told and len(told.splitlines()) == 1
    kernel.run("""
assert not any(hasattr(o, "no_gpu") for o in (mimetypes, logging.Logger.manager, day_name))
assert not cached.cache_info().currsize and logging.getLogger("mine").level == 5""")


def test_a_change_that_cannot_come_back_is_named_and_spares_the_rest(kernel):
    (kernel.folder / "config.py").write_text("rows = None")
    kernel.run("import config\nbad, good = {'rows': []}, []")
    told = kernel.run(
        "%%cpu\nconfig.rows = (await n for n in 'a')\n"
        "bad['rows'].append(config.rows); good.append(1)"
    ).stderr
    assert "bad did not come back" in told and "config.rows did not come back" in told
    assert "released by %%cpu" in kernel.execute("bad").evalue
    assert kernel.value("(good, hasattr(config, 'rows'))") == ([1], False)


def test_what_the_cell_lets_go_of_is_finalised_once(kernel):
    kernel.run("""
class Noisy:
    def __del__(self): print("freed")
held = [Noisy()]""")
    assert kernel.run("%%cpu\nheld.clear()").stdout == "freed\n"


def test_a_replaced_object_that_a_library_holds_is_named(kernel):
    kernel.run("import itertools, json\ncount = itertools.count()\njson.counts = [count]")
    told = kernel.run("%%cpu\nnext(count)").stderr
    assert "count came back from %%cpu as a new object" in told and kernel.value("next(count)") == 1


def test_a_frameworks_array_stays_its_own_unless_it_is_changed(kernel):
    kernel.run("import jax.numpy as jnp\nx = jnp.arange(4)\nheld = [x]")
    kernel.run("%%cpu\nheld.append(x)")
    kernel.run("assert held[0] is held[1] is x and hasattr(x, 'at')")
    kernel.run("%%cpu\ntail = x[2:]")
    kernel.run("assert tail.tolist() == [2, 3] and held[0] is x and hasattr(x, 'at')")


def test_a_number_is_rebound_however_near_or_long_it_is(kernel):
    kernel.run("zero, huge = 0.0, 10**5000")
    kernel.run("%%cpu\nzero, huge = -zero, huge + 1")
    assert kernel.value("str(zero), huge - 10**5000") == ("-0.0", 1)


@pytest.mark.parametrize("host_has_them", [False, True], ids=["copies", "twins"])
def test_loggers_are_as_the_cell_set_them_up(kernel, host_has_them):
    if not host_has_them:
        kernel.make_unclean()
    kernel.run("""
import logging, sys
logging.basicConfig(stream=sys.stdout, format="%(message)s")
first, = logging.root.handlers
logging.getLogger("old").addHandler(logging.FileHandler("old.log", "w"))
logging.getLogger("old").info("unheard")""")
    if host_has_them:
        kernel.reset()
    kernel.run("""%%cpu
log = logging.getLogger("new"); log.setLevel("DEBUG"); log.propagate = False
log.addHandler(handler := logging.FileHandler("new.log", "w")); log.debug("in")
logging.root.setLevel("INFO"); logging.root.addHandler(logging.StreamHandler())
logging.root.handlers[0].setFormatter(logging.Formatter("<%(message)s>"))
logging.getLogger("old").info("in")""")
    result = kernel.run("log.debug('out'); logging.getLogger('old').info('out')")
    assert (result.stdout, result.stderr) == ("<out>\n", "out\n")
    assert [(kernel.folder / f"{n}.log").read_text() for n in ("old", "new")] == ["in\nout\n"] * 2
    assert kernel.value("log.handlers == [handler] and logging.root.handlers[0] is first")


def test_a_library_that_the_cell_imports_sets_up_its_logger_once(kernel):
    kernel.run("%%cpu\n__import__('huggingface_hub.utils.logging');")
    kernel.run("import huggingface_hub.utils.logging, logging")
    assert kernel.value("len(logging.getLogger('huggingface_hub').handlers)") == 1


def test_a_handler_that_the_cell_lacks_stays_on_its_logger(kernel):
    kernel.run("""
import logging, socket
logging.root.addHandler(remote := logging.StreamHandler())
remote.socket = socket.socket()""")
    kernel.run("%%cpu\nlogging.root.addHandler(new := logging.NullHandler())")
    assert kernel.value("set(logging.root.handlers) == {remote, new}")


def test_the_settings_of_the_process_come_back(kernel):
    kernel.run("""%%cpu
import csv, os, socket, sys, time
os.environ["TZ"] = "ABC-9"; time.tzset()
os.umask(0o027); sys.setrecursionlimit(4321)
socket.setdefaulttimeout(7); csv.field_size_limit(9)""")
    assert kernel.value("time.tzname[0], os.umask(0), sys.getrecursionlimit()") == ("ABC", 23, 4321)
    assert kernel.value("socket.getdefaulttimeout(), csv.field_size_limit()") == (7, 9)


def test_the_folder_the_path_and_the_environment_come_back(kernel):
    (kernel.folder / "sub").mkdir()
    (kernel.folder / "sub" / "near.py").touch()
    kernel.run("import os, sys; os.environ.update(OLD='1', GONE='1'); before = dict(os.environ)")
    kernel.run("""%%cpu
%pushd sub
sys.path.append("/nowhere"); del os.environ["GONE"]
os.environ.update(OLD="2", NEW="3", CUDA_VISIBLE_DEVICES="-1")""")
    assert kernel.value("os.listdir(), sys.path[-1]") == (["near.py"], "/nowhere")
    changes = kernel.value("sorted(before.items() ^ os.environ.items())")
    assert changes == [("GONE", "1"), ("NEW", "3"), ("OLD", "1"), ("OLD", "2")]
    kernel.run("%popd\nassert os.path.isdir('sub')\n%cd -\nassert os.path.exists('near.py')")
    result = kernel.run("%%cpu\nos.mkdir('x'); os.chdir('x'); os.rmdir('../x'); n = 1")
    assert "working folder did not come back" in result.stderr and kernel.value("n") == 1
