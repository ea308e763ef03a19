"""Compressed files of any codec that is built as the standard library's are."""

import os
import subprocess
import sys

import pytest

from client import ROOT, corpus_python

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
pytestmark = pytest.mark.parametrize("codec", ["lzma", "lz4.frame", ZSTD])


def test_one_that_only_a_pickler_holds_is_finished(corpus_kernel, codec):
    kernel = corpus_kernel
    kernel.run(f"import pickle, {codec} as codec")
    kernel.make_unclean()
    kernel.run("log = pickle.Pickler(codec.open('log', 'wb')); log.dump([1, 2])")
    assert list(kernel.reset()["released"]) == ["log"]
    assert kernel.value("pickle.loads(codec.open('log').read())") == [1, 2]


def test_a_reader_goes_on(corpus_kernel, codec):
    kernel = corpus_kernel
    kernel.make_unclean()
    kernel.run(f"""
import {codec} as codec
with codec.open("numbers", "wt") as file: file.writelines(f"{{n}}\\n" for n in range(100_000))
numbers = map(int, codec.open("numbers", "rt")); first = [next(numbers) for _ in range(50_000)]""")
    assert kernel.reset()["released"] == {}
    assert kernel.value("[*first, *numbers] == list(range(100_000))")


def test_a_block_is_refused_while_one_is_being_written(tmp_path, codec):
    (tmp_path / "program.py").write_text(f"""
import afresh, {codec} as codec
with codec.open("log", "wb") as log:
    log.write(b"before ")
    try:
        with afresh.gpu_scope(): log.write(b"inside ")
    except afresh.ResetError as error:
        print("is open for writing" in str(error))
    log.write(b"after")
print(codec.open("log").read())""")
    env = os.environ | {"PYTHONPATH": str(ROOT / "runtime")}
    printed = subprocess.check_output([corpus_python(), "program.py"], cwd=tmp_path, env=env)
    assert printed.splitlines() == [b"True", b"b'before after'"]
