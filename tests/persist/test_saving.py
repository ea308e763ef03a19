"""%save_state and %load_state, and their functions, from one kernel or script to another."""

import json
import stat

from client import ROOT, ipykernel_spec
from states import files_of, listing, run_script

MIB = 1 << 20
DATA = """
import xml.etree.ElementTree
import numpy as np, pandas as pd
X = np.arange(5_000_000.0)
view, alias = X[10::2], X
frame = pd.DataFrame({"a": X[:500_000], "b": ["text"] * 500_000})
small = [np.full(1000, n) for n in range(300)]
config = {"X": X, "small": small}
rate = 2
def scaled(n): return n * rate
class Point:
    def __init__(self, x): self.x = x
    def double(self): return Point(scaled(self.x))
origin = Point(3)
"""
CHECKS = """
assert alias is X is config["X"] and small is config["small"] and small[299].sum() == 299_000
X[12] = -1
assert view[1] == -1 and X[-1] == 4_999_999 and frame.a.iloc[12] == 12 and frame.b[7] == "text"
rate = 5
assert isinstance(origin.double(), Point) and origin.double().x == 15
assert xml.etree.ElementTree.fromstring("<a/>").tag == "a"
"""


def test_a_state_outlives_its_kernel_and_resets_copy_none_of_it(start_kernel, tmp_path):
    first, state = start_kernel(), tmp_path / "notebook.afresh"
    first.run(DATA)
    first.run("X")
    assert f"Saved 10 variables and 3 imports to {state}" in first.run("%save_state").text
    saved = files_of(state)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (state, *state.iterdir())} == {0}

    second = start_kernel()
    second.run("rate = 100; mine = 1")
    assert "\nReplaced: rate" in second.run("%load_state").text
    assert second.status()["clean"] and second.value("mine, rate") == (1, 2)
    assert "return n * rate" in second.value("__import__('inspect').getsource(scaled)")
    second.make_unclean()
    assert second.reset()["copied"] < MIB
    second.run(CHECKS)
    assert second.reset()["copied"] < 2 * MIB
    assert second.execute("__import__('os').abort()").ename == "ContextDied"
    assert second.value("float(view[1])") == -1
    assert files_of(state) == saved


def test_a_state_loaded_in_an_unclean_context_is_carried(kernel):
    kernel.run(DATA + "%save_state")
    kernel.make_unclean()
    kernel.run("%load_state")
    assert kernel.reset()["released"] == {}
    kernel.run(CHECKS)


def test_the_carrys_cases_hold_or_are_named_as_left_out(start_kernel, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/carry")
    import test_values

    first, second = start_kernel(), start_kernel()
    test_values.never_reset(first)
    first.run("%save_state")
    assert "Not loaded" not in second.run("%load_state").text
    failures = {title: second.execute(cells[2]) for title, cells in test_values.CASES.items()}
    failures = {title: result.evalue for title, result in failures.items() if result.ename}
    named = {title for title, message in failures.items() if "it was left out of" in message}
    assert failures.keys() - named == {"exceptions keep their causes and tracebacks"}
    assert len(named) <= 19, named  # open files, databases and native handles


def test_a_save_writes_only_what_is_new_and_spares_those_who_have_it_mapped(start_kernel):
    first, second = start_kernel(), start_kernel()
    first.run("import afresh, numpy as np\nX = np.arange(8e6); blob = bytes(range(256)) * 20_000")
    assert first.value("afresh.save_state()['written']") > 64e6
    second.run("%load_state")
    first.run("%load_state\nX[0] = 5; new = 1")
    assert 16 * MIB <= first.value("afresh.save_state()['written']") < 17 * MIB

    first.run("old = [X]; X = -X; del blob, old")
    assert "No longer in the state: blob" in first.run("%save_state").text
    second.make_unclean()
    second.reset()
    assert second.value("bool((X == np.arange(8e6)).all())")
    second.run("%save_state")
    first.run("%load_state")
    assert first.value("float(X[1]), len(blob)") == (1, 5_120_000)


def test_what_is_left_out_is_named_and_secrets_are_not_written(start_kernel, tmp_path):
    secret = "hf_0123456789abcdef"
    first = start_kernel(env={"HF_TOKEN": secret, "PLAIN": "an ordinary setting"})
    first.run(f"""
import os, socket
from os import environ
def describe(): return "no secret here"
os.environ["OTHER"] = "{secret}"
headers = {{"Authorization": "Bearer " + os.environ["HF_TOKEN"]}}
shared = [1]
connection = [shared, socket.socket()]
both = [shared, connection]
class Careful:
    def __getstate__(self): return {{}}
careful = Careful(); careful.password = "my own " + "password"
""")
    said = first.run("%save_state --quiet").stderr
    assert "Left out: headers (it holds the value of $HF_TOKEN)" in said
    assert "Left out: connection, both (it holds a socket)" in said
    written = b"".join(files_of(tmp_path / "notebook.afresh").values())
    assert b"no secret here" in written
    assert not any(t.encode() in written for t in (secret, "an ordinary setting", "own password"))

    second = start_kernel()
    assert "Left out when it was saved: connection" in second.run("%load_state").text
    assert second.value("shared, environ is os.environ") == ([1], True)
    assert "left out of" in second.execute("connection").evalue
    first.run("%save_state --keep headers")
    second.run("%load_state")
    assert secret in second.value("headers")["Authorization"]


TOOLS = """
import functools
class Box: pass
shared, MISSING = Box(), object()
@functools.cache
def cached(): pass
"""
LIBRARIES = """
import attr, functools, json, urllib.parse
from random import shuffle
chosen = [attr.frozen, urllib.parse.urlsplit]
patch = json.loads = functools.partial(json.loads, parse_int=int)
"""
SCRIPT = """
import socket, sys
me, scale, unnamed, port = sys.modules[__name__], int(sys.argv[1]), [], socket.socket()
def look_up(name): return globals()[name]
"""
HOOKS = """
class Word:
    def __init__(self, text): global made; self.text = text; made += 1
    def __reduce__(self): return Word, (self.text,)
    def __hash__(self): return hash(plain(self.text))
    def __eq__(self, other): return plain(self.text) == plain(other.text)
counts, made = None, 0
STOP = ["the"]
def plain(text): return "" if text in STOP else text.lower()
counts = {Word("A"): 1}
"""


def test_code_finds_the_modules_and_globals_that_it_had(start_kernel, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/tools.py").write_text(TOOLS)
    (tmp_path / "script.py").write_text(SCRIPT)
    first, second = start_kernel(), start_kernel()
    first.run("import sys; sys.path.append('src'); import tools\nfrom tools import *")
    first.run("%run script.py 1\nold = look_up; scale = 5" + LIBRARIES + HOOKS)
    first.run("names = {}; exec('def read(): return n', names); read = names['read']")
    assert "Left out: port (it" in first.run("shared.size = 3\n%save_state").text
    second.run("def plain(text): return text\n%load_state")
    assert second.value("type(shared) is tools.Box, shared.size") == (True, 3)
    assert second.value("made") == 1
    assert second.value("MISSING is tools.MISSING and cached is tools.cached")
    assert second.value("chosen == [attr.frozen, urllib.parse.urlsplit]")
    assert second.value("shuffle is __import__('random').shuffle")
    assert second.value("patch.keywords == {'parse_int': int}, counts[Word('a')]") == (True, 1)
    assert second.value("names.update(n=2) or read()") == 2

    assert second.value("old('scale'), me.scale, old('unnamed') is unnamed") == (1, 1, True)
    second.run("%run script.py 2")
    assert second.value("old('scale')") == 2


CONFIG = """
import pathlib, types
from copyreg import dispatch_table
settings, options, untouched = {"rate": 1}, types.SimpleNamespace(depth=1), [1]
folder, cache = pathlib.Path("data"), None
def fill(): global cache; cache = [1]; return cache
"""


def test_an_object_from_a_module_is_the_modules_again_unless_that_was_edited(tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    (tmp_path / "fit.py").write_text("from config import settings\nrate = lambda: settings['rate']")
    (tmp_path / "prepare.py").write_text("rows = [1]")
    source = """
import afresh, config, fit
from config import dispatch_table, folder, settings
from prepare import rows
settings["rate"], config.options.depth, held = 2, 2, [config.options, config.fill()]
afresh.save_state()"""
    run_script(tmp_path, source)
    source = """
import afresh, sys
summary = afresh.load_state(quiet=True)
settings["rate"] += 1
print(fit.rate(), config.options is held[0], config.cache, rows, "prepare" in sys.modules)
print(sorted(summary["replaced"]), sorted(summary["not_loaded"]))"""
    assert run_script(tmp_path, source).stdout.splitlines() == [
        "3 True None [1] False",
        "['config.options', 'config.settings', 'fit.settings'] []",
    ]
    (tmp_path / "config.py").write_text(CONFIG.replace('"rate": 1', '"rate": 10'))
    done = run_script(tmp_path, source)
    assert done.stdout.splitlines() == [
        "10 False None [1] False",
        "[] ['config.options', 'config.settings', 'fit.settings']",
    ]
    assert "config has been edited" in done.stderr


def test_what_was_deleted_after_a_script_is_saved_only_for_its_functions(kernel):
    script = "token, rate = 'hunter' * 2, 3\nscaled, f = lambda n: n * rate, lambda m: m.eval()"
    (kernel.folder / "script.py").write_text(script)
    kernel.run("%run script.py\ndel token, rate\n%save_state")
    assert b"hunterhunter" not in b"".join(files_of(kernel.folder / "notebook.afresh").values())
    kernel.run("%reset -f\n%load_state")
    assert kernel.value("scaled(2)") == 6


def test_paths(start_kernel, tmp_path):
    (tmp_path / "my analysis.ipynb").touch()
    kernel = start_kernel(env={"JPY_SESSION_NAME": str(tmp_path / "my analysis.ipynb")})
    kernel.run("x = 1; name = 'run#1'\n%cd /")
    kernel.run(f"%save_state  # don't forget\n%cd {tmp_path}")
    kernel.run('%save_state "états sauvés/été 1" --quiet\n%save_state {name}\ndel x')
    for folder in "my analysis.afresh", "états sauvés/été 1", "run#1":
        assert (tmp_path / folder / "manifest").exists()
    kernel.run(r"%load_state états\ sauvés/été\ 1")
    assert kernel.value("x") == 1
    assert kernel.run("%load_state nowhere --missing-ok").text == ""
    for line, cause in {
        "%load_state nowhere": "there is no such folder",
        "%load_state .": "it is a folder with other files, and not a state",
        "%save_state --keep y": "'y', which is to be kept, is not a variable",
        "%save_state 'open": "No closing quotation",
        "__import__('afresh').save_state(keep=[x])": "keep takes the names of variables",
    }.items():
        result = kernel.execute(line)
        assert cause in f"{result.evalue}{result.stderr}", line


def test_the_functions_in_ipykernel_and_in_a_script(start_kernel, tmp_path):
    peer = start_kernel(spec=ipykernel_spec())
    peer.run("import afresh, sqlite3; before = id(sqlite3.Connection.set_authorizer)")
    shown = peer.run(DATA + "afresh.save_state('state')").text
    assert "Saved 11 variables" in shown and "Left out" not in shown and "{" not in shown
    assert peer.value("before == id(sqlite3.Connection.set_authorizer)")

    source = f"import afresh\nafresh.load_state('state')\n{CHECKS}\nrate = 7\nafresh.save_state()"
    done = run_script(tmp_path, source + "\nassert 'IPython' not in __import__('sys').modules")
    assert "Loaded " in done.stdout and f"to {tmp_path}/job.afresh" in done.stdout
    assert peer.run("summary = afresh.load_state('job.afresh', quiet=True)").text == ""
    assert peer.value("scaled(1), 'X' in summary['replaced'], float(view[1])") == (7, True, -1)
    peer.run("afresh.save_state('state')")


def test_the_results_of_trials_and_isolated_functions(start_kernel):
    first, second = start_kernel(), start_kernel()
    first.run("""
import afresh
from afresh import refit
records = refit(lambda n: 1 / n, [1, 0])
@afresh.isolated
def pid(): return __import__("os").getpid()
""")
    assert "Left out" not in first.run("%save_state").text
    second.run("%load_state\nchild = pid()")
    assert second.value("records.values, type(records[1].error).__name__") == (
        [1, None],
        "ZeroDivisionError",
    )
    assert second.value("child") != second.status()["context_pid"]


def test_listing_runs_nothing_and_shows_text_as_text(tmp_path):
    source = """
import afresh, numpy as np, socket
class Trap:
    def __reduce__(self): return open, ("sprung", "w")
trap, X, port = Trap(), np.ones(1 << 18), socket.socket()
globals()["\\x1b[2J"] = 1
afresh.save_state()
"""
    run_script(tmp_path, source)
    shown = listing(tmp_path, "job.afresh", "--verify").stdout
    assert ["X", "ndarray", "2.0", "MiB"] in [line.split() for line in shown.splitlines()]
    assert "Left out: port (it holds a socket)" in shown and "Signed with your key" in shown
    assert "\x1b" not in shown and r"\x1b[2J" in shown
    assert "numpy" in json.loads(listing(tmp_path, "job.afresh", "--json").stdout)["libraries"]
    assert not (tmp_path / "sprung").exists()
    failed = listing(tmp_path, "job.py")
    assert failed.returncode == 1 and "it is a file, and not a state" in failed.stderr


def test_there_is_no_second_copy_in_memory(tmp_path):
    source = """
import afresh, numpy as np, pandas as pd
def memory(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) >> 10
afresh.save_state("warm")
X, frame = np.ones(1 << 24), pd.DataFrame(np.ones((1 << 22, 4)), copy=False)
rows = [np.ones(1 << 14) for _ in range(500)]
before = memory("VmHWM")
afresh.save_state()
assert memory("VmHWM") - before < 80
del X, frame, rows
before = memory("RssAnon")
afresh.load_state()
assert memory("RssAnon") - before < 100  # the rows are small, and so are copied
"""
    run_script(tmp_path, source)


def test_a_mapped_file_that_has_gone_or_shrunk(kernel):
    kernel.run("""
import afresh, os, numpy as np, pyarrow as pa
def write(rows):
    table = pa.table({"a": np.arange(rows)})
    with pa.ipc.new_file("t.arrow", table.schema) as file: file.write(table)
write(100_000); table = pa.ipc.open_file(pa.memory_map("t.arrow")).read_all()
np.save("a.npy", np.arange(3)); edited = np.load("a.npy", mmap_mode="c"); edited[0] = 9
afresh.save_state()
write(10); os.remove("a.npy")
del table, edited""")
    assert "t.arrow has become shorter" in kernel.run("%load_state").text
    assert kernel.value("edited.tolist(), 'table' in globals()") == ([9, 1, 2], False)

    kernel.make_unclean()
    kernel.run("write(100_000); table = pa.ipc.open_file(pa.memory_map('t.arrow')).read_all()")
    kernel.run("write(10)")
    assert "has become shorter" in kernel.reset()["released"]["table"]
