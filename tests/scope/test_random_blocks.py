"""Generated programs print the same with gpu_scope as with a block that does nothing.

SCOPE_PROGRAMS=1000 makes it a long run.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

from client import ROOT
from scope_programs import source

COUNT = int(os.environ.get("SCOPE_PROGRAMS", 36))
VERSIONS = os.environ.get("SCOPE_PYTHONS", "3.10 newest").split()

# An error in the height of a stack would have afresh read a stale pointer.
HEIGHTS = """
import argparse, asyncio.base_events, asyncio.tasks, contextlib, dataclasses, tarfile, types
from afresh.scope.bytecode import Listing

def check(code):
    heights = Listing(code).heights.values()
    assert 0 == min(heights) or code.co_flags & 0x2a0, code
    assert 0 <= min(heights) and max(heights) <= code.co_stacksize, code
    return 1 + sum(check(inner) for inner in code.co_consts if type(inner) is types.CodeType)

modules = argparse, asyncio.base_events, asyncio.tasks, contextlib, dataclasses, tarfile
print(sum(check(compile(open(m.__file__).read(), m.__file__, "exec")) for m in modules))
"""

# From Python 3.14 the annotation closes over the class's own dict.
ANNOTATED = """
import afresh
class Model:
    def fit(self, epochs: int): return 1
first = Model.fit
with afresh.gpu_scope(quiet=True):
    Model.fit, Model.runs = lambda self, epochs: 2, 1
print(Model.runs, Model().fit(1), vars(Model()), first.__annotations__["epochs"].__name__)
"""

# Each of these has a native field that afresh reads or sets, which any Python may move or hide.
NATIVE_FIELDS = """
import afresh, collections, contextlib, csv, functools, os, re, sqlite3
def main(block):
    with block():
        with open(os.__file__) as closed: closed.readline()
        reader = open(os.__file__); next(reader)
        rows = csv.reader(["a", "b", "c"]); next(rows)
        entry = min(os.scandir(os.path.dirname(os.__file__)), key=lambda entry: entry.name)
        match = re.compile("b").search("aab", 1)
        cursor = sqlite3.connect(":memory:").execute("select 1 as one"); cursor.fetchall()
        cached = functools.lru_cache(3)(abs); cached(-1)
        items = reversed(collections.OrderedDict(a=1, b=2).items()); next(items)
    with reader, contextlib.closing(cursor.connection):
        return (closed.closed, closed.name, closed.buffer.closed, next(reader), rows.line_num,
                next(rows), entry.path, match.pos, match.span(), cursor.description,
                cached(-1), cached.cache_info().maxsize, list(items))
print(main(lambda: afresh.gpu_scope(quiet=True)) == main(contextlib.nullcontext))
"""

# From Python 3.12 the hook that Generic has for its subclasses is native.
GENERIC = """
import afresh, enum, typing
T = typing.TypeVar("T")
with afresh.gpu_scope(quiet=True):
    class Box(typing.Generic[T]): pass
    class Boxes(Box[list[T]]): pass
    class Kind(typing.Generic[T], enum.Enum): A = 1
print(Box[int], Box.__orig_bases__, Boxes.__parameters__, Kind.__parameters__, Kind(1).name)
"""

# And so are these.
TYPE_PARAMETERS = """
import afresh, sys, typing
with afresh.gpu_scope(quiet=True):
    P = typing.ParamSpec("P")
    def call(f: typing.Callable[P, int], *args: P.args, **kwargs: P.kwargs): pass
    if sys.version_info >= (3, 13): exec("class Box[**Q = [int], *R = *tuple[str]]: pass")
if sys.version_info >= (3, 13):
    assert [(p.__name__, p.__default__) for p in Box.__type_params__] == [
        ("Q", [int]), ("R", next(iter(tuple[str])))]
print(P, P.__module__, call.__annotations__["args"].__origin__ is P)
"""

LAZY_ANNOTATIONS = """
import abc, afresh, contextlib, dataclasses, enum, functools, sys, typing
from annotationlib import Format, get_annotations
def main(scope):
    global Base
    Base = int
    def early(x: Base): pass
    with scope():
        class Plain(abc.ABC):
            class Inner: pass
            inner: Inner
            later: Later
            def fit(self, other: Plain, unit: Unit) -> Inner: pass
        class Read: size: Base
        class Row(typing.TypedDict): label: Base
        class Point(typing.NamedTuple): x: Base
        class Kind(enum.Enum): A: int = 1
        @dataclasses.dataclass(slots=True)
        class Run:
            rate: Base
            count: typing.ClassVar[int]
        exec("from __future__ import annotations\\nclass Quoted: x: Base", globals())
        def checked(x: only_for_mypy.Tensor, y: sys.nothing): pass
        def read(x: Base): pass
        Read.__annotations__, early.__annotations__
        read.__annotations__["added"] = bytes
    Base, globals()["Later"], Plain.Unit = str, bytes, float
    wrapper = functools.wraps(read)(lambda: None)
    for each in Plain, Plain.fit, Read, Row, Point, Kind, Run, Run.__init__, read, early, wrapper:
        print(get_annotations(each), get_annotations(each, format=Format.STRING))
    print(get_annotations(checked, format=Format.STRING), sorted(vars(Run)), sorted(vars(Quoted)))
main((lambda: afresh.gpu_scope(quiet=True)) if sys.argv[1:] else contextlib.nullcontext)
"""

TYPE_STATEMENTS = """
import afresh, contextlib, sys, typing
def define():
    type Tree[T] = list[Tree[T]] | T
    return Tree
def main(scope):
    global Json, Later, Fixed, Early, Base, Rows, Node, first
    Base = int
    type Early = list[Base]
    with scope():
        type Json = dict[str, Json] | int
        type Later = Undefined
        type Fixed = Base
        Json.__value__, Fixed.__value__, Early.__value__
        Rows, tree, used = typing.TypeAliasType("Rows", list[Json]), define(), define()
        used.__value__
        class Node[T: Node, U: (int, str)]: pass
        def first[T](rows: Rows) -> T: pass
        Base = str
    globals()["Undefined"] = bytes
    t, u = Node.__type_params__
    print(Json.__value__, Json.__value__.__args__[0].__args__[1] is Json, Later.__value__,
          Fixed.__value__, Early.__value__, Fixed.__module__, Rows.__value__, tree.__value__,
          tree[int], tree.__value__.__args__[1] is tree.__type_params__[0], t, t.__bound__ is Node,
          u.__constraints__, first.__annotations__["rows"] is Rows, first.__type_params__,
          used, used.__value__, getattr(used, "__qualname__", None))
main((lambda: afresh.gpu_scope(quiet=True)) if sys.argv[1:] else contextlib.nullcontext)
"""


@pytest.fixture(scope="module", params=["this", *VERSIONS])
def python(request, tmp_path_factory):
    """Runs a program in a Python that has nothing but afresh and cloudpickle."""
    program, prefix = sys.executable, ROOT / "build" / "bare-pythons" / request.param
    if request.param != "this":
        program = prefix / "bin" / "python"
        if not program.exists():
            if not shutil.which("micromamba"):
                pytest.skip("it needs micromamba")
            wanted = "python" if request.param == "newest" else f"python={request.param}"
            channel = "--override-channels", "-c", "conda-forge"
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", prefix, *channel, wanted], check=True
            )
    folder = tmp_path_factory.mktemp("libraries")
    shutil.copytree(Path(cloudpickle.__file__).parent, folder / "site-packages" / "cloudpickle")
    env = os.environ | {"PYTHONPATH": f"{ROOT / 'runtime'}:{folder / 'site-packages'}"}

    def run(*arguments):
        command = [program, "-W", "ignore::SyntaxWarning", *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout[-2000:]
        return done.stdout

    return run


@pytest.mark.timeout(10 * COUNT)
def test_a_program_does_the_same_as_in_plain_python(python, tmp_path):
    for start in range(0, COUNT, 36):
        program = tmp_path / f"programs_{start}.py"
        program.write_text(source(range(start, start + 36)))
        expected, found = (python(program, way).split("== ") for way in ("plain", "afresh"))
        assert len(expected) == 37
        for plain, ours in zip(expected, found, strict=True):
            assert ours.splitlines() == plain.splitlines(), (
                f"program {plain.split()[0]} in {program}"
            )


def test_the_heights_of_stacks_are_within_what_the_compiler_allows(python):
    assert int(python("-c", HEIGHTS)) > 500


def test_a_class_with_annotations_is_patched_as_a_class(python):
    assert python("-c", ANNOTATED) == "1 2 {} int\n"


def test_objects_with_native_fields_leave_a_block(python):
    assert python("-c", NATIVE_FIELDS) == "True\n"


def test_generic_classes_leave_a_block(python):
    assert python("-c", GENERIC) == "__main__.Box[int] (typing.Generic[~T],) (~T,) (~T,) A\n"


def test_type_parameters_leave_a_block(python):
    assert python("-c", TYPE_PARAMETERS) == "~P __main__ True\n"


def test_type_statements_leave_a_block(python):
    if python("-c", "import sys; print(sys.version_info >= (3, 12))") == "False\n":
        pytest.skip("it needs Python 3.12")
    assert python("-c", TYPE_STATEMENTS, "in a block") == python("-c", TYPE_STATEMENTS)


def test_annotations_are_evaluated_when_plain_python_would(python):
    if python("-c", "import sys; print(sys.version_info >= (3, 14))") == "False\n":
        pytest.skip("it needs Python 3.14")
    assert python("-c", LAZY_ANNOTATIONS, "in a block") == python("-c", LAZY_ANNOTATIONS)


def test_a_block_may_return_through_a_finally_that_yields(python):
    program = """
import afresh
def steps(seen):
    try:
        with afresh.gpu_scope(quiet=True):
            seen.append(1)
            return
    finally:
        yield seen
print(list(steps([])))"""
    assert python("-c", program) == "[[1]]\n"


def test_a_yield_after_a_handler_within_a_block_is_refused(python):
    program = """
import afresh, contextlib
def steps():
    with afresh.gpu_scope(quiet=True):
        try:
            with contextlib.nullcontext():
                raise KeyError
        except KeyError:
            pass
        else:
            return
        yield
try:
    list(steps())
except afresh.ResetError as error:
    print(error)"""
    assert "holds a `yield`" in python("-c", program)
