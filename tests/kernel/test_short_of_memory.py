"""The real OOM killer and real pressure, in a memory cgroup below the test's own."""

import psutil
import pytest

import cgroups
from client import Kernel
from thinking import await_standby

LIMIT_MIB = 900
SET_UP = """
import os, time
import numpy as np
MIB = 1 << 17
def used_mib():
    with open("{cgroup}/memory.stat") as file:
        counts = dict(line.split() for line in file)
    return int(counts.get("anon") or counts["rss"]) >> 20"""


@pytest.fixture
def cgroup():
    try:
        with cgroups.limited_to(LIMIT_MIB << 20) as group:
            yield group
    except cgroups.NoCgroupError as error:
        pytest.skip(str(error))


@pytest.fixture
def kernel(cgroup, tmp_path):
    kernel = Kernel(tmp_path, prefix=cgroups.joining(cgroup))
    try:
        kernel.run(SET_UP.format(cgroup=cgroup))
        yield kernel
    finally:
        kernel.stop()


# It waits at the brink, so that a busy machine still gives the kernel its turn.
REWRITE = f"""
for part in np.array_split(data, 100):
    part += 1
    while used_mib() > {LIMIT_MIB - 70}:
        time.sleep(0.01)"""
EXHAUST = "hoard = [np.ones(16 * MIB) for _ in range(1000)]"


@pytest.mark.parametrize("clean", [True, False], ids=["from host", "from lifeboat"])
def test_the_oom_killer_takes_the_context_and_the_data_comes_back(kernel, clean):
    if not clean:
        kernel.make_unclean()
    kernel.run("data = np.full(100 * MIB, 7.0)")
    result = kernel.execute(EXHAUST)
    assert result.ename == "ContextDied" and "ran out of memory" in result.evalue
    assert "dropped" not in result.stderr
    assert kernel.value("bool((data == 7).all())")
    assert "memory" not in kernel.execute("os.kill(os.getpid(), 9)").evalue


# Each step makes memory shorter, so the kernel is still weighing the copies when the end comes.
CREEP = """
hoard = []
while {left} or os._exit(1):
    hoard.append(np.ones(8 * MIB))"""


@pytest.mark.parametrize("end", ["killed", "exits"])
def test_a_context_that_dies_while_memory_is_short_costs_no_copy(kernel, end):
    kernel.run("data = np.full(100 * MIB, 7.0)")
    for turn in range(20):
        kernel.make_unclean()
        kernel.run(f"latest = {turn}")
        left = True if end == "killed" else f"used_mib() < {LIMIT_MIB - 40 - 5 * turn}"
        result = kernel.execute(CREEP.format(left=left))
        assert result.ename == "ContextDied" and "dropped" not in result.stderr
        assert kernel.value("(latest, bool((data == 7).all()))") == (turn, True), result.traceback


@pytest.mark.parametrize("copy", ["host", "lifeboat"])
def test_a_copy_is_dropped_before_it_costs_the_context_its_life(kernel, copy):
    if copy == "lifeboat":
        kernel.make_unclean()
    kernel.run("data = np.ones(500 * MIB)")
    told = kernel.run(REWRITE).stderr
    assert f"the {copy} was dropped" in told and told.count("dropped") == 1
    assert kernel.status()["generation"] == 0
    assert kernel.value("(float(data.min()), float(data.max()))") == (2, 2)


def test_a_copy_is_dropped_although_it_could_never_come_to_hold_much(kernel):
    kernel.run(f"data = np.ones(({LIMIT_MIB - 60} - used_mib()) * MIB)")
    rewrite = REWRITE.replace(str(LIMIT_MIB - 70), str(LIMIT_MIB - 15)).replace("100", "400")
    told = kernel.run(rewrite).stderr
    assert "the host was dropped" in told and told.count("dropped") == 1
    assert kernel.value("(float(data.min()), float(data.max()))") == (2, 2)


def test_the_lifeboat_goes_before_the_host(kernel):
    kernel.run("data = np.ones(290 * MIB)")
    kernel.make_unclean()
    assert not kernel.run(REWRITE).stderr
    told = kernel.run(REWRITE).stderr
    assert "the lifeboat was dropped" in told and "host" not in told
    assert kernel.value("(float(data.min()), float(data.max()))") == (3, 3)


def test_a_reset_that_does_not_fit_leaves_the_old_context_whole(kernel):
    kernel.make_unclean()
    kernel.run("data = np.ones(550 * MIB)")
    result = kernel.execute("%reset_gpu")
    assert result.ename in (None, "ResetError"), result.traceback
    if not psutil.swap_memory().total:
        assert "not enough memory for a second copy" in result.evalue
    assert kernel.value("(len(data) // MIB, float(data.min()), float(data.max()))") == (550, 1, 1)


def test_a_recovery_that_does_not_fit_keeps_what_it_can(kernel):
    kernel.make_unclean()
    kernel.run("small = [1]; data = np.ones(550 * MIB)")
    result = kernel.execute("os.abort()")
    assert result.ename == "ContextDied" and kernel.value("small") == [1]
    assert "Released: data (there was not enough memory" in result.traceback


def test_the_standby_gives_way_first_and_in_silence(kernel):
    kernel.make_unclean()
    kernel.run("import yaml")
    standby = await_standby(kernel)
    result = kernel.run(
        f"""ballast = []
while os.path.exists("/proc/{standby}"):
    ballast.append(np.ones(5 * MIB))
    time.sleep(0.01)"""
    )
    assert result.stderr == ""
    kernel.run("del ballast")
    assert kernel.reset()["problems"] == []
