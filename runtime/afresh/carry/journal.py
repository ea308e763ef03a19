"""Noting the calls that change what Python gives no way to read back, or to list."""

import atexit
import codecs
import functools
import os
import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from afresh import _native


@dataclass(eq=False, repr=False)
class Call:
    parts: tuple[Any, ...]  # the function; at exit, also its arguments and its keywords
    caller: str  # the module that registered it
    is_imports: bool = False  # so importing its library again registers it again


FORK_MOMENTS = "before", "after_in_parent", "after_in_child"

exit_calls: list[Call] = []
fork_calls: dict[str, list[Call]] = {moment: [] for moment in FORK_MOMENTS}
audit_hooks: list[Call] = []
codec_searches: list[Call] = []
environment: dict[bytes, bytes | None] = {}  # os.putenv goes past os.environ
error_handlers: dict[str, Any] = {}
limits: set[int] = set()  # a limit that was imposed from outside is not the program's state


def _note(calls: list[Call], *parts: Any) -> None:
    """Three frames above is whoever has called the function that is followed."""
    calls.append(call := Call(parts, str(sys._getframe(3).f_globals.get("__name__"))))
    call.is_imports = _native.age(call) == _native.AGE_IMPORT


def _note_exit_call(function: Any, /, *arguments: Any, **keywords: Any) -> None:
    _note(exit_calls, function, arguments, keywords)


def _note_fork_calls(**functions: Any) -> None:
    for moment, function in functions.items():
        _note(fork_calls[moment], function)


def _drop(calls: list[Call], function: Any) -> None:
    calls[:] = [call for call in calls if call.parts[0] != function]


def _note_variable(name: Any, value: Any = None) -> None:
    environment[os.fsencode(name)] = None if value is None else os.fsencode(value)


class _Followed:
    """Like the built-in function that it stands for, and unlike a `def`, it is never a method."""

    __name__: str

    def __init__(self, module: ModuleType, name: str, note: Callable[..., object]) -> None:
        self._original, self._note = getattr(module, name), note
        functools.update_wrapper(self, self._original)
        self.__module__ = module.__name__  # where pickle will look for it

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        result = self._original(*arguments, **keywords)
        self._note(*arguments, **keywords)
        return result

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self._original)


def _follow(module: ModuleType, name: str, note: Callable[..., object]) -> None:
    setattr(module, name, _Followed(module, name, note))


def begin() -> None:
    """No note may be a method of its table, or the census would take that for the library's."""
    _follow(atexit, "register", _note_exit_call)
    _follow(atexit, "unregister", lambda function: _drop(exit_calls, function))
    _follow(atexit, "_clear", lambda: exit_calls.clear())
    _follow(atexit, "_run_exitfuncs", lambda: exit_calls.clear())
    _follow(os, "register_at_fork", _note_fork_calls)
    _follow(sys, "addaudithook", lambda hook: _note(audit_hooks, hook))
    _follow(codecs, "register", lambda search: _note(codec_searches, search))
    _follow(codecs, "unregister", lambda search: _drop(codec_searches, search))
    _follow(os, "putenv", _note_variable)
    _follow(os, "unsetenv", _note_variable)
    _follow(codecs, "register_error", lambda name, call: error_handlers.update({name: call}))
    _follow(resource, "setrlimit", lambda which, _: limits.add(which))
