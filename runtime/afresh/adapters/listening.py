"""Hearing of calls to a library without adding a frame.

DuckDB looks for tables among its caller's variables, and a warning names its caller's line.
"""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from afresh import _native


class _Watched(functools.partial[Any]):
    __qualname__: str

    def __get__(self, obj: object, cls: type | None = None) -> Any:
        return self if obj is None else MethodType(self, obj)

    def __reduce__(self) -> str:
        return self.__qualname__


def listen(owner: Any, name: str, listener: Callable[..., None], module: str, path: str) -> None:
    """`listener` gets the arguments first. pickle is to find the function at `path` in `module`."""
    plain = getattr(owner, name)
    watched = _Watched(_native.call_after, listener, plain)
    functools.update_wrapper(watched, plain, updated=())
    watched.__module__, watched.__qualname__ = module, path
    setattr(owner, name, watched)
