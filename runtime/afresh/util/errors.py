"""Handling the user's warnings, and exceptions, whose classes may refuse str() or assignment."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any


class TraceChanged(RuntimeError):
    """A function would be traced with newer values than its lost trace had frozen."""


def error_text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def summarise(error: BaseException) -> str:
    """As the last line of a traceback."""
    return f"{type(error).__name__}: {error_text(error)}".removesuffix(": ")


def in_brief(error: BaseException) -> str:
    """For the middle of a sentence. Frameworks follow their first line with pages of advice."""
    return summarise(error).strip().partition("\n")[0]


def assign(error: BaseException, name: str, value: object) -> None:
    """Even if it is a frozen dataclass."""
    BaseException.__setattr__(error, name, value)


def members(error: BaseException) -> tuple[BaseException, ...]:
    """Those of an exception group. Any other has none."""
    if sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup):  # noqa: F821
        return error.exceptions
    return ()


def bare_copy(error: BaseException) -> BaseException:
    """The same type and message, without whatever else it holds."""
    arguments: tuple[object, ...] = (error_text(error),)
    if inner := members(error):
        arguments = getattr(error, "message", ""), list(map(bare_copy, inner))
    copy = type(error).__new__(type(error), *arguments)
    assign(copy, "args", arguments)
    return copy


@contextlib.contextmanager
def ignoring_warnings() -> Iterator[None]:
    """Unlike catch_warnings, it does not make Python forget which warnings it has shown."""
    filters: Any = warnings.filters
    filters.insert(0, rule := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # they have been reset meanwhile
            filters.remove(rule)
