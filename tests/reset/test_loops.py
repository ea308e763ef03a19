"""%reset_gpu inside for, while, if and try."""

import os
import random
import re

import pytest

from client import ipykernel_spec
from frameworks import shared_kernel

shared = shared_kernel("import itertools, os, threading, time")


UNCLEAN = "threading.Thread(target=time.sleep, args=(1e6,), daemon=True).start()"
STUCK = "[(await n for n in [1])]"  # a generator that loops over this cannot be copied


@pytest.mark.parametrize("starts_clean", [True, False])
def test_repeated_cross_validation_works_as_written(kernel, starts_clean):
    kernel.run("""
import os, threading, time
import numpy as np, pandas as pd
from sklearn.model_selection import GroupKFold
X = np.arange(40.0).reshape(20, 2)
groups = np.arange(20) // 2
scores = pd.DataFrame(np.nan, index=range(2), columns=range(1, 6))
pids = []
""")
    if not starts_clean:
        kernel.make_unclean()
    result = kernel.run(f"""
for r in range(2):
    for fold, (train, val) in enumerate(GroupKFold(5).split(X, groups=groups), 1):
        {UNCLEAN}
        scores.loc[r, fold] = X[val].sum() + r
        pids.append(os.getpid())
        print(r, fold)
        %reset_gpu --quiet
"done"
""")
    expected = kernel.value(
        "[[float(X[v].sum() + r) for _, v in GroupKFold(5).split(X, X, groups)] for r in (0, 1)]"
    )
    assert kernel.value("scores.values.tolist()") == expected
    assert len(set(kernel.value("pids"))) == 10
    assert result.stdout == "".join(f"{r} {fold}\n" for r in range(2) for fold in range(1, 6))
    assert result.text == "'done'"


def test_an_endless_generator_that_the_host_holds_is_never_replayed(shared):
    shared.run(f"""
def draws():
    for n in itertools.count():
        with open("drawn", "a") as log:
            log.write(f"{{n}} ")
        yield n
seen = []
for n in draws():
    {UNCLEAN}
    seen.append(n)
    %reset_gpu --quiet
    if n == 3:
        break
""")
    assert shared.value("seen") == [0, 1, 2, 3]
    assert (shared.folder / "drawn").read_text() == "0 1 2 3 "


def test_a_generator_advanced_in_the_body_is_drawn_and_the_report_says_so(shared):
    result = shared.run(f"""
pairs, numbers = [], (n for _ in {STUCK} for n in range(6))
for a in numbers:
    {UNCLEAN}
    pairs.append((a, next(numbers)))
    %reset_gpu
""")
    assert shared.value("pairs") == [(0, 1), (2, 3), (4, 5)]
    assert result.text.count("remaining 4 items were drawn") == 1


def test_a_generator_inside_the_loops_iterator_is_released_rather_than_replayed(shared):
    shared.run(f"seen, letters = [], (c for _ in {STUCK} for c in 'abc')")
    shared.make_unclean()
    result = shared.run("for pair in enumerate(letters):\n    seen.append(pair)\n    %reset_gpu")
    assert shared.value("seen") == [(0, "a"), (1, "b"), (2, "c")]
    assert "letters (its items were drawn for the loop)" in result.text
    assert shared.execute("letters").ename == "NameError"


def test_an_endless_generator_that_the_host_lacks_raises_and_loses_nothing(shared):
    shared.make_unclean()
    generation = shared.status()["generation"]
    result = shared.execute(
        "lock = threading.Lock()\n"
        f"for n in (n for _ in {STUCK} for n in itertools.count()):\n    %reset_gpu"
    )
    assert result.ename == "ResetError"
    assert "islice" in result.evalue
    assert shared.status()["generation"] == generation
    assert shared.value("lock.locked()") is False


@pytest.mark.parametrize(
    "cell",
    [
        "def f():\n    %reset_gpu\nf()",
        "with open(os.devnull):\n    %reset_gpu",
        "for _ in 'a':\n    with open(os.devnull):\n        %reset_gpu",
        "%%timeit\n%reset_gpu",
        "%%capture\n%reset_gpu",
    ],
)
def test_where_it_cannot_resume_it_says_what_to_write(shared, cell):
    generation = shared.status()["generation"]
    result = shared.execute(cell)
    (error,) = result.of_type("error")
    assert error["ename"] == "ResetError"
    assert "with afresh.gpu_scope():" in error["evalue"] and "afresh.isolated" in error["evalue"]
    assert shared.status()["generation"] == generation


def test_a_retry_in_an_except_block(shared):
    result = shared.execute(f"""
class Full(Exception):
    def __init__(self, size, lock):
        super().__init__(f"no room for {{size}}")
        self.lock = lock
size, log = 64, []
while True:
    try:
        {UNCLEAN}
        raise Full(size, None if size > 16 else threading.Lock())
    except Full as error:
        %reset_gpu --quiet
        log.append(str(error))
        size //= 2
        if size < 16:
            raise
""")
    assert (result.ename, result.evalue) == ("Full", "no room for 16")
    assert shared.value("log") == ["no room for 64", "no room for 32", "no room for 16"]
    assert shared.value("'error' in globals()") is False


def test_tracebacks_show_the_users_own_lines(shared):
    result = shared.execute(
        "def f(n):\n    return 1 / n\nfor n in (1, 0):\n    %reset_gpu\n    f(n)"
    )
    assert result.ename == "ZeroDivisionError"
    assert re.findall(r"-> \d+ +(.*)", result.traceback) == ["f(n)", "return 1 / n"]
    assert "flow.py" not in result.traceback


@pytest.mark.parametrize("held", ["[0]", STUCK])
def test_a_loop_wrapped_in_tqdm(shared, held):
    result = shared.run(f"""
from tqdm import tqdm
seen = []
bar = tqdm((n for _ in {held} for n in range(4)), total=4, mininterval=0)
for n in bar:
    {UNCLEAN}
    bar.set_postfix(n=n)
    seen.append((n, bar.n))
    %reset_gpu --quiet
""")
    assert shared.value("seen") == [(0, 0), (1, 1), (2, 2), (3, 3)]
    assert all(f"{n}/4" in result.stderr for n in range(5))
    shared.run("bar = tqdm(range(4))\nfor n in bar:\n    %reset_gpu --quiet\n    if n: break")
    assert shared.value("bar.disable, bar.n") == (True, 1)  # as closing it leaves it


def test_await_and_variables_in_the_magics_line(shared):
    result = shared.run("""
import asyncio
seen, flag = [], "--quiet"
for n in range(2):
    seen.append(await asyncio.sleep(0, n))
    %reset_gpu {flag}
""")
    assert shared.value("seen") == [0, 1]
    assert result.text == ""


def test_an_interrupt_stops_a_loop_of_resets(shared):
    for _ in range(5):
        request = shared.send(
            "n = 0\nwhile True:\n    n += 1\n    print('turn')\n    %reset_gpu --quiet"
        )
        shared.wait_for_output(request, "turn\nturn\n")
        shared.manager.interrupt_kernel()
        assert shared.collect(request).ename == "KeyboardInterrupt"
        assert shared.value("n") >= 2


class Program:
    """A random nest of blocks, which logs all that it does."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0

    def block(self, depth, in_loop, in_handler=False):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth, in_loop, in_handler)
        return [f"    {line}" for line in lines]

    def condition(self):
        return f"len(log) % {self.random.randint(2, 3)} == 0"

    def statement(self, depth, in_loop, in_handler):
        self.count += 1
        n, pick = self.count, self.random.choice
        kinds = ["log", "reset", "reset", "raise", *["jump"] * 2 * in_loop, *["again"] * in_handler]
        kind = pick(kinds + ["for", "while", "if", "try", "try"] * 2 * (depth < 3))

        def clause(head, loop=in_loop, handler=in_handler, chance=1.0):
            taken = self.random.random() < chance
            return [head, *self.block(depth + 1, loop, handler)] if taken else []

        if kind == "log":
            return [f"log.append(({n}, repr(sys.exc_info()[1])))"]
        if kind == "reset":
            return [f"log.append({n})", *pick([[], [f"{UNCLEAN}  # reset"]]), "%reset_gpu --quiet"]
        if kind in ("raise", "jump", "again"):
            errors = [f"raise KeyError({n})", f"raise ValueError({n})"]
            action = pick(
                {"raise": errors, "jump": ["break", "continue"], "again": ["raise"]}[kind]
            )
            return [f"log.append({n})", pick([f"if {self.condition()}: {action}"] * 3 + [action])]
        if kind == "for":
            items = pick(["range(2)", "(x for x in 'ab')", "zip([1, 2], iter('cd'))", "[]"])
            head, *body = clause(f"for v{n} in {items}:", loop=True)
            return [head, f"    log.append(v{n})", *body, *clause("else:", chance=0.4)]
        if kind == "while":
            loop = clause(f"while (w{n} := w{n} + 1) < 3:", loop=True)
            return [f"w{n} = 0", *loop, *clause("else:", chance=0.4)]
        if kind == "if":
            return [*clause(f"if {self.condition()}:"), *clause("else:", chance=0.6)]
        lines = clause("try:")
        heads = pick([[], ["except KeyError as e:"], ["except ValueError:", "except Exception:"]])
        for head in heads:
            lines += clause(head, handler=True)
        lines += clause("else:", chance=0.4 * bool(heads))
        return lines + clause("finally:", chance=0.5 if heads else 1)

    def source(self):
        return "\n".join(["import sys", "log = []", "if True:", *self.block(0, False)])


def run_without_resets(source):
    namespace = {}
    try:
        exec(re.sub(r"%reset_gpu.*|threading.*# reset", "pass", source), namespace)
    except Exception as error:
        return namespace["log"], type(error).__name__, str(error)
    return namespace["log"], None, None


def test_random_nests_behave_as_if_the_resets_were_not_there(shared):
    first, programs = shared.status()["generation"], int(os.environ.get("NEST_PROGRAMS", 30))
    for seed in range(programs):
        source = Program(seed).source()
        expected = run_without_resets(source)
        if len(expected[0]) > 40:
            continue
        result = shared.execute(source)
        assert (shared.value("log"), result.ename, result.evalue) == expected, source
    assert shared.status()["generation"] - first > programs


def loop_over(kernel, generator, iterable="items()", body="seen.append(repr(item))"):
    kernel.make_unclean()
    loop = f"for item in {iterable}:\n    {UNCLEAN}\n    {body}\n    %reset_gpu --quiet"
    return kernel.execute(f"seen = []\n{generator}\n{loop}")


@pytest.mark.parametrize("count", [2, 9])
@pytest.mark.parametrize("buffer", ["[0]", "__import__('numpy').zeros(1)"])
def test_a_generator_that_reuses_its_item_is_refused(shared, buffer, count):
    generator = f"""
def items(stuck={STUCK}):
    buffer = {buffer}
    for buffer[0] in range({count}):
        yield "batch", buffer"""
    result = loop_over(shared, generator)
    assert result.ename == "ResetError" and "yield a copy" in result.evalue
    assert len(shared.value("seen")) == 1


def test_drawing_from_the_users_generator_warns_even_when_quiet(shared):
    result = loop_over(shared, "def items(_): yield from 'abc'", f"enumerate(items({STUCK}))")
    assert result.stderr.count("will not see what later turns change") == 1
    result = loop_over(
        shared, "import heapq", f"heapq.merge('ac', 'b', key=lambda c, _={STUCK}: c)"
    )
    assert (result.stderr, shared.value("seen")) == ("", ["'a'", "'b'", "'c'"])


def test_an_error_in_a_drawn_generator_comes_in_its_turn(shared):
    items = f"def items(_={STUCK}): yield from (1, 2, 3); raise ValueError('bad file')"
    result = loop_over(shared, items)
    assert (result.evalue, shared.value("seen")) == ("bad file", ["1", "2", "3"])


@pytest.mark.parametrize("view", ["todo.items()", "todo.values()", "reversed(todo.values())"])
def test_a_loop_over_a_dict_sees_later_assignments(shared, view):
    set_up = "todo = dict.fromkeys('abc', 0)"
    body = "seen.append(item); todo.update({key: n + 1 for key, n in todo.items()})"
    assert loop_over(shared, set_up, view, body).ename is None
    assert shared.value("seen") == (
        [("a", 0), ("b", 1), ("c", 2)] if "items" in view else [0, 1, 2]
    )


@pytest.mark.parametrize("first", ["", "figure = plt.figure(7)"])
def test_a_loop_draws_in_one_figure_which_is_shown_once(kernel, first):
    kernel.run("import threading, time, matplotlib.pyplot as plt")
    result = kernel.run(f"""{first}
for fold in range(3):
    plt.plot([fold, 1])
    {UNCLEAN}
    %reset_gpu --quiet
print(len(plt.gca().lines), plt.get_fignums(), plt.gcf() is globals().get("figure"))""")
    assert result.stdout == ("3 [7] True\n" if first else "3 [1] False\n")
    assert len(result.of_type("display_data")) == 1


def test_a_figure_that_was_open_when_the_host_was_taken_does_not_come_back(kernel):
    kernel.run(
        f"import threading, time, matplotlib.pyplot as plt; plt.plot([1]); import wave; {UNCLEAN}"
    )
    assert not kernel.run("%reset_gpu --quiet").of_type("display_data")
    assert kernel.value("plt.get_fignums()") == []


@pytest.mark.parametrize(
    "draw", ["got.append(next(items))", "with afresh.gpu_scope(): got.append(next(items))"]
)
def test_a_stop_iteration_reaches_its_own_handler(shared, draw):
    shared.run(f"""
import afresh, sys
items, got = iter([1, 2]), []
while True:
    try:
        try:
            {draw}
            %reset_gpu --quiet
        finally:
            got.append(sys.exc_info()[0])
    except RuntimeError:
        raise AssertionError
    except StopIteration as stop:
        got.append(stop.__context__)
        break
assert got == [1, None, 2, None, StopIteration, None], got
""")
    assert shared.execute("if True:\n    next(items)\n    %reset_gpu").ename == "StopIteration"


def test_an_iterator_that_the_drawn_one_draws_on_is_released(shared):
    shared.make_unclean()
    shared.run(f"""
numbers = iter(range(9))
for pair in zip(numbers, (c for _ in {STUCK} for c in "abc")):
    %reset_gpu --quiet
    break""")
    assert "its items were drawn for the loop" in shared.execute("list(numbers)").evalue


@pytest.mark.parametrize(
    ("set_up", "body"),
    [
        ("get_ipython().ast_node_interactivity = 'all'", "turn, 'shown'"),
        ("get_ipython().ast_node_interactivity = 'last'", "turn, 'shown'"),
        ("get_ipython().set_custom_exc((KeyError,), lambda *_, **__: print('mine'))", "{}[turn]"),
        ("__doc__ = 'first'", "'not a docstring'"),
    ],
)
def test_a_loop_that_resets_follows_the_shells_settings(start_kernel, set_up, body):
    def play(kernel, reset):
        kernel.run(set_up)
        result = kernel.execute(f"for turn in range(2):\n    {reset}\n    {body}")
        return (
            result.text,
            result.stdout,
            result.ename,
            kernel.value("__doc__ == 'not a docstring'"),
        )

    expected = play(start_kernel(spec=ipykernel_spec()), "pass")
    assert play(start_kernel(), "%reset_gpu --quiet") == expected
