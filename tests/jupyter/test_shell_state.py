"""What IPython keeps besides the variables, from a cold start and through resets."""

import pytest

EXTENSION = """
def load_ipython_extension(shell): shell.user_ns["turns"] = ["on"]
def unload_ipython_extension(shell): shell.user_ns["turns"].append("off")
"""
CHANGES = {
    "%unalias ls": ("ip.alias_manager.is_alias('ls')", False),
    "%unload_ext switch": (
        "turns, 'switch' in ip.extension_manager.loaded",
        (["on", "off"], False),
    ),
    "%config Later.rc = {'size': (3, 4)}": ("Later(parent=ip).rc", {"size": (3, 4)}),
    "%config ScriptMagics.script_paths = {'a': 'b'}": (
        "ip.magics_manager.registry['ScriptMagics'].script_paths",
        {"a": "b"},
    ),
    "%config Completer.use_jedi = False": ("ip.Completer.use_jedi", False),
    "ip.set_custom_completer(lambda completer, text: [completer is ip.Completer])": (
        "[matcher('') for matcher in ip.Completer.custom_matchers]",
        [[True]],
    ),
    "%pushd .": ("len(ip.dir_stack)", 1),
    "%autoawait curio": ("ip.loop_runner is ip.loop_runner_map['curio'][0]", True),
    "%pdb on": ("ip.call_pdb", True),
    "%xmode --show": ("ip.InteractiveTB.skip_hidden", False),
    "ip.added = ip.meta['added'] = shared = [1]": ("ip.added is ip.meta.added is shared", True),
    "del ip.earlier": ("hasattr(ip, 'earlier')", False),
}
SET_UP = """
from traitlets import Dict, config
class Later(config.Configurable):
    rc = Dict().tag(config=True)
ip = get_ipython()
ip.earlier = 1
%load_ext switch
"""


def test_what_magics_have_set_since_the_host_survives(kernel, tmp_path):
    (tmp_path / "switch.py").write_text(EXTENSION)
    kernel.run(SET_UP)
    kernel.make_unclean()
    kernel.run("\n".join(CHANGES))
    assert kernel.run("%reset_gpu --quiet").stderr == ""
    for cell, (expression, expected) in CHANGES.items():
        assert kernel.value(expression) == expected, cell


def test_doctest_mode_can_be_turned_off_after_a_reset(kernel):
    kernel.make_unclean()
    kernel.run("%doctest_mode")
    kernel.run("%reset_gpu")
    assert "Doctest mode is: OFF" in kernel.run("%doctest_mode").stdout
    assert "text/html" in kernel.value("get_ipython().display_formatter.active_types")


def test_an_aggressive_reset_forgets_the_users_modules_and_not_afreshs(kernel, tmp_path):
    (tmp_path / "mine.py").write_text("items = []")
    kernel.run("import mine; mine.items.append(1)")
    kernel.make_unclean()
    kernel.run("%reset -f --aggressive")
    kernel.run("import mine; mine.items.append(2); twice = lambda x: 2 * x")
    kernel.reset()
    assert kernel.value("mine.items, twice(2)") == ([2], 4)


HOOKS = """
import io, sys
seen = []
def watched(): pass
def note(frame, event, _):
    if frame.f_code is watched.__code__: seen.append(event)
class Fails:
    def __del__(self): 1 / 0
sys.settrace(note); sys.setprofile(note)
sys.unraisablehook = lambda _: seen.append("unraisable")
sys.stdin = io.StringIO("a b"); sys.stdin.read(2)
"""


@pytest.mark.parametrize("ending", ["%reset_gpu", "__import__('os')._exit(1)"])
def test_tracers_and_other_hooks_in_sys_survive(kernel, ending):
    kernel.make_unclean()
    kernel.run(HOOKS)
    kernel.execute(ending)
    kernel.run("watched(); Fails();")
    assert kernel.value("seen, sys.stdin.read()") == (["call", "call", "return", "unraisable"], "b")


def test_hooks_that_the_host_has_do_not_come_back_once_removed(kernel):
    kernel.run(HOOKS)
    kernel.make_unclean()
    kernel.run("sys.settrace(None); sys.setprofile(None); sys.stdin = sys.__stdin__")
    kernel.reset()
    kernel.run("watched()")
    assert kernel.value("seen, sys.stdin is sys.__stdin__") == ([], True)


def test_a_profiler_that_cannot_go_on_is_named_and_stops(kernel):
    kernel.run("import cProfile, sys; cProfile.Profile().enable()")
    if kernel.value("sys.getprofile() is None"):
        pytest.skip("from Python 3.12, cProfile sets no profile function")
    told = kernel.run("%reset_gpu --quiet").stderr
    assert "The profile function was lost" in told and "Exception ignored" not in told
    assert kernel.value("sys.getprofile() is None")


@pytest.mark.parametrize("mode", ["over", "append"])
def test_a_log_goes_on_through_resets_until_it_is_stopped(kernel, tmp_path, mode):
    reset = "%reset_gpu --quiet"
    kernel.make_unclean()
    for cell in f"%logstart -q log.py {mode}", "1", reset, "2", reset, "3", "%logstop", reset, "4":
        assert kernel.run(cell).stderr == ""
    assert [n for n in (tmp_path / "log.py").read_text().split("\n") if n.isdigit()] == [*"123"]


def test_what_start_up_puts_off_is_there_for_the_first_request(start_kernel):
    assert start_kernel().run("%config IPCompleter.greedy").text == "False"
    help_reply = start_kernel().client.inspect("%reset_gpu", 10, reply=True, timeout=60)
    assert "--dry-run" in help_reply["content"]["data"]["text/plain"]


def test_a_host_from_before_the_first_cell_has_the_same_completer(start_kernel):
    kernel = start_kernel(env={"AFRESH_SNAPSHOTS": "off"})
    kernel.run("completer = get_ipython().Completer; completer.use_jedi = False\n%reset_gpu")
    assert kernel.value("completer is get_ipython().Completer, completer.use_jedi") == (True, False)

    kernel.run("%reset -f\n_i2 = mine = 1")
    for _ in range(2):
        assert sorted(kernel.reset()["kept"]) == ["_i2", "mine"]
        assert kernel.value("'_i1' in globals(), _i2") == (False, 1)


def test_special_syntax_is_found_without_a_percent_sign(kernel):
    assert kernel.run("if True:\n    /print 1 2\n    ,print a b\n    ;print c d").stdout == (
        "1 2\na b\nc d\n"
    )


def test_magics_take_quotes_and_comments_alike(start_kernel, tmp_path):
    kernel = start_kernel(env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    kernel.run("%%on_reset --clear  # it's the only one\nx = 1")
    assert kernel.run("%reset_gpu --dry-run --keep 'x'  # it's small").text
    program = "#include <stdio.h>\nint main(void) { return puts(TEXT) < 0; }"
    assert kernel.run(f"%%c -DTEXT='\"a # b\"' #note\n{program}").stdout == "a # b\n"
    assert kernel.execute("%reset_gpu --keep 'x").ename == "UsageError"


def test_a_mistaken_option_shows_the_right_ones(kernel):
    for line in "model", "--help", "--keep":
        assert "\nIt takes [--keep NAME" in kernel.execute(f"%reset_gpu {line}").evalue


SCRIPT = """
import socket, sys
scale, calls, unnamed, connection = int(sys.argv[1]), 0, [], socket.socket()
def call():
    global calls
    calls += 1
    return scale * calls
def look_up(name): return globals()[name]
"""


@pytest.mark.parametrize("crossing", ["%reset_gpu", "__import__('os')._exit(1)"])
def test_a_script_keeps_its_namespace(kernel, crossing):
    (kernel.folder / "script.py").write_text(SCRIPT)
    kernel.run("%run script.py 1\nold = call; old()")
    assert "script.py's" not in kernel.execute(crossing).text
    assert kernel.value("old(), look_up('unnamed') is unnamed") == (2, True)
    kernel.run("%run script.py 10")
    assert kernel.run("old(), call()").text == "(10, 20)"
    kernel.execute(crossing)
    assert kernel.value("old(), call()") == (30, 40)


def test_a_script_that_a_cpu_cell_has_run_keeps_its_namespace(kernel):
    (kernel.folder / "script.py").write_text(SCRIPT)
    kernel.run("%%cpu\n%run script.py 1\nold = call; old()")
    for calls in 2, 3:
        assert kernel.value("old(), look_up('unnamed') is unnamed") == (calls, True)
        kernel.reset()
    kernel.run("%run script.py 10")
    assert kernel.value("old(), call()") == (10, 20)


def test_a_scripts_function_wakes_the_values_that_it_names(kernel):
    (kernel.folder / "script.py").write_text(
        "import jax\nones = jax.numpy.ones(3)\ndef kind(): return type(ones).__name__"
    )
    kernel.run("%run script.py")
    kernel.reset()
    assert kernel.run("kind()").text == "'ArrayImpl'"


def test_xdel_works_straight_after_a_crash(kernel):
    kernel.run("data = alias = []")
    kernel.execute("__import__('os')._exit(1)")
    kernel.run("%xdel data\nassert 'alias' not in globals()")
