"""Every case in cases.txt, in every situation that a value can be in at a reset."""

import ast
import os
import signal
from pathlib import Path

import pytest

from client import Kernel, is_running, wait_until

PRELUDE = """
import contextlib, numpy as np, pandas as pd
@contextlib.contextmanager
def raises(kind):
    try: yield
    except kind: return
    raise AssertionError(f"no {kind.__name__}")
"""


def with_suffix(source, suffix):
    def renamed(name):
        return f"{name}{suffix}" if len(name) == 1 and name not in "xy" else name

    tree = ast.parse(source)
    for node in ast.walk(tree):
        for field in {"id", "name", "asname", "arg"}.intersection(node._fields):
            if getattr(node, field) and not isinstance(node, ast.keyword):
                setattr(node, field, renamed(getattr(node, field)))
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = list(map(renamed, node.names))
    return ast.unparse(tree)


def read_cases():
    text = (Path(__file__).parent / "cases.txt").read_text()
    for number, case in enumerate(text.split("\n== ")[1:]):
        title, _, body = case.partition("\n")
        yield title, [with_suffix(cell, f"_{number}") for cell in body.split("\n--\n")]


CASES = dict(read_cases())


def make(kernel):
    kernel.run("\n".join([PRELUDE, *(cells[0] for cells in CASES.values())]))


def change(kernel):
    kernel.run("\n".join(cells[1] for cells in CASES.values()))


def make_in_host(kernel):
    make(kernel)
    assert kernel.status()["clean"]
    kernel.make_unclean()
    change(kernel)


def never_reset(kernel):
    """Shows that the checks hold in plain Python."""
    make(kernel)
    change(kernel)


def unchanged_in_host(kernel):
    make(kernel)
    change(kernel)
    kernel.reset()  # leaves a writable memmap to be opened last, and all else in the host
    kernel.make_unclean()
    return kernel.reset()


def changed_since_host(kernel):
    make_in_host(kernel)
    return kernel.reset()


def made_after_host(kernel):
    kernel.make_unclean()
    make(kernel)
    change(kernel)
    return kernel.reset()


def crashed(kernel):
    make_in_host(kernel)
    assert kernel.execute("__import__('os').abort()").ename == "ContextDied"
    return kernel.status()["last_reset"]


def host_killed(kernel):
    make_in_host(kernel)
    host = kernel.status()["host_pid"]
    os.kill(host, signal.SIGKILL)
    wait_until(lambda: not is_running(host))
    return kernel.reset()


def snapshots_off(kernel):
    make(kernel)
    kernel.reset()
    change(kernel)
    return kernel.reset()


SITUATIONS = (
    *(never_reset, unchanged_in_host, changed_since_host, made_after_host),
    *(crashed, host_killed, snapshots_off),
)


@pytest.fixture(scope="module", params=SITUATIONS)
def carried(request, tmp_path_factory):
    env = {"AFRESH_SNAPSHOTS": "off"} if request.param is snapshots_off else {}
    kernel = Kernel(tmp_path_factory.mktemp("carry"), env)
    try:
        yield kernel, request.param(kernel)
    finally:
        kernel.stop(now=True)


def test_nothing_is_lost_or_in_doubt(carried):
    if report := carried[1]:
        problems = [line for line in report["problems"] if "transaction in memory" not in line]
        assert (report["released"], report["stale"], problems) == ({}, [], [])


@pytest.mark.parametrize("title", CASES)
def test_case(carried, title):
    carried[0].run(CASES[title][2], silent=True)
