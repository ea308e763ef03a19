"""Answering a framework's questions about the cards without starting CUDA.

Nearly every notebook opens with `torch.cuda.is_available()`. That starts the driver, so all that
was loaded later would miss the host. A short-lived fork makes the call instead.

A call also leaves a mark on the process that makes it: above all, CUDA_VISIBLE_DEVICES has been
read for good. This process owes that mark, and makes it just before anyone could tell it is absent.
"""

import functools
import importlib
import os
import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from afresh import _native
from afresh.gpu import vendor
from afresh.gpu.questions.aside import call_in_fork
from afresh.plugins.state import Objects, StateProvider
from afresh.process import forking, snapshots

_VARIABLES = vendor.VISIBILITY_VARIABLE.encode(), vendor.ORDER_VARIABLE.encode()
# Each file's install() is given the module as soon as that has been imported.
_INSTALLERS = {"torch.cuda": "torch", "cupy.cuda": "cupy", "tensorflow": "tensorflow"}


class _Answer(NamedTuple):
    pickled: bytes  # so that each caller gets a value of its own
    marks: frozenset[str]
    warned: tuple[tuple[str, type[Warning]], ...] = ()


@dataclass(eq=False, repr=False)
class _Memory:
    """What forks have answered while the same cards were visible."""

    visibility: tuple[bytes | None, ...] = ()
    answers: dict[bytes, _Answer] = field(default_factory=dict)
    has_no_card: bool = False  # that can be mended, so each context asks again


@dataclass(eq=False, repr=False)
class _Process:
    """A fork owes nothing: a new context, like a new kernel, is yet to read the environment."""

    pid: int = 0
    owed: set[str] = field(default_factory=set)
    asks_itself: bool = False
    is_aside: bool = False
    made: set[str] = field(default_factory=set)  # aside, the marks of the question in hand


_marks: dict[str, Callable[[], object]] = {}
_memory, _process = _Memory(), _Process()


def _this_process() -> _Process:
    global _process, _memory
    if _process.pid != os.getpid():
        _process = _Process(os.getpid())
        if _memory.has_no_card:
            _memory = _Memory()
    return _process


def _known() -> dict[bytes, _Answer]:
    global _memory
    # The driver reads C's environment, and frameworks read Python's.
    visibility = *map(_native.getenv, _VARIABLES), *map(os.environb.get, _VARIABLES)
    if visibility != _memory.visibility:
        _memory = _Memory(visibility)
    return _memory.answers


def owed() -> set[str]:
    """The names of the marks that this process has yet to make."""
    return _this_process().owed


def settle() -> None:
    """Makes the marks that are owed, which starts CUDA."""
    process = _this_process()
    if process.owed:
        due, process.owed, process.asks_itself = process.owed, set(), True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they were shown with the answers
            for name in sorted(due):
                _marks[name]()


def forgive() -> None:
    """For a process that leaves CUDA to its forks from now on."""
    _this_process().owed = set()


def stop_asking_aside() -> None:
    """For a process that will never be the host, where a fork would only start CUDA twice."""
    _this_process().asks_itself = True


def _before_change(name: bytes, value: bytes | None = None) -> None:
    if name in _VARIABLES and value != _native.getenv(name):
        settle()


def _adopt(memory: _Memory) -> None:
    global _memory
    _memory = memory


class AnswerState(StateProvider):
    name = "answers"

    def objects(self) -> Objects:
        """Not plain data, since a warning's class may be a framework's."""
        if _memory.has_no_card:
            return {"all": _Memory()}
        return {"all": _Memory(_memory.visibility, dict(_memory.answers))}

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        if "all" in objects:
            _adopt(objects.pop("all"))
        return []


@dataclass(eq=False, repr=False)
class Framework:
    usual: Callable[[], bool]  # asks what is apt to come next, and says whether there is a card
    circumstances: Callable[[], object] = tuple  # whatever else its answers depend on

    def question(
        self, function: Callable[..., Any], mark: Callable[[], object] | None = None
    ) -> Callable[..., Any]:
        """`function` must give the same answer until CUDA starts. `mark` does what else it does."""
        question = _Question(self, function, mark)
        _native.before_environment_change(_before_change)

        @functools.wraps(function)
        def ask(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if vendor.is_initialised() and not _process.is_aside:
                return function(*args, **kwargs)
            return question.ask(args, kwargs)

        return ask


def name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


class _Question:
    def __init__(
        self, framework: Framework, function: Callable[..., Any], mark: Callable[[], object] | None
    ) -> None:
        self.framework = framework
        self.function = function
        self.marks = {name_of(mark)} if mark else set()
        if mark:
            _marks[name_of(mark)] = mark

    def ask(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        call, process = functools.partial(self.function, *args, **kwargs), _this_process()
        key = repr((name_of(self.function), args, kwargs, self.framework.circumstances())).encode()
        if process.is_aside:
            return self._note(key, call)
        is_plain = b" at 0x" not in key  # an address may come to be another object's
        answer = self._find(key, call) if is_plain and not process.asks_itself else None
        if answer is None:  # so any error is raised here, with its own traceback
            settle()
            return call()
        process.owed |= answer.marks
        _known()[key] = _Answer(answer.pickled, answer.marks)  # drivers complain once
        for text, category in answer.warned:
            warnings.warn(text, category, stacklevel=3)
        return pickle.loads(answer.pickled)

    def _find(self, key: bytes, call: Callable[[], Any]) -> _Answer | None:
        if key in _known():
            return _known()[key]
        if not snapshots.ENABLED or snapshots.is_users_fork() or forking.obstacle():
            return None
        due = set(owed())
        if learnt := call_in_fork(lambda: self._learn(key, call, due)):
            _adopt(learnt)
        return _known().get(key)

    def _learn(self, key: bytes, call: Callable[[], Any], due: set[str]) -> _Memory:
        """In the fork."""
        owed().update(due)
        settle()
        _this_process().is_aside = True
        self._note(key, call)
        _memory.has_no_card = not self.framework.usual()
        return _memory

    def _note(self, key: bytes, call: Callable[[], Any]) -> Any:
        """In the fork. A question has the marks of those that it asks in its turn."""
        from afresh.gpu.questions.likeness import portable

        process = _this_process()
        outer, process.made = process.made, set(self.marks)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            value = call()
        warned = tuple((str(warning.message), warning.category) for warning in caught)
        for text, category in warned:
            warnings.warn(text, category, stacklevel=1)
        answer = _Answer(pickle.dumps(portable(value)), frozenset(process.made), warned)
        _known().setdefault(key, answer)
        process.made |= outer
        return value


def attach(module: object) -> None:
    name = getattr(getattr(module, "__spec__", None), "name", None)
    if name not in _INSTALLERS:
        return
    try:
        importlib.import_module(f"afresh.adapters.{_INSTALLERS[name]}_questions").install(module)
    except Exception as error:  # the user's import has succeeded, and must not fail for this
        warnings.warn(f"afresh does not know this version of {name}: {error!r}", stacklevel=1)
