"""The less usual state of files, SQLite and the like, which their adapters must not drop."""

import sys

import pytest

from frameworks import crash, reset


@pytest.fixture(params=["in the host", "made later"])
def notebook(request, kernel):
    kernel.run("import functools, io, logging, pathlib, sqlite3")
    if request.param == "made later":
        kernel.make_unclean()
    return kernel


@pytest.mark.parametrize("options", ["", "--dry-run"])
def test_a_file_that_appends_keeps_its_position(kernel, options):
    (kernel.folder / "log").write_text("one\ntwo\n")
    kernel.run("""
binary, text = open("log", "ab+"), open("log", "a+")
binary.seek(0); binary.read(2); text.seek(4);""")
    kernel.run(f"%reset_gpu {options}")
    assert kernel.value("binary.read(), text.read()") == (b"e\ntwo\n", "two\n")
    kernel.run("text.seek(0); text.write('three'); text.close()")
    assert (kernel.folder / "log").read_text() == "one\ntwo\nthree"


def test_a_text_file_keeps_its_options(notebook):
    (notebook.folder / "menu").write_bytes("café\r\n".encode("latin-1"))
    notebook.run("reader = open('menu')")
    notebook.make_unclean()
    notebook.run("""
reader.reconfigure(encoding="latin-1", newline="")
with open("menu", encoding="latin-1", errors="ignore") as closed:
    closed.note, closed.buffer.note = 1, 2""")
    reset(notebook)
    assert notebook.value("reader.read()") == "café\r\n"
    facts = "closed.closed, closed.name, closed.mode, closed.encoding, closed.errors"
    assert notebook.value(facts) == (True, "menu", "r", "latin-1", "ignore")
    assert notebook.value("closed.note, closed.buffer.note") == (1, 2)


def test_a_deleted_attribute_does_not_come_back(notebook):
    notebook.run("""
holders = logging.StreamHandler(io.StringIO()), functools.cache(len)
for holder in holders: holder.note = 1""")
    notebook.make_unclean()
    notebook.run("for holder in holders: del holder.note")
    reset(notebook)
    assert notebook.value("[hasattr(holder, 'note') for holder in holders]") == [False, False]
    notebook.run("holders[0].handle(logging.makeLogRecord({'msg': 'hello'}));")
    assert notebook.value("holders[0].stream.getvalue(), holders[1]('ab')") == ("hello\n", 2)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it has no setlimit")
def test_sqlite_keeps_its_limits_and_a_cursors_attributes(notebook):
    notebook.run("db = sqlite3.connect(':memory:')\nclass Cursor(sqlite3.Cursor): pass")
    notebook.make_unclean()
    notebook.run("cursor = db.cursor(Cursor); cursor.note = 1")
    notebook.run("db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 2);")
    reset(notebook)
    assert notebook.value("cursor.note, db.getlimit(sqlite3.SQLITE_LIMIT_ATTACHED)") == (1, 2)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="it has no autocommit")
def test_sqlite_goes_on_committing_by_itself(kernel):
    kernel.run("""
import sqlite3
db = sqlite3.connect("runs.db", autocommit=True); db.execute("create table runs (loss)");""")
    reset(kernel)
    kernel.run("db.execute('insert into runs values (1)'); db.close()")
    assert kernel.value("sqlite3.connect('runs.db').execute('select * from runs').fetchall()") == [
        (1,)
    ]


def test_a_thread_local_keeps_its_slots(notebook):
    notebook.run("""
import threading
class Local(threading.local): __slots__ = "kept", "deleted"
local = Local(); local.deleted = 1""")
    notebook.make_unclean()
    notebook.run("local.kept = [2]; del local.deleted")
    reset(notebook)
    assert notebook.value("local.kept, hasattr(local, 'deleted')") == ([2], False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_text_file_knows_the_newlines_that_it_has_met(notebook, encoding):
    (notebook.folder / "mixed").write_bytes("a\r\nb\rc\n".encode(encoding))
    notebook.run(f"files = [open('mixed', m, encoding={encoding!r}) for m in ('r', 'r+', 'r')]")
    notebook.make_unclean()
    notebook.run("for file in files: file.read()\nfiles[2].close()")
    reset(notebook)
    assert notebook.value("[file.newlines for file in files]") == [("\r", "\n", "\r\n")] * 3
    assert notebook.value("files[0].read(), files[0].seek(0), files[0].read(2)") == ("", 0, "a\n")


@pytest.mark.parametrize("event", [reset, crash])
@pytest.mark.parametrize("is_in_the_host", [False, True])
def test_a_variable_is_still_the_decimal_context(kernel, event, is_in_the_host):
    kernel.run("import decimal" + "; context = decimal.getcontext()" * is_in_the_host)
    for digits in 3, 4:
        kernel.make_unclean()
        kernel.run("context = decimal.getcontext(); context.prec += 1")
        event(kernel)
        event(kernel)
        kernel.run(f"context.prec = {digits}")
        assert kernel.value("str(decimal.Decimal(1) / 3)") == "0." + digits * "3"


@pytest.mark.parametrize("event", [reset, crash])
def test_a_process_is_released_or_else_answers_to_the_new_context(notebook, event):
    notebook.run("""
import multiprocessing, os, time
ended, unstarted = (multiprocessing.Process(target=os._exit, args=(n,)) for n in (2, 3))
ended.start(); ended.join()""")
    notebook.run(
        "running = multiprocessing.Process(target=time.sleep, args=(999,)); running.start()"
    )
    event(notebook)
    assert "a child process" in notebook.execute("running").evalue
    event(notebook)
    notebook.run("ended.join(); unstarted.start(); unstarted.join()")
    assert notebook.value("ended.is_alive(), ended.exitcode, unstarted.exitcode") == (False, 2, 3)


def test_a_process_that_a_block_has_made_answers_to_the_program(kernel):
    kernel.run("""
import afresh, multiprocessing, os
early = multiprocessing.Process(target=os._exit, args=(2,))
with afresh.gpu_scope():
    early.start(); early.join()
    late = multiprocessing.Process(target=os._exit, args=(3,))
early.join(); late.start(); late.join()""")
    assert kernel.value("early.exitcode, late.exitcode") == (2, 3)
