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


def test_opencvs_writers_are_finished(corpus_kernel):
    corpus_kernel.run("""
import cv2, numpy as np
video = cv2.VideoWriter("a.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 5, (64, 64))
for _ in range(9): video.write(np.zeros((64, 64, 3), "u1"))
storage = cv2.FileStorage("a.yml", cv2.FILE_STORAGE_WRITE); storage.write("eye", np.eye(2))""")
    assert sorted(reset(corpus_kernel)["released"]) == ["storage", "video"]
    corpus_kernel.run("storage = cv2.FileStorage('a.yml', cv2.FILE_STORAGE_READ)")
    assert corpus_kernel.value("storage.getNode('eye').mat().tolist()") == [[1, 0], [0, 1]]
    assert corpus_kernel.value("cv2.VideoCapture('a.mp4').get(cv2.CAP_PROP_FRAME_COUNT)") == 9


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


# How each is opened, given a part, and read back.
INDEXED = {
    "zip": (
        "zipfile.ZipFile('file', 'w')",
        "w.writestr(n, n)",
        "zipfile.ZipFile('file').namelist()",
    ),
    "tar": (
        "tarfile.open('file', 'w')",
        "w.addfile(tarfile.TarInfo(n))",
        "tarfile.open('file').getnames()",
    ),
    "wave": (
        "wave.open('file', 'w'); w.setparams((1, 1, 8000, 0, 'NONE', ''))",
        "w.writeframes(n.encode())",
        "list(wave.open('file').readframes(9).decode())",
    ),
    "shelf": ("shelve.Shelf(dbm.dumb.open('file'))", "w[n] = n", "sorted(dbm.dumb.open('file'))"),
}
WRITING = "import afresh, dbm.dumb, gc, shelve, tarfile, wave, zipfile"


def parts_in(kernel, reading):
    return [part.decode() if type(part) is bytes else part for part in kernel.value(reading)]


@pytest.mark.parametrize("kind", INDEXED)
def test_a_writer_with_an_index_goes_on_and_no_trial_can_spoil_it(kernel, kind):
    opening, adding, reading = INDEXED[kind]
    kernel.run(f"{WRITING}\ndef add(n): {adding}")
    kernel.run(f"w = {opening}; add('1')")
    refusal = kernel.execute("afresh.isolated(lambda: add('x') or 1)()")
    assert refusal.ename == "NameError" and "is open for writing" in refusal.evalue
    kernel.make_unclean()
    assert not kernel.reset()["released"]
    kernel.run("add('2'); w.close()")
    assert parts_in(kernel, reading) == ["1", "2"]


@pytest.mark.parametrize("is_clean", [True, False])
def test_no_stale_copy_of_a_shelf_writes_its_index(kernel, is_clean):
    opening, adding, reading = INDEXED["shelf"]
    kernel.run(f"{WRITING}\ndef add(n): {adding}")
    kernel.run(f"w = {opening}; add('1')")
    kernel.run("%save_state saved")
    kernel.run("with afresh.gpu_scope(): add('2')")
    kernel.run(f"%%cpu\nw = {opening}; add('3'); w.close()")
    kernel.run("del w; gc.collect()\n%load_state saved")
    kernel.run(f"assert 'w' not in globals(); w = {opening}; add('4')")
    if not is_clean:
        kernel.make_unclean()
    assert kernel.execute("add('5'); w.close(); __import__('os').abort()").ename == "ContextDied"
    kernel.run("globals().pop('w', None); gc.collect();")
    assert parts_in(kernel, reading) == list("12345")


@pytest.mark.parametrize("way", ["%%cpu\nw = leave()", "afresh.refit(lambda _: leave(), [0]);"])
@pytest.mark.parametrize("kind", ["zip", "Parquet"])
def test_what_a_trial_leaves_open_is_finished(kernel, way, kind):
    opening, adding, reading = INDEXED.get(kind) or (
        "pq.ParquetWriter('file', pa.schema({'n': 'str'}))",
        "w.write(pa.table({'n': [n]}))",
        "pq.read_table('file')['n'].to_pylist()",
    )
    kernel.run(f"""{WRITING}, pyarrow as pa, pyarrow.parquet as pq
def leave(n="1"):
    w = {opening}; {adding}; w.itself = w
    return w""")
    kernel.run(way)
    assert parts_in(kernel, reading) == ["1"]


@pytest.mark.parametrize("ending", ["del w; gc.collect();", None])
def test_a_failed_reset_keeps_no_writer_from_being_finished(kernel, ending):
    kernel.make_unclean()
    kernel.run(f"""{WRITING}, socket
w = zipfile.ZipFile("file", "w"); w.writestr("1", "1")
class Unloadable:
    def __reduce__(self): return int, ("x",)
bad = Unloadable(); bad.socket = socket.socket()""")
    assert kernel.execute("%reset_gpu").ename == "ResetError"
    if ending:
        kernel.run(ending)
    else:
        kernel.run("socket.held = w")
        kernel.stop()
    assert zipfile.ZipFile(kernel.folder / "file").namelist() == ["1"]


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


def test_a_file_that_the_collector_has_frozen_loses_nothing(kernel):
    kernel.run("import gc; file = open('text', 'w'); file.write('before'); gc.freeze()")
    kernel.reset()
    kernel.run("file.write(' after'); file.close()")
    assert (kernel.folder / "text").read_text() == "before after"
