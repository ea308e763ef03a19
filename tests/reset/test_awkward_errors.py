"""Exceptions that refuse str(), assignment or pickling, wherever afresh has to handle one."""

import sys

import pytest

from frameworks import shared_kernel

CLASSES = """
import afresh, dataclasses, threading
@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int
class Mute(Exception):
    def __str__(self): return self.missing
class Empty(Exception):
    def __len__(self): return 0
def fail(source):
    raise eval(source)
def fail_in_a_block(source):
    with afresh.gpu_scope(quiet=True):
        fail(source)
"""
GROUP = "ExceptionGroup('both', [KeyError(1), Frozen(2)])"
ERRORS = ["Frozen(3)", "Mute()", "Empty()", "SyntaxError('bad')"]
ERRORS += [GROUP] * (sys.version_info >= (3, 11))

shared = shared_kernel(CLASSES)


@pytest.fixture(params=ERRORS)
def source(request):
    return request.param


def name_of(source):
    return source.partition("(")[0]


def test_in_a_trial_it_fails_alone(shared, source):
    shared.run(f"failed, done = afresh.refit(lambda s: s and fail(s), [{source!r}, 0])")
    assert shared.value("type(failed.error).__name__, done.value") == (name_of(source), 0)
    assert "error=" in shared.value("repr(failed)")
    assert "raise eval(source)" in shared.value("failed.traceback")


@pytest.mark.parametrize("way", ["afresh.isolated(fail)", "fail_in_a_block"])
def test_it_reaches_the_caller(shared, source, way):
    shared.run(f"try: {way}({source!r})\nexcept Exception as error: seen = type(error)")
    assert shared.value("seen.__name__") == name_of(source)


def test_in_a_loop_with_a_reset_it_is_the_cells_error(shared, source):
    failed = shared.execute(f"for _ in 'a':\n    %reset_gpu --quiet\n    fail({source!r})")
    assert failed.ename == name_of(source) and "afresh" not in failed.stderr


def test_being_handled_it_crosses_a_reset_without_what_cannot_be_pickled(shared, source):
    shared.make_unclean()
    shared.run(f"""
try:
    raised = {source}
    vars(raised)["lock"] = threading.Lock()
    raise raised
except Exception as error:
    %reset_gpu --quiet
    seen = [type(e).__name__ for e in (error, *getattr(error, "exceptions", ()))]""")
    assert shared.value("seen") == [name_of(source), *["KeyError", "Frozen"] * (source == GROUP)]


def test_in_a_cpu_cell_it_shows_only_the_users_lines(shared, source):
    failed = shared.execute(f"%%cpu\nfail({source!r})")
    shown = next(iter(failed.of_type("error")))
    assert shown["ename"] == name_of(source)
    lines = "\n".join(shown["traceback"])
    assert "eval" in lines and "afresh/" not in lines + failed.stderr
    assert ("KeyError: 1" in lines) == (source == GROUP)
