"""AFRESH_COMPILE_CACHE, with the real frameworks on the CPU."""

import os
import stat
import time

import pytest

from compiling import WORKLOADS

MIB = 1 << 20


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "caches" / "afresh" / "frameworks"


@pytest.fixture
def start(start_kernel, folder):
    def start(setting, **env):
        settings = {"AFRESH_COMPILE_CACHE": setting, "XDG_CACHE_HOME": str(folder.parents[1])}
        return start_kernel(env=settings | env)

    return start


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_new_context_finds_what_the_last_one_compiled(start, folder, name):
    workload = WORKLOADS[name]
    kernel = start("on", **workload.env)
    kernel.run(workload.set_up)
    kernel.run("first = step()")
    assert not kernel.value(workload.was_hit)
    kernel.run("%reset_gpu\nsecond = step()")
    assert kernel.value(workload.was_hit)
    assert kernel.value("first == second")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert list(folder.glob("*/*/*"))


def test_the_files_that_were_used_longest_ago_make_room(start, folder):
    kernel = start("3M")
    kernel.run("1")
    ages = {"oldest": 900, "older": 800, "old": 700, "newer": 600, "in use": 0}
    for name, seconds in ages.items():
        (folder / name).write_bytes(bytes(MIB))
        age(folder / name, seconds)
    kernel.run("1")
    assert (folder / "oldest").exists()  # it has looked within the last minute
    age(folder / "trimmed", 100)
    kernel.run("%reset_gpu")
    assert {name for name in ages if (folder / name).exists()} == {"old", "newer", "in use"}


def test_the_users_own_choices_stand(start):
    kernel = start("on", JAX_COMPILATION_CACHE_DIR="mine", TF_XLA_FLAGS="--tf_xla_auto_jit=2")
    kernel.run("from os import environ")
    assert kernel.value("environ['JAX_COMPILATION_CACHE_DIR']") == "mine"
    assert kernel.value("environ['TF_XLA_FLAGS']").startswith("--tf_xla_auto_jit=2 --tf_xla_pers")


@pytest.mark.parametrize(
    ("setting", "mode", "complaint"),
    [("off", 0o700, ""), ("lots", 0o700, "500M or 8G, not 'lots'"), ("on", 0o755, "yours alone")],
)
def test_it_stays_off_and_says_why(start, folder, setting, mode, complaint):
    folder.mkdir(parents=True)
    folder.chmod(mode)
    kernel = start(setting)
    said = kernel.run("import os").stderr
    assert complaint in said and bool(said) == bool(complaint)
    assert not kernel.value("'JAX_COMPILATION_CACHE_DIR' in os.environ")


def test_a_folder_that_pytorch_could_not_compile_in_is_refused(start, tmp_path):
    kernel = start("on", XDG_CACHE_HOME=str(tmp_path / "my caches"))
    assert "has a space" in kernel.run("1").stderr
