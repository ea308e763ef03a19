"""State outside variables: the process, settings, history, extensions and the user's modules."""

import os
import signal

import pytest

from client import is_running, wait_until


@pytest.fixture(params=["reset", "crash", "host killed"])
def renew(request, kernel):
    def renew():
        if request.param == "host killed":
            os.kill(host := kernel.status()["host_pid"], signal.SIGKILL)
            wait_until(lambda: not is_running(host))
        if request.param == "crash":
            assert kernel.execute("__import__('os').abort()").ename == "ContextDied"
        else:
            kernel.reset()
        report = kernel.status()["last_reset"]
        assert (report["released"], report["stale"], report["problems"]) == ({}, [], [])

    return renew


SETTINGS = """
import decimal, logging, os, random, sys, warnings
import matplotlib.pyplot as plt, numpy as np, pandas as pd
os.mkdir("below"); os.chdir("below"); os.umask(0o027)
os.environ["ADDED"] = "é"; del os.environ["REMOVED"]; sys.path.append("/nowhere")
plt.rcParams["lines.linewidth"] = 7; pd.set_option("display.max_rows", 3)
np.set_printoptions(precision=2); decimal.getcontext().prec = 5
decimal.DefaultContext.prec = 7; decimal.DefaultContext.traps[decimal.Inexact] = True
warnings.filterwarnings("error", "mine"); logging.getLogger("a.b").setLevel(logging.DEBUG)
logging.basicConfig(filename="log", format="%(name)s: %(message)s")
random.seed(1); random.random(); np.random.seed(1); np.random.rand()
%precision 3
%alias greet echo hello
%xmode Minimal
from IPython.core.magic import register_line_magic
@register_line_magic
def double(line): return 2 * int(line)
"""
STATE = """(
    os.getcwd(), os.umask(0o027), dict(os.environ), sys.path, plt.rcParams["lines.linewidth"],
    pd.get_option("display.max_rows"), str(np.ones(1) / 3), str(decimal.Decimal(1) / 3),
    repr(warnings.filters), random.getstate(), np.random.get_state()[1].tolist(), In[:4],
    np.random.get_state()[2], get_ipython().InteractiveTB.mode, repr(decimal.Context()),
)"""


def test_process_state_settings_and_history(kernel, renew):
    kernel.run("import os; os.environ['REMOVED'] = '1'")
    kernel.make_unclean()
    kernel.run(SETTINGS)
    before = kernel.value(STATE)
    renew()
    assert kernel.value(STATE) == before
    result = kernel.run("logging.getLogger('a.b').debug('seen')\n%greet\n1 / 3")
    assert (result.reply["execution_count"], result.stdout.strip(), result.text) == (
        *(5, "hello", "0.333"),
    )
    assert (kernel.folder / "below" / "log").read_text() == "a.b: seen\n"
    assert kernel.run("%double 4").text == "8"
    assert "del os.environ" in kernel.run("%history").stdout
    assert "2 * int(line)" in kernel.value("__import__('inspect').getsource(double)")
    assert "image/png" in kernel.run("plt.plot([1]);").of_type("display_data")[0]["data"]


PROJECT = """
import dataclasses
CFG = {"rate": 1}
counter = 0
def rate(): return CFG["rate"]
def version(): return 1
@dataclasses.dataclass
class Model:
    size: int
    made = []
"""


@pytest.mark.parametrize("imported", ["in the host", "after the host"])
def test_the_users_modules_count_as_the_notebook_does(kernel, renew, imported):
    folder = kernel.folder
    (folder / "pack").mkdir()
    (folder / "pack" / "__init__.py").write_text("")
    for name in ("project", "reloaded", "edited", "broken", "gone", "dropped", "pack/inner"):
        (folder / f"{name}.py").write_text(PROJECT)
    if imported == "after the host":
        kernel.make_unclean()
    kernel.run(
        "import importlib, sys; sys.dont_write_bytecode = True\n"
        "import project, reloaded, edited, broken, gone, dropped, pack.inner\n"
        "from project import CFG, Model\nfrom reloaded import version as old\n"
        "models = [m.Model(1) for m in (project, edited, broken, gone, pack.inner)]"
    )
    kernel.make_unclean()
    for name in ("reloaded", "edited", "dropped"):
        (folder / f"{name}.py").write_text(PROJECT.replace("return 1", "return 2") + "extra = 1")
    (folder / "broken.py").write_text("def (")
    (folder / "gone.py").unlink()
    kernel.run(
        "CFG['rate'] = 2; project.counter += 1; Model.made.append(CFG); pack.inner.CFG = CFG\n"
        "importlib.reload(reloaded); del dropped, sys.modules['dropped']"
    )
    renew()
    kernel.run(
        "CFG['rate'] += 1\n"
        "assert project.rate() == pack.inner.rate() == 3 and project.counter == 1\n"
        "assert project.Model.made[0] is CFG and Model is project.Model\n"
        "assert (old(), reloaded.version()) == (1, 2)\n"
        "assert edited.version() == broken.version() == gone.version() == 1\n"
        "assert not hasattr(edited, 'extra')\n"
        "assert models == [m.Model(1) for m in (project, edited, broken, gone, pack.inner)]\n"
        "import dropped; assert dropped.version() == 2"
    )


def test_modules_and_functions_that_no_import_made(kernel):
    (kernel.folder / "script.py").write_text("n = 1\ndef up():\n    global n; n += 1; return n")
    kernel.make_unclean()
    kernel.run(
        "import sys, types\n%run script.py\nup()\n"
        "made = sys.modules['made'] = types.ModuleType('made')\n"
        "exec('x = [1]\\ndef get(): return x', vars(made))"
    )
    assert not kernel.reset()["released"]
    assert kernel.value("(up(), made.get() is made.x, __import__('made') is made)") == (
        3,
        True,
        True,
    )


@pytest.mark.parametrize("imported", ["in the host", "after the host"])
def test_extensions_and_autoreload(kernel, imported):
    (kernel.folder / "extension.py").write_text(
        "def load_ipython_extension(shell): shell.register_magic_function(len, 'line', 'size')"
    )
    (module := kernel.folder / "project.py").write_text("def version(): return 1")
    if imported == "after the host":
        kernel.make_unclean()
    kernel.run("%load_ext extension\n%load_ext autoreload\n%autoreload 2")
    kernel.run("from project import version")
    kernel.make_unclean()
    for number in (2, 3):
        kernel.reset()
        module.write_text(f"def version(): return {number}")
        os.utime(module, (later := module.stat().st_mtime + 10 * number, later))
        assert kernel.run("version()").text == str(number)
        kernel.make_unclean()
    assert kernel.run("%size abc").text == "3"


def test_an_edit_during_the_cell_that_resets_is_reloaded(kernel):
    (kernel.folder / "net.py").write_text("def version(): return 1")
    kernel.run("%load_ext autoreload\n%autoreload 2")
    kernel.make_unclean()
    kernel.run("import net, os, pathlib")
    kernel.run(
        "pathlib.Path('net.py').write_text('def version(): return 2')\n"
        "os.utime('net.py', (later := os.stat('net.py').st_mtime + 10, later))\n%reset_gpu"
    )
    assert kernel.run("net.version()").text == "2"


def test_an_unclean_library_is_imported_last_and_named(kernel):
    (installed := kernel.folder / "site-packages").mkdir()
    (installed / "busy.py").write_text(
        "import threading, time\nclass Thing: pass\n"
        "threading.Thread(target=time.sleep, args=(1e6,), daemon=True).start()"
    )
    kernel.run("import sys, threading; sys.path.append('site-packages')")
    kernel.run("import busy\nthing = busy.Thing(); data = [1]")
    for _ in range(2):
        report = kernel.reset()
        assert (report["imported_last"], report["released"]) == (["busy"], {})
        assert kernel.value("(threading.active_count(), type(thing) is busy.Thing, data)") == (
            *(2, True, [1]),
        )


def test_a_working_directory_that_has_been_removed(kernel, renew):
    kernel.make_unclean()
    kernel.run(
        "import os; os.mkdir('d'); os.chdir('d'); here = os.stat('.').st_ino; os.rmdir('../d')"
    )
    renew()
    assert kernel.value("os.stat('.').st_ino == here")
    assert kernel.execute("open('stray', 'w')").ename == "FileNotFoundError"


def test_on_reset_runs_now_and_first_in_each_new_context(kernel):
    kernel.run("import os; pids = []")
    kernel.run("%%on_reset\npids.append(os.getpid())")
    kernel.run("%reset_gpu\nassert pids[1:] == [os.getpid()]")
    assert kernel.execute("os.abort()").ename == "ContextDied"
    assert kernel.value("(len(set(pids)), len(pids), pids[-1] == os.getpid())") == (3, 3, True)
    assert kernel.execute("%on_reset").ename == "UsageError"
    kernel.run("%on_reset --clear")
    kernel.reset()
    assert kernel.value("len(pids)") == 3


@pytest.mark.parametrize("in_host", [True, False])
def test_an_option_that_is_assigned_to_the_shells_class(kernel, renew, in_host):
    assign = "__import__('IPython').InteractiveShell.ast_node_interactivity = {!r}".format
    if in_host:
        kernel.run(assign("none"))
    kernel.make_unclean()
    kernel.run(assign("all"))
    renew()
    assert kernel.run("1\n2").text == "1\n2"
    kernel.run(assign("last_expr"))
    assert kernel.run("1\n2").text == "2"


def test_sharing_a_dtype_with_a_changed_variable_rebuilds_nothing(kernel):
    kernel.run("""
import numpy as np
class Forgetful:
    def __getstate__(self): return {"rate": np.float64(2)}
losses, untouched = [np.float64(1)], Forgetful()
untouched.cache = 3""")
    kernel.make_unclean()
    kernel.run("losses.append(0.5)")
    kernel.reset()
    assert kernel.value("(vars(untouched), len(losses))") == ({"cache": 3}, 2)


def test_common_set_up_of_libraries(kernel, renew):
    kernel.make_unclean()
    kernel.run("""
import logging.handlers, pandas as pd, sklearn
from tqdm import tqdm
tqdm.pandas(desc="rows")
sklearn.set_config(transform_output="pandas")
log = logging.getLogger("fit")
log.addHandler(logging.handlers.RotatingFileHandler("fit.log", maxBytes=14, backupCount=1))
log.warning("first")""")
    renew()
    assert kernel.value("sklearn.get_config()['transform_output']") == "pandas"
    result = kernel.run("pd.Series([1, 2]).progress_apply(str).tolist()")
    assert result.text == "['1', '2']" and "rows: 100%" in result.stderr
    kernel.run("log.warning('second'); log.warning('third')")
    texts = [(kernel.folder / name).read_text() for name in ("fit.log.1", "fit.log")]
    assert texts == ["first\nsecond\n", "third\n"]


HANDLERS = """
import io, logging, sys
class Collector(logging.Handler):
    def __init__(self): super().__init__(); self.lines = []
    def emit(self, record): self.lines.append(self.format(record))
class Loud(logging.Formatter):
    def format(self, record): return record.getMessage().upper()
log, text, mine = logging.getLogger("fit"), io.StringIO(), Collector()
mine.setFormatter(Loud()); log.addFilter(lambda record: record.msg != "noise")
for handler in mine, logging.StreamHandler(text), logging.FileHandler("fit.log", "w"):
    log.addHandler(handler)
"""


@pytest.mark.parametrize("in_host", [True, False])
def test_logging_handlers_of_any_kind(kernel, renew, in_host):
    if not in_host:
        kernel.make_unclean()
    kernel.run(HANDLERS.replace('"w"', '"a"') if in_host else HANDLERS)
    for word in ("one", "two"):
        kernel.make_unclean()
        kernel.run(f"log.warning('{word}'); log.warning('noise')")
        renew()
    kernel.run("handler.setLevel(50); log.warning('three'); log.critical('four')")
    assert kernel.value("(mine.lines, text.getvalue().split(), len(log.handlers))") == (
        *(["ONE", "TWO", "THREE", "FOUR"], ["one", "two", "three", "four"], 3),
    )
    assert (kernel.folder / "fit.log").read_text().split() == ["one", "two", "four"]
