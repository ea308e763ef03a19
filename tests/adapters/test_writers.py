"""What is open for writing goes on after a reset, with nothing lost or written twice."""

import gzip
import sqlite3
import tarfile
import zipfile

import pytest

from frameworks import crash, reset

OPENED = """
import csv, fsspec, gzip, io, tarfile, tempfile, zipfile
text = open("text", "w"); rows = csv.writer(open("rows", "w", newline=""))
marked = open("marked", "a", encoding="utf-8-sig"); foreign = fsspec.open("foreign", "w").open()
packed = gzip.open("packed.gz", "wb", 1); lines = gzip.open("lines.gz", "wt")
archive = zipfile.ZipFile("archive.zip", "w", zipfile.ZIP_DEFLATED)
tar, tgz = tarfile.open("plain.tar", "w"), tarfile.open("tar.tgz", "w:gz")
named, spooled = tempfile.NamedTemporaryFile("w+", dir="."), tempfile.SpooledTemporaryFile()
def write(n):
    for file in text, marked, foreign, lines, named: file.write(f"{n}")
    for file in packed, spooled: file.write(b"%d" % n)
    rows.writerow([n]); archive.writestr(f"{n}", "x")
    for file in tar, tgz: file.addfile(tarfile.TarInfo(f"{n}"))
"""
NAMES = "text rows marked foreign packed lines archive tar tgz named spooled"


def test_files_and_archives_go_on(kernel):
    kernel.run(OPENED)
    for turn in range(3):
        kernel.run(f"write({turn})\n%reset_gpu --dry-run --keep {NAMES}")
        assert reset(kernel, f"--keep {NAMES}")["released"] == {}
    kernel.run("write(3); named.seek(0); spooled.seek(0)")
    assert kernel.value("named.read(), spooled.read()") == ("0123", b"0123")
    kernel.run("for file in text, marked, foreign, packed, lines, archive, tar, tgz: file.close()")
    kernel.run("del file")
    kernel.reset()
    folder = kernel.folder
    for name in "text", "foreign":
        assert (folder / name).read_text() == "0123"
    assert (folder / "marked").read_text("utf-8-sig") == "0123"
    assert (folder / "rows").read_text().split() == list("0123")
    for name in "packed.gz", "lines.gz":
        assert gzip.decompress((folder / name).read_bytes()) == b"0123"
    with zipfile.ZipFile(folder / "archive.zip") as archive:
        assert (archive.namelist(), archive.testzip()) == (list("0123"), None)
    for name in "plain.tar", "tar.tgz":
        with tarfile.open(folder / name) as tar:
            assert tar.getnames() == list("0123")


@pytest.mark.parametrize("mode", ["ab", "at"])
def test_a_compressed_log_that_the_host_has_goes_on(kernel, mode):
    prefix = "b" if mode == "ab" else ""
    kernel.run(f"import gc, gzip\nlog = gzip.open('log.gz', '{mode}'); log.write({prefix}'0');")
    kernel.make_unclean()
    for turn in 1, 2:
        kernel.run(f"log.write({prefix}'{turn}'); gc.collect()")
        reset(kernel, "--keep log")
    kernel.run("log.close()")
    kernel.stop()
    assert gzip.decompress((kernel.folder / "log.gz").read_bytes()) == b"012"


def test_a_crash_writes_nothing_of_a_compressed_log_again(kernel):
    (kernel.folder / "logs.py").write_text("import gzip\nlog = gzip.open('log.gz', 'ab')")
    kernel.run("import logs")
    kernel.make_unclean()
    kernel.run("logs.log.write(b'once');")
    kernel.execute("logs.log.close(); __import__('os').abort()")
    assert gzip.decompress((kernel.folder / "log.gz").read_bytes()) == b"once"


def test_what_cannot_go_on_is_finished_and_named(kernel):
    kernel.run(
        "import bz2, zipfile\npacked = bz2.open('a.bz2', 'wt'); packed.write('text')\n"
        "archive = zipfile.ZipFile('a.zip', 'w'); member = archive.open('one', 'w')"
    )
    report = reset(kernel, "--force --keep packed archive member")
    assert sorted(report["released"]) == ["archive", "member", "packed"]
    assert kernel.value("bz2.open('a.bz2').read(), zipfile.ZipFile('a.zip').namelist()") == (
        *(b"text", ["one"]),
    )


def test_connections_go_on_but_no_transaction_is_committed(kernel):
    kernel.run("""
import os, sqlite3
db, busy, gone = (sqlite3.connect(name) for name in ("db", "busy", "gone"))
for each in db, busy, gone:
    each.execute("create table t (n)"); each.execute("insert into t values (1)")
db.commit(); gone.commit(); del each
db.execute("pragma synchronous = 0"); os.remove("gone"); sqlite3.connect("gone").close()""")
    report = kernel.reset("--force --keep db busy gone")
    assert sorted(report["released"]) == ["busy", "gone"]
    assert "transaction" in report["released"]["busy"]
    assert kernel.value("db.total_changes, db.execute('pragma synchronous').fetchone()") == (
        1,
        (0,),
    )
    assert sqlite3.connect(kernel.folder / "busy").execute("select * from t").fetchall() == []


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///runs.db"])
def test_an_sqlalchemy_engine_keeps_its_rows_and_functions(kernel, url):
    kernel.run("import sqlalchemy as sql")
    kernel.make_unclean()
    kernel.run(f"""
db = sql.create_engine("{url}").raw_connection().driver_connection
db.execute("create table t as select 'abc' as name"); db.commit()""")
    reset(kernel, "--keep db")
    assert kernel.value("db.execute('select name regexp \"b\" from t').fetchall()") == [(1,)]


def test_sqlite_functions_outlive_a_crash(kernel):
    kernel.make_unclean()
    kernel.run("import sqlite3; db = sqlite3.connect(':memory:'); db.create_function('f', 1, str)")
    crash(kernel)
    assert kernel.value("db.execute('select f(1)').fetchone()") == ("1",)


def test_no_trial_can_spoil_a_zip_archive(kernel):
    kernel.run("""
import afresh, zipfile
with zipfile.ZipFile("a.zip", "w") as archive: archive.writestr("first", "1")
archive = zipfile.ZipFile("a.zip", "a")""")
    result = kernel.execute("afresh.isolated(lambda: archive.writestr('second', '2' * 999) or 1)()")
    assert "open for writing in another process" in result.evalue + str(result.traceback)
    kernel.run("archive.close()")
    assert kernel.value("zipfile.ZipFile('a.zip').namelist()") == ["first"]


@pytest.mark.parametrize("way", ["afresh.isolated(write)()", "%%cpu\nwrite()"])
def test_no_trial_can_spoil_a_gzip_stream(kernel, way):
    kernel.run("""
import afresh, gzip
log = gzip.open("log.gz", "wt"); log.write("one ")
def write(): log.write("two "); log.flush()""")
    refusal = kernel.execute(way)
    assert refusal.ename == "NameError" and "log.gz is open for writing" in refusal.evalue
    assert kernel.value("afresh.isolated(lambda: 1)()") == 1
    kernel.run("%%cpu\nother = 1")
    kernel.run("log.write('three'); log.close()")
    assert gzip.decompress((kernel.folder / "log.gz").read_bytes()) == b"one three"


def test_a_log_that_was_renamed_goes_on_in_the_same_file(kernel):
    kernel.run("""
import logging, os
log = logging.getLogger("mine"); log.addHandler(logging.FileHandler("first.log"))
log.warning("one")""")
    for line in "two", "three":
        kernel.make_unclean()
        kernel.run("os.path.exists('first.log') and os.rename('first.log', 'moved.log')")
        kernel.reset()
        kernel.run(f"log.warning({line!r})")
    assert (kernel.folder / "moved.log").read_text() == "one\ntwo\nthree\n"
    assert not (kernel.folder / "first.log").exists()
