"""State that is in no object: the interpreter's hooks and settings, IPython's, and sys.modules."""

import os
import signal

import pytest

from client import ipykernel_spec, is_running, wait_until

LIBRARY = """
import atexit, IPython
def note(word): print(word, file=open("exits", "a"))
def count(*_): calls.append(1)
calls = []
atexit.register(note, "library")
atexit.register(regretted := lambda: note("regretted"))
IPython.get_ipython().events.register("pre_run_cell", count)
def load_ipython_extension(shell):
    shell.events.register("post_run_cell", lambda result: calls.append(2))
    atexit.register(note, "extension")
"""
PRELUDE = """
import afresh, ast, atexit, codecs, csv, gc, locale, os, resource, signal, socket, subprocess
import sys, time, types, weakref
from unittest import mock
from IPython.core.magic import Magics, line_magic, magics_class
sys.path.append("site-packages")
ip, seen = get_ipython(), []
def note(*words, end="\\n"): print(*words, end=end, file=open("exits", "a"))
def early(*_): seen.append("early")
def from_c(name): return subprocess.getoutput(f"echo ${name}")
atexit.register(note, "first", seen); atexit.register(early)
ip.events.register("pre_run_cell", early); signal.signal(signal.SIGUSR2, early)
sys.modules["dropped"] = types.ModuleType("dropped"); os.putenv("DROPPED", "1")
__import__("builtins").regretted = 1
"""
# Each is a cell, and an expression that shows its effect.
PROCESS = [
    (
        "signal.signal(signal.SIGUSR1, lambda *_: seen.append('usr1'))",
        "signal.raise_signal(signal.SIGUSR1), seen.pop()",
    ),
    (
        "signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
        "signal.signal(signal.SIGUSR2, signal.SIG_DFL)",
        "[signal.getsignal(n).name for n in (signal.SIGHUP, signal.SIGUSR2, signal.SIGPIPE)]",
    ),
    ("os.environ['TZ'] = 'ABC-9'; time.tzset()", "time.tzname, time.localtime(0).tm_hour"),
    ("locale.setlocale(locale.LC_TIME, 'C.UTF-8')", "locale.setlocale(locale.LC_TIME)"),
    ("socket.setdefaulttimeout(77)", "socket.getdefaulttimeout()"),
    (
        "resource.setrlimit(resource.RLIMIT_NOFILE, (700, 800))",
        "resource.getrlimit(resource.RLIMIT_NOFILE)",
    ),
    ("gc.set_threshold(999, 9); gc.disable()", "gc.get_threshold(), gc.isenabled()"),
    ("sys.setswitchinterval(0.0123)", "sys.getswitchinterval()"),
    ("sys.set_int_max_str_digits(9999)", "sys.get_int_max_str_digits()"),
    (
        "csv.field_size_limit(1 << 20); csv.register_dialect('bars', delimiter='|')",
        "csv.field_size_limit(), list(csv.reader(['a|b'], 'bars'))",
    ),
    (
        "import sklearn.cluster, threadpoolctl; threadpoolctl.threadpool_limits(3) and None",
        "sorted((p['user_api'], p['num_threads']) for p in threadpoolctl.threadpool_info())",
    ),
    (
        "codecs.register(lambda name: codecs.lookup('ascii') if name == 'mine' else None)",
        "'a'.encode('mine')",
    ),
    (
        "heard = []; sys.addaudithook(lambda event, _: event == 'mine' and heard.append(1))",
        "heard.clear(), sys.audit('mine'), heard",
    ),
    (
        "forks = []; os.register_at_fork(after_in_parent=lambda: forks.append(1))",
        "forks.clear(), os.waitpid(os.fork() or os._exit(0), 0)[1], forks",
    ),
    (
        "os.nice(1); os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})",
        "os.nice(0), os.sched_getaffinity(0)",
    ),
    ("import threading; threading.stack_size(1 << 22)", "threading.stack_size(1 << 22)"),
    ("csv.unregister_dialect('unix')", "sorted(csv.list_dialects())"),
    (
        "codecs.register_error('stars', lambda error: ('*', error.end))",
        "'é'.encode('ascii', 'stars')",
    ),
    (
        "os.putenv('DIRECT', 'yes'); os.unsetenv('DROPPED'); os.unsetenv('PAGER')",
        "[(from_c(name), os.getenv(name)) for name in ('DIRECT', 'DROPPED', 'PAGER')]",
    ),
]
MODULES = [
    (
        "sys.modules['mocked'] = mock.MagicMock(version=3); mocked = sys.modules['mocked']",
        "__import__('mocked').version, sys.modules['mocked'] is mocked",
    ),
    (
        "for name in ('stub', 'stub.part'): sys.modules[name] = types.ModuleType(name)\n"
        "sys.modules['stub.part'].seen = seen",
        "sys.modules['stub.part'].seen is seen, __import__('stub').__name__",
    ),
    (
        "import colorsys; sys.modules['colours'] = colorsys; sys.modules['blocked'] = None",
        "__import__('colours') is colorsys, sys.modules['blocked']",
    ),
    (
        "import builtins; builtins.added = seen; builtins.ascii = str; del builtins.regretted",
        "added is seen, ascii is str, hasattr(builtins, 'regretted')",
    ),
    ("del sys.modules['dropped']", "'dropped' in sys.modules"),
    ("import needs_stub", "needs_stub.stub is sys.modules['stub']"),
    (
        "class Finder:\n    asked = set()\n"
        "    def find_spec(self, name, *_): self.asked.add(name)\n"
        "def path_hook(path): raise ImportError\n"
        "sys.meta_path.insert(0, finder := Finder()); sys.path_hooks.append(path_hook)",
        "sys.meta_path.index(finder), sys.meta_path.count(finder), sys.path_hooks[-1] is path_hook",
    ),
]
SHELL = [
    (
        "ip.events.unregister('pre_run_cell', early)\n"
        "ip.events.register('post_run_cell', late := lambda result: None)",
        "early in ip.events.callbacks['pre_run_cell'],"
        " ip.events.callbacks['post_run_cell'].count(late)",
    ),
    (
        "import tracker\n%load_ext tracker",
        "[f.__name__ for fs in ip.events.callbacks.values() for f in fs"
        " if f.__module__ == 'tracker']",
    ),
    (
        "class Thing: pass\nformatter = ip.display_formatter\n"
        "formatter.formatters['text/html'].for_type(Thing, lambda _: '<b>')\n"
        "formatter.formatters['text/plain'].for_type(Thing, lambda _, p, cycle: p.text('thing'))",
        "formatter is ip.display_formatter, formatter.format(Thing())",
    ),
    (
        "ip.input_transformers_cleanup.append(lambda lines: [l.replace('£', '1') for l in lines])\n"
        "ip.input_transformers_post.append(lambda lines: [l.replace('¥', '2') for l in lines])",
        "ip.transform_cell(chr(163) + chr(165))",
    ),
    (
        "class Rename(ast.NodeTransformer):\n"
        "    def visit_Name(self, node): node.id = node.id.replace('old_', 'new_'); return node\n"
        "ip.ast_transformers.append(Rename())",
        "ast.unparse(ip.transform_ast(ast.parse('old_name'))), len(ip.ast_transformers)",
    ),
    (
        "ip.set_custom_exc((KeyError,), lambda *_, **__: ['handled'])",
        "ip.custom_exceptions == (KeyError,), ip.CustomTB(None, None, None)",
    ),
    (
        "ip.set_hook('editor', lambda shell, *_: 'edited')\n"
        "ip.set_hook('complete_command', lambda shell, event: ['done'], str_key='%tally')",
        "ip.hooks.editor('x'), len(ip.hooks.editor.chain),"
        " ip.strdispatchers['complete_command'].strs['%tally'](None)",
    ),
    (
        "@magics_class\nclass Tally(Magics):\n    total = 0\n    @line_magic\n"
        "    def tally(self, line): self.total += int(line); return self.total\n"
        "ip.register_magics(tally := Tally(ip))\n%tally 5\n%alias_magic -l count tally",
        "ip.run_line_magic('count', '0'), ip.magics_manager.registry['Tally'] is tally,"
        " ip.configurables.count(tally)",
    ),
    ("ip.showsyntaxerror = lambda *_: 'quiet'", "ip.showsyntaxerror()"),
]
CASES = [*PROCESS, *MODULES, *SHELL]
EXITS = """
import tracker
%load_ext tracker
atexit.register(note, "second", end="!\\n"); atexit.unregister(early)
atexit.unregister(tracker.regretted); seen[:] = ["changed"]
ip.events.unregister("pre_run_cell", early)
class Thing: pass
weakref.finalize(thing := Thing(), note, "finalized")
atexit.register(lambda: note("last"));
"""


def cells_of(cases):
    shown = ", ".join(f"({expression})" for _, expression in cases)
    return [*(cell for cell, _ in cases), f"def look(): return [{shown}]"]


def prepare(kernel, cells):
    (installed := kernel.folder / "site-packages").mkdir(exist_ok=True)
    (installed / "tracker.py").write_text(LIBRARY)
    (installed / "needs_stub.py").write_text("import stub")
    kernel.run(PRELUDE)
    if "ipykernel_launcher" not in kernel.manager.kernel_spec.argv:
        kernel.make_unclean()
    for cell in cells:
        kernel.run(cell)
    return kernel


def carry(kernel, way):
    if way == "lost host":
        os.kill(host := kernel.status()["host_pid"], signal.SIGKILL)
        wait_until(lambda: not is_running(host))
    kernel.execute("os.abort()" if way == "crash" else "%reset_gpu")
    return kernel.status()["last_reset"]


@pytest.mark.parametrize("way", ["reset", "crash", "trial"])
def test_hooks_and_settings_are_as_in_ipykernel(start_kernel, way):
    cells = cells_of(CASES)
    expected = prepare(start_kernel(spec=ipykernel_spec()), cells).value("look()")
    kernel = prepare(start_kernel(), cells)
    if way == "trial":
        kernel.run("found = afresh.isolated(look)()")
        assert kernel.value("found") == expected
        return
    for _ in range(2):
        report = carry(kernel, way)
        assert (report["released"], report["left"], report["problems"]) == ({}, {}, [])
        assert kernel.value("look()") == expected
        kernel.make_unclean()


def test_without_the_host_they_cross_too_and_the_report_says_what_does_not(start_kernel):
    cases = [case for case in CASES if not any(word in case[0] for word in ("Mock", "dialect"))]
    kernel = prepare(start_kernel(), cells_of(cases))
    expected = kernel.value("look()")
    report = carry(kernel, "lost host")
    assert (report["released"], report["problems"]) == ({}, [])
    assert "libraries have only the settings" in report["notes"][0]
    assert kernel.value("look()") == expected
    assert kernel.reset()["notes"] == []


@pytest.mark.parametrize("way", ["reset", "crash", "lost host"])
def test_exit_functions_run_once_in_order_and_only_at_the_end(start_kernel, tmp_path, way):
    prepare(start_kernel(spec=ipykernel_spec()), [EXITS]).stop()
    expected = (exits := tmp_path / "exits").read_text()
    assert len(expected.splitlines()) == 6
    exits.unlink()
    kernel = prepare(start_kernel(), [EXITS])
    kernel.run("afresh.isolated(abs)(1)")
    for _ in range(2):
        assert carry(kernel, way)["problems"] == []
        kernel.make_unclean()
    assert not exits.exists()
    kernel.stop()
    # ipykernel may have used weakref.finalize earlier, which gives it an earlier place.
    assert exits.read_text().replace("finalized\n", "") == expected.replace("finalized\n", "")
    assert exits.read_text().count("finalized") == (way != "lost host")  # it is a library's state


def test_a_hook_that_cannot_cross_fails_alone_and_is_named_if_it_is_the_users(kernel):
    prepare(kernel, [])
    (kernel.folder / "site-packages" / "pool.py").write_text(
        "import atexit\ndef start(): atexit.register(list, (await n for n in [1]))"
    )
    kernel.run("""
import functools, pool; pool.start()
atexit.register(note, (await n for n in [1])); atexit.register(note, "fine")
def watch(rows, result): pass
ip.events.register("post_run_cell", functools.partial(watch, (await n for n in [1])))
sys.modules["lazy"] = types.SimpleNamespace(rows=(await n for n in [1]))""")
    problems = kernel.reset()["problems"]
    assert sorted(problem.partition(" was lost: it holds an async")[0] for problem in problems) == [
        *("The atexit function note", "The post_run_cell callback watch", "sys.modules['lazy']")
    ]
    kernel.stop()
    assert [line.split()[0] for line in (kernel.folder / "exits").open()] == ["fine", "first"]


def test_names_with_two_underscores_are_reported_like_the_rest(kernel):
    kernel.make_unclean()
    kernel.run("__rows = (await n for n in [1]); __more__ = (await n for n in [1]); __count = 1")
    report = kernel.reset()
    assert (list(report["released"]), report["kept"]) == (["__rows", "__more__"], ["__count"])
    assert "released by reset 1" in kernel.execute("__rows").evalue


@pytest.mark.parametrize("way", ["reset", "crash"])
def test_background_tasks_are_named_as_ended(kernel, way):
    kernel.run(
        "import asyncio, os\nasync def poll(): await asyncio.sleep(1e6)\n"
        "held = asyncio.create_task(poll(), name='held')\n"
        "asyncio.create_task(poll(), name='loose')\n"
        "await asyncio.sleep(0)"
    )
    assert "Ended: asyncio task loose (poll)" in kernel.run("%reset_gpu --dry-run").text
    report = carry(kernel, way)
    assert report["ended"] == ["asyncio task held (poll)", "asyncio task loose (poll)"]
    assert (list(report["released"]), report["left"]) == (["held"], {})


def test_timers_run_on_and_signals_stay_blocked(kernel):
    kernel.make_unclean()
    kernel.run("import signal as s; s.alarm(1000); s.pthread_sigmask(s.SIG_BLOCK, {s.SIGUSR1})")
    kernel.reset()
    assert 800 < kernel.value("s.alarm(0)") <= 1000
    assert kernel.value("[n.name for n in s.pthread_sigmask(s.SIG_BLOCK, ())]") == ["SIGUSR1"]
    kernel.run("pass")  # now the host has it blocked
    kernel.make_unclean()
    kernel.run("s.pthread_sigmask(s.SIG_UNBLOCK, {s.SIGUSR1})")
    kernel.reset()
    assert kernel.value("list(s.pthread_sigmask(s.SIG_BLOCK, ()))") == []


def test_the_arguments_and_the_path_keep_their_types(kernel):
    kernel.make_unclean()
    kernel.run("import pathlib, sys; sys.argv = ['fit', 3]; sys.path.append(pathlib.Path('/x'))")
    kernel.reset()
    assert kernel.value("sys.argv, sys.path[-1] == pathlib.Path('/x')") == (["fit", 3], True)


def test_a_warning_that_has_been_shown_is_not_shown_again_after_a_reset(kernel):
    kernel.run("import warnings\ndef complain(): warnings.warn('only once')")
    kernel.make_unclean()
    shown = kernel.run("for _ in range(3):\n    complain()\n    %reset_gpu --quiet").stderr
    assert shown.count("UserWarning: only once") == 1


@pytest.mark.parametrize("way", ["reset", "crash", "block"])
def test_the_generators_of_c_go_on(start_kernel, way):
    draw = "[(libc.rand(), libc.lrand48()) for _ in range(40)]"
    oracle, kernel = start_kernel(spec=ipykernel_spec()), start_kernel()
    for each in oracle, kernel:
        each.run("import afresh, ctypes, os; libc = ctypes.CDLL(None)")
    seeding = f"libc.srand(5); libc.srand48(6); {draw}"
    oracle.run(seeding)
    if way == "block":
        kernel.run(f"with afresh.gpu_scope(): {seeding}")
    else:
        kernel.make_unclean()
        kernel.run(seeding)
        carry(kernel, way)
    assert kernel.value(draw) == oracle.value(draw)


def test_a_function_that_is_watched_is_no_method_of_the_class_that_holds_it(kernel):
    kernel.run("import atexit, os, pickle")
    kernel.make_unclean()
    kernel.run("class Holder: put, register = os.putenv, atexit.register")
    for cell in "pass", "%reset_gpu", "%save_state state", "del Holder", "%load_state state":
        kernel.run(cell)
    assert kernel.value("Holder().put('NAME', 'value'), Holder().register(int) is int") == (
        None,
        True,
    )
    assert kernel.value("pickle.loads(pickle.dumps(os.putenv)) is os.putenv is Holder.put")
