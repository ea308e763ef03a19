"""afresh.refit and afresh.isolated."""

import signal

import pytest

from client import is_running, wait_until
from frameworks import shared_kernel

SET_UP = """
import afresh, ctypes, dataclasses, os, random, subprocess, sys, time
import numpy as np
X = np.arange(1_000_000.0)
"""

shared = shared_kernel(SET_UP)


def workers(kernel):
    """Waits until only the three services, the context and its snapshots are left."""
    status = kernel.status()
    expected = 4 + sum(status[name] is not None for name in ("host_pid", "lifeboat_pid"))
    wait_until(lambda: len(kernel.descendants()) == expected, "the trials to be gone")


def test_each_trial_has_its_own_process_and_changes_nothing(shared):
    before = shared.status()
    shared.run("""
seen = []
def fit(n):
    first = X[0]
    X[0] = 100 + n
    seen.append(n)
    return os.getpid(), float(first), list(seen), X.ctypes.data
records = afresh.refit(fit, range(4), jobs=2)
""")
    pids, firsts, seen, addresses = zip(*shared.value("records.values"), strict=True)
    assert len({*pids, before["context_pid"]}) == 5
    assert firsts == (0.0,) * 4
    assert seen == ([0], [1], [2], [3])
    assert set(addresses) == {shared.value("X.ctypes.data")}, "the data was copied"
    assert shared.value("(float(X[0]), seen)") == (0.0, [])
    after = shared.status()
    assert (after["context_pid"], after["generation"]) == (before["context_pid"], 0)
    workers(shared)


def test_trials_see_the_latest_state_of_an_unclean_context(kernel):
    kernel.run(SET_UP + "class Early:\n    pass")
    kernel.make_unclean()
    kernel.run("""
X[5] = -1
@dataclasses.dataclass
class Late:
    n: int
    runs = 0
gone = (n for _ in [(await n for n in [1])] for n in range(3))
def fit(n):
    Late.runs += 1
    return next(gone) if n else (float(X[5]), Early(), Late(n), X[:3])
records = afresh.refit(fit, [0, 1])
first, early, late, head = records[0].value
""")
    assert kernel.value(
        "(first, type(early) is Early, late == Late(0), head.tolist(), Late.runs)"
    ) == ((-1.0, True, True, [0.0, 1.0, 2.0], 0))
    assert "released by the move to a trial" in kernel.value("str(records[1].error)")
    assert kernel.value("next(gone)") == 0


def test_a_trial_fails_alone_with_its_traceback(shared):
    result = shared.run("""
class Diverged(Exception):
    def __init__(self, epoch, loss):
        super().__init__(f"<b>loss {loss} at {epoch}")
def fit(kind):
    if kind == "raise":
        raise Diverged(3, 9.5)
    if kind == "crash":
        ctypes.string_at(0)
    if kind == "exit":
        os._exit(7)
    if kind == "hang":
        ctypes.PyDLL(None).sleep(1000)
    if kind == "unpicklable":
        return (await n for n in "ab")
    return kind
kinds = ["raise", "crash", "exit", "hang", "unpicklable", "ok"]
records = afresh.refit(fit, kinds, timeout=4, jobs=3)
""")
    assert shared.value("[type(r.error).__name__ for r in records]") == [
        *("Diverged", "ContextDied", "ContextDied", "TimeoutError", "TypeError", "NoneType")
    ]
    assert shared.value("records.values") == [None] * 5 + ["ok"]
    assert shared.value("isinstance(records[0].error, Diverged)")
    raised, crashed, exited, hung, unpicklable, _ = shared.value("[r.traceback for r in records]")
    assert "raise Diverged(3, 9.5)" in raised
    assert "SIGSEGV" in crashed and "in fit" in crashed and "afresh/" not in crashed
    assert "code 7" in exited
    assert "in fit" in hung
    assert "generator" in unpicklable
    assert "raise Diverged(3, 9.5)" in result.stderr
    table = result.of_type("update_display_data")[-1]["data"]
    assert "1 of 6 trials done, 5 failed" in table["text/plain"]
    assert "&lt;b&gt;loss" in table["text/html"] and "<b>" not in table["text/html"]
    workers(shared)


def test_retries_and_shrink(shared):
    shared.run("""
def fit(trial):
    with open(trial["name"], "a") as log:
        log.write(f"{trial['batch_size']} ")
    if trial["name"] == "big" and trial["batch_size"] > 20:
        np.empty(1 << 60, np.uint8)
    if trial["name"] == "killed" and trial["batch_size"] > 32:
        os.kill(os.getpid(), 9)
    if trial["name"] == "broken":
        raise ValueError("no")
    return trial["batch_size"]
trials = [{"name": name, "batch_size": 64} for name in ("big", "killed", "broken")]
records = afresh.refit(fit, trials, retries=2, shrink="batch_size")
""")
    tried = [(shared.folder / name).read_text() for name in ("big", "killed", "broken")]
    assert tried == ["64 32 16 ", "64 32 ", "64 64 64 "]
    assert shared.value("[(r.params['batch_size'], r.value, r.attempts) for r in records]") == [
        *((16, 16, 3), (32, 32, 2), (64, None, 3))
    ]
    assert shared.value("trials[0]['batch_size']") == 64
    assert shared.value("list(records.to_frame().columns)") == [
        *("name", "batch_size", "value", "error", "seconds", "gpu_peak", "attempts")
    ]


def test_jobs_run_side_by_side_on_the_visible_gpus_and_keep_their_order(shared):
    shared.run("""
def fit(n):
    open(f"here{n}", "w").close()
    while not all(os.path.exists(f"here{other}") for other in range(3)):
        time.sleep(0.01)
    print("line", n)
    return n, os.environ["CUDA_VISIBLE_DEVICES"]
os.environ["CUDA_VISIBLE_DEVICES"] = "4, 7"
""")
    result = shared.run("records = afresh.refit(fit, range(3), jobs=3, timeout=120)")
    shared.run("del os.environ['CUDA_VISIBLE_DEVICES']")
    assert shared.value("records.values") == [(0, "4"), (1, "7"), (2, "4")]
    assert sorted(result.stdout.splitlines()) == ["line 0", "line 1", "line 2"]


def test_unseeded_trials_differ_and_seeded_ones_repeat(shared):
    shared.run("""
np.random.seed(0)
def draw(seed):
    if seed:
        random.seed(seed); np.random.seed(seed)
    return random.random(), np.random.rand()
records = afresh.refit(draw, [None, None, 5, 5])
""")
    a, b, c, d = shared.value("records.values")
    assert a[0] != b[0] and a[1] != b[1]
    assert c == d


def test_an_interrupt_ends_running_trials_and_keeps_the_finished(shared):
    request = shared.send("""
def fit(n):
    if n == 1:
        child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
        open("pids", "w").write(f"{os.getpid()} {child.pid}")
        print("stuck")
        time.sleep(1000)
    return n * 10
records = afresh.refit(fit, range(3))
""")
    shared.wait_for_output(request, "stuck")
    shared.manager.interrupt_kernel()
    assert "2 interrupted" in shared.collect(request).text
    assert shared.value("[(r.value, r.state) for r in records]") == [
        *((0, "done"), (None, "interrupted"), (None, "interrupted"))
    ]
    assert not any(is_running(int(pid)) for pid in (shared.folder / "pids").read_text().split())
    workers(shared)


def test_trials_end_with_the_context(kernel):
    kernel.run(SET_UP)
    context = kernel.status()["context_pid"]
    request = kernel.send("afresh.refit(lambda n: print('in') or time.sleep(1000), [1])")
    kernel.wait_for_output(request, "in")
    next(p for p in kernel.descendants() if p.pid == context).send_signal(signal.SIGKILL)
    assert kernel.collect(request).ename == "ContextDied"
    workers(kernel)


@pytest.mark.parametrize(
    ("arguments", "ename", "words"),
    [
        ("3, [1]", "TypeError", "fn must be"),
        ("lambda n: (yield touch(n)), [1]", "TypeError", "generator function"),
        ("__import__('asyncio').sleep, [1]", "TypeError", "async function"),
        ("touch, 5", "TypeError", "range(5)"),
        ("touch, {'lr': [1]}", "TypeError", "one item for each trial"),
        ("touch, __import__('pandas').DataFrame({'lr': [1]})", "TypeError", 'to_dict("records")'),
        ("touch, iter(int, 1)", "ValueError", "100,000"),
        ("touch, [1], jobs=0", "ValueError", "jobs"),
        ("touch, [1], jobs=1.5", "TypeError", "jobs"),
        ("touch, [1], retries=-1", "ValueError", "retries"),
        ("touch, [1], timeout=0", "ValueError", "timeout"),
        ("touch, [1], timeout=float('nan')", "ValueError", "timeout"),
        ("touch, [1], timeout='1'", "TypeError", "timeout"),
        ("touch, [{'b': 2}, {'c': 2}], shrink='b'", "ValueError", "trial 1"),
        ("touch, [{'b': 'x'}], shrink='b'", "TypeError", "whole number"),
        ("touch, [1], on='slurm'", "ValueError", "ray"),
        ("touch, [1, (await n for n in 'a')]", "TypeError", "generator"),
    ],
)
def test_bad_arguments_fail_before_any_trial(shared, arguments, ename, words):
    result = shared.execute(f"touch = lambda _: open('ran', 'w')\nafresh.refit({arguments})")
    assert result.ename == ename
    assert words in result.evalue
    assert not (shared.folder / "ran").exists()


def test_a_result_can_hold_functions_and_classes_which_see_the_live_globals(shared):
    shared.run("""
scale = 2
def scaled(n): return scale * n
def make(n):
    class Local:
        def get(self): return scaled(n)
    return scaled, lambda: scale + n, Local()
records = afresh.refit(make, [3, 4])
((function, closure, instance),) = records[:1].values
scale = 10""")
    assert shared.value("function(1), closure(), instance.get()") == (10, 13, 30)


def test_isolated_returns_or_raises(shared):
    shared.run("""
@afresh.isolated
def divide(a, *, by):
    "Divides."
    return a / by, os.getpid()
@afresh.isolated
def nested():
    return divide(1, by=4)[0]
value, pid = divide(6, by=3)
""")
    assert shared.value("(value, pid != os.getpid(), divide.__doc__)") == (2.0, True, "Divides.")
    assert shared.value("nested()") == 0.25
    result = shared.execute("divide(1, by=0)")
    assert result.ename == "ZeroDivisionError"
    assert "return a / by" in result.traceback
    assert shared.execute("afresh.isolated(os.abort)()").ename == "ContextDied"
    shared.run("""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(2) as pool:
    halves = [value for value, _ in pool.map(lambda n: divide(n, by=2), range(4))]
""")
    assert shared.value("halves") == [0, 0.5, 1, 1.5]
    workers(shared)


def test_an_error_keeps_its_own_cause_and_is_shown_once(shared):
    result = shared.execute("""
@afresh.isolated
def look_up(key):
    try:
        return {}[key]
    except KeyError as error:
        raise ValueError("no such label") from error
look_up(1)""")
    assert result.traceback.count("ValueError: no such label") == 1
    assert "return {}[key]" in result.traceback
    assert shared.value("repr(sys.last_value.__cause__)") == "KeyError(1)"


def test_a_value_that_cannot_be_shown_costs_no_record(shared):
    result = shared.run(
        "class array: pass\nrecords = afresh.refit(lambda n: [10**5000, n], [array()])"
    )
    assert "[<int" in result.text  # reprlib says more from Python 3.13
    assert shared.value("records.values[0][0] == 10**5000, '[<int' in repr(records)") == (
        True,
        True,
    )


def test_a_fork_of_the_function_does_not_answer_for_it(shared):
    shared.run("""
def wait_for_fork(last_words):
    if (pid := os.fork()) == 0:
        return last_words()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
records = afresh.refit(wait_for_fork, [lambda: sys.exit(3), lambda: 1 / 0, lambda: 7])""")
    assert shared.value("records.values") == [3, 1, 0]


def test_on_reset_runs_in_each_trial_and_records_survive_a_reset(kernel):
    kernel.run(SET_UP)
    kernel.run("%%on_reset\nset_up_in = os.getpid()")
    kernel.make_unclean()
    kernel.run("records = afresh.refit(lambda n: (n, set_up_in == os.getpid()), [1, 2])")
    kernel.reset()
    assert kernel.value("records.values") == [(1, True), (2, True)]


def test_reset_inside_a_trial_is_refused(shared):
    shared.run("""
def fit(_):
    %reset_gpu
records = afresh.refit(fit, [1])
""")
    assert shared.value("type(records[0].error).__name__") == "ResetError"
