"""afresh.reset_gpu, and resets under %time and %%time."""

import re
import subprocess
import sys

import pytest

from client import ipykernel_spec
from frameworks import shared_kernel
from reset.test_loops import UNCLEAN, Program, run_without_resets
from simulated import SimulatedCard

shared = shared_kernel("import afresh, functools, os, threading, time")

SCOPE = "with afresh.gpu_scope():"


def resets_in(kernel, cell):
    """How many the cell makes, and its result."""
    before = kernel.status()["generation"]
    result = kernel.execute(cell)
    return kernel.status()["generation"] - before, result


@pytest.mark.parametrize(
    ("naming", "call"),
    [
        ("pass", "afresh.reset_gpu()"),
        ("import afresh as short", "short.reset_gpu(quiet=n > 0)"),
        ("from afresh import reset_gpu", "reset_gpu(*[], **{'quiet': True})"),
        ("from afresh import reset_gpu as free", "free([name for name in ['seen']])"),
        ("clear = afresh.reset_gpu", "clear('seen')"),
    ],
)
@pytest.mark.parametrize("is_named_inside", [True, False])
def test_it_works_under_any_name(shared, naming, call, is_named_inside):
    shared.run("short = reset_gpu = free = clear = None")
    shared.run("" if is_named_inside else naming)
    count, result = resets_in(
        shared,
        f"""seen = []
for n in range(2):
    {naming if is_named_inside else "pass"}
    {UNCLEAN}
    seen.append(n)
    {call}
    seen.append(os.getpid())
{call}
len(set(seen))""",
    )
    assert (count, result.evalue) == (3, None)
    assert result.of_type("execute_result")[0]["data"]["text/plain"] == "4"


def test_it_works_from_the_users_module_and_as_a_partial(shared):
    (shared.folder / "tools.py").write_text("from afresh import reset_gpu as free")
    cell = "import tools\ntools.free()\nhush = functools.partial(tools.free, quiet=True)\nhush()"
    count, result = resets_in(shared, cell)
    assert (count, result.text.count("Reset ")) == (2, 1)


def test_its_arguments_are_evaluated_once(shared):
    shared.run(f"asked = []\n{UNCLEAN}\nafresh.reset_gpu(quiet=asked.append(1) or True)")
    assert shared.value("asked") == [1]


def test_random_nests_under_time_behave_as_if_the_resets_were_not_there(shared):
    first = shared.status()["generation"]
    for seed in range(100, 108):
        source = Program(seed).source()
        expected = run_without_resets(source)
        if len(expected[0]) <= 25:
            cell = source.replace("%reset_gpu --quiet", "afresh.reset_gpu(quiet=True)")
            result = shared.execute(f"%%time\n{cell}")
            assert (shared.value("log"), result.ename, result.evalue) == expected, source
            assert result.stdout.count("Wall time") == 1
    assert shared.status()["generation"] - first > 5


@pytest.mark.parametrize(
    "cell",
    [
        "def reset_gpu():\n    afresh.reset_gpu()\nreset_gpu()",
        "def inner():\n    afresh.reset_gpu()\nafresh.reset_gpu(quiet=inner())",
        "f = afresh.reset_gpu\nif True:\n    f = lambda: afresh.reset_gpu()\n    f()",
        "with open(os.devnull):\n    afresh.reset_gpu()",
        "[afresh.reset_gpu() for _ in 'a']",
        "nothing = afresh.reset_gpu()",
        "class Body:\n    afresh.reset_gpu()",
        "afresh.isolated(afresh.reset_gpu)()",
        "%%time\ndef f():\n    afresh.reset_gpu()\nf()",
        "def f():\n    %time afresh.reset_gpu()\nf()",
        "%%time\n%time %reset_gpu",
    ],
)
def test_where_it_cannot_resume_it_shows_the_scope_and_loses_nothing(shared, cell):
    shared.run("lock = threading.Lock()\nlock.acquire()")
    count, result = resets_in(shared, cell)
    assert (count, result.ename) == (0, "ResetError")
    assert SCOPE in result.traceback
    assert shared.value("lock.locked()")


def test_a_namesake_is_an_ordinary_function(shared):
    count, result = resets_in(shared, "def reset_gpu():\n    return 'mine'\nreset_gpu()")
    assert (count, result.text) == (0, "'mine'")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ("[os]", "TypeError", 'keep=["model"], not a module'),
        ("offload=os", "TypeError", 'offload=["model"], not a module'),
        ("'absent'", "ResetError", "'absent' is not defined"),
        ("['os'], offload='os'", "ResetError", "os is in"),
        ("device='cuda:0'", "TypeError", "not 'cuda:0'"),
        ("device=[]", "TypeError", "not []"),
        ("device=0", "ResetError", "nothing was reset"),
    ],
)
def test_bad_arguments_are_named(shared, arguments, error, words):
    count, result = resets_in(shared, f"afresh.reset_gpu({arguments})")
    assert (count, result.ename) == (0, error) and words in result.evalue


def test_without_the_kernel_it_shows_the_scope(start_kernel):
    program = "import sys; sys.modules['IPython'] = None; import afresh; afresh.reset_gpu()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ResetError" in done.stderr and SCOPE in done.stderr
    result = start_kernel(spec=ipykernel_spec()).execute("import afresh\nafresh.reset_gpu()")
    assert result.ename == "ResetError" and SCOPE in result.traceback


def test_a_plain_reset_does_without_the_code_of_trials(kernel):
    """Both of its ends would import that."""
    kernel.run("import sys\n%reset_gpu")
    assert kernel.value("[name for name in sys.modules if name.startswith('afresh.trials')]") == []


def test_keeping_offloading_and_choosing_cards(start_kernel, tmp_path):
    card = SimulatedCard(tmp_path, cards=2)
    kernel = start_kernel(env=card.env)
    kernel.run("import afresh, torch")
    kernel.run("a, b, c = (torch.nn.Linear(2, 2).cuda() for _ in 'abc')")
    kernel.run("afresh.reset_gpu(['a'], offload=['b'])")
    report = kernel.status()["last_reset"]
    assert [list(report[row]) for row in ("restored", "waiting", "released")] == [*map(list, "abc")]
    kernel.run("%park_gpu --reset")
    kernel.run("afresh.reset_gpu('a')")
    assert kernel.value("a.weight.is_cuda")
    kernel.run("afresh.reset_gpu(device=1)\nx = torch.zeros(1, device='cuda')")
    assert [used > 0 for used in card.used()] == [False, True]


def seconds(text, label):
    number, unit = re.search(rf"{label}: ([\d.e+]+) (m?s)", text).groups()
    return float(number) / (1000 if unit == "ms" else 1)


@pytest.mark.parametrize("reset", ["%reset_gpu --quiet", "afresh.reset_gpu(quiet=True)"])
def test_time_covers_every_context_of_the_cell(shared, reset):
    count, result = resets_in(
        shared,
        f"""%%time
for _ in range(2):
    {UNCLEAN}
    until = time.process_time() + 0.3
    while time.process_time() < until:
        pass
    {reset}
6 * 7""",
    )
    assert (count, result.text) == (2, "42")
    assert seconds(result.stdout, "total") >= 0.6 and seconds(result.stdout, "Wall time") >= 0.6
    assert [m["msg_type"] for m in result.messages][-3:-1] == ["stream", "execute_result"]
    assert shared.run(f"%%time\n{reset}\n6 * 7;").text == ""


@pytest.mark.parametrize("reset", ["%reset_gpu --quiet", "fresh.reset_gpu(quiet=True)"])
def test_a_line_that_resets_can_be_timed(shared, reset):
    shared.run("fresh = None")
    count, result = resets_in(
        shared,
        f"""import afresh as fresh
%time {reset}
for n in range(2):
    {UNCLEAN}
    %time print(n)
    %time {reset}
    print('on')
%time 6 * 7""",
    )
    assert (count, result.text) == (3, "42")
    shown = re.sub("CPU times: .*\nWall time: .*\n", "timed ", result.stdout).split()
    assert " ".join(shown) == "timed 0 timed timed on 1 timed timed on timed"


def test_a_timed_line_is_timed_whole_and_shows_its_errors(shared):
    count, result = resets_in(shared, "%time time.sleep(0.3); afresh.reset_gpu()")
    assert count == 1 and seconds(result.stdout, "Wall time") >= 0.3
    result = shared.execute("x = 1\n%time afresh.reset_gpu(quiet=1 / 0)\nprint('on')")
    assert result.ename == "ZeroDivisionError" and re.search(r"In\[\d+\], line 2", result.traceback)
    assert re.fullmatch("CPU times: .*\nWall time: .*\n", result.stdout)


def test_an_error_under_time_shows_its_line(shared):
    result = shared.execute(f"%%time\n\n{UNCLEAN}\n%reset_gpu --quiet\nzero = 0\n1 / zero")
    assert re.search(r"Cell In\[\d+\], line 6.*-> 6 1 / zero", result.traceback, re.DOTALL)
    assert result.stdout.count("Wall time") == 1


def test_time_can_be_told_not_to_raise(shared):
    if shared.execute("%%time --no-raise-error\npass").ename:
        pytest.skip("this IPython's %%time has no options")
    opening = f"%%time --no-raise-error\n{UNCLEAN}\n%reset_gpu --quiet\n"
    for ending, shown in {"": "", "6 * 7": "42", "6 * 7;": "", "1 / 0\nprint('on')": ""}.items():
        count, result = resets_in(shared, opening + ending)
        assert (count, result.reply["status"], result.text) == (1, "ok", shown)
        assert re.fullmatch("CPU times: .*\nWall time: .*\n", result.stdout)
    assert shared.execute("%%time --wrong\n%reset_gpu").ename == "UsageError"
