"""History, in the database that other kernels use too."""

import contextlib
import os
import signal
import sqlite3

import pytest

from client import afresh_spec, ipykernel_spec, wait_until


@pytest.fixture
def database(tmp_path):
    (folder := tmp_path / ".ipython/profile_default").mkdir(parents=True, exist_ok=True)
    return folder / "history.sqlite"


def rows(database, query="SELECT session, line, source_raw FROM history ORDER BY 1, 2"):
    no_table_yet = contextlib.suppress(sqlite3.OperationalError)
    with no_table_yet, contextlib.closing(sqlite3.connect(database)) as db:
        return db.execute(query).fetchall()


def ask(kernel, kind, **options):
    return kernel.collect(kernel.client.history(hist_access_type=kind, **options)).reply["history"]


def test_it_is_shared_with_ipykernel_both_ways(start_kernel, database):
    first = start_kernel(spec=ipykernel_spec())
    first.run("theirs = 'é' * 2")
    wait_until(lambda: rows(database))

    kernel = start_kernel()
    kernel.run("ours = 1\n%precision 3")
    assert ask(kernel, "tail", n=2) == [
        [1, 1, "theirs = 'é' * 2"],
        [2, 1, "ours = 1\n%precision 3"],
    ]
    assert "1/1: theirs" in kernel.run("%history -g theirs").stdout
    kernel.run("%rerun ~1/1")
    assert kernel.value("theirs") == "éé" and kernel.status()["clean"]
    kernel.stop()
    ended = "SELECT session, num_cmds FROM sessions WHERE end IS NOT NULL"
    assert rows(database, ended) == [(2, 3)]

    assert "2/1:" in first.run("%history -g ours").stdout
    assert "ours = 1" in start_kernel(spec=ipykernel_spec()).run("%history ~1/1-2").stdout


@pytest.mark.parametrize("snapshots", ["on", "off"])
def test_resets_and_crashes_lose_and_double_nothing(start_kernel, database, snapshots):
    kernel = start_kernel(env={"AFRESH_SNAPSHOTS": snapshots})
    cells = [
        "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()",
        "for n in range(2):\n    %reset_gpu",
        "a = 1",
        "b = 2",
        "import os; os.abort()",
        "import afresh; afresh.isolated(lambda: 1)()",
        "%reset_gpu",
        "c = 3",
    ]
    for cell in cells:
        kernel.execute(cell)
    expected = [(1, line, cell) for line, cell in enumerate(cells, 1)]
    wait_until(lambda: rows(database) == expected, "the scribe")
    assert list(map(tuple, ask(kernel, "range", session=0, start=1))) == expected


def test_a_cell_is_saved_while_it_runs_and_the_scribe_is_replaced(kernel, database):
    kernel.run("a = 1")
    (scribe,) = wait_until(lambda: kernel.descendants_named("afresh-scribe"))
    os.kill(scribe.pid, signal.SIGKILL)
    wait_until(lambda: not scribe.is_running())
    kernel.send("input()")
    wait_until(lambda: rows(database) == [(1, 1, "a = 1"), (1, 2, "input()")])


def test_a_locked_database_holds_up_no_cell_and_loses_nothing(kernel, database):
    kernel.run("a = 1")
    wait_until(lambda: rows(database))
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.execute("BEGIN EXCLUSIVE")
        for number in range(300):  # more than a socket holds
            kernel.run(f"b = {number}")
        result = kernel.run("%history -g a =")
        assert "locked" in result.stderr and "a = 1" in result.stdout
    wait_until(lambda: len(rows(database) or []) == 302)
    assert kernel.run("%history -g a =").stderr == "" and not any(database.parent.glob("*corrupt*"))


def test_a_damaged_database_is_put_aside(database, kernel):
    database.write_text("not a database" * 100)
    kernel.run("a = 1")
    wait_until(lambda: any(database.parent.glob("history-corrupt-*")))
    assert ask(kernel, "tail", n=5) == [[1, 1, "a = 1"]]


@pytest.mark.parametrize(
    ("option", "tail", "saved"),
    [
        ("hist_file=:memory:", [[1, 1, ["1 + 1", None]]], False),
        ("enabled=False", [], False),
        ("db_log_output=True", [[1, 1, ["1 + 1", "2"]]], True),
    ],
)
def test_its_options(start_kernel, database, option, tail, saved):
    spec = afresh_spec()
    spec["argv"].append(f"--HistoryManager.{option}")
    kernel = start_kernel(spec=spec)
    kernel.run("1 + 1")
    kernel.run("%reset_gpu", store_history=False)
    assert ask(kernel, "tail", n=5, output=True) == tail
    kernel.stop()
    assert database.exists() == saved


def test_an_interrupt_before_a_cell_is_stored_does_not_shift_the_inputs(kernel):
    kernel.run(
        "history = get_ipython().history_manager\n"
        "def interrupted(*_):\n"
        "    del history.store_inputs; raise KeyboardInterrupt\n"
        "history.store_inputs = interrupted"
    )
    assert kernel.execute("2").ename == "KeyboardInterrupt"
    kernel.run("3")
    assert kernel.value("In[2:]") == ["2", "3"]
