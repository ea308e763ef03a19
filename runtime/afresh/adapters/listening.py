"""Hearing of calls to a library, before they are made or after."""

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


def _replace(owner: Any, name: str, watched: Any) -> None:
    """It is named for its place, where pickle will look for it."""
    functools.update_wrapper(watched, getattr(owner, name), updated=())
    if isinstance(owner, type):
        watched.__module__, watched.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        watched.__module__, watched.__qualname__ = owner.__name__, name
    setattr(owner, name, watched)


def before(owner: Any, name: str, listener: Callable[..., None]) -> None:
    """`listener` gets the arguments. No frame is added: DuckDB looks for tables among its caller's
    variables, and a warning names its caller's line."""
    _replace(owner, name, _Watched(_native.call_after, listener, getattr(owner, name)))


def after(owner: Any, name: str, listener: Callable[..., None]) -> None:
    """`listener` gets the result and then the arguments of each call that succeeds."""
    plain = getattr(owner, name)

    def watched(*arguments: Any, **options: Any) -> Any:
        result = plain(*arguments, **options)
        listener(result, *arguments, **options)
        return result

    _replace(owner, name, watched)
