"""A block's standard input. The parent reads it, or what the fork had read ahead would be lost."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from afresh.process import channel

_READS = "peek", "read", "read1", "readline", "readlines"
_READS_INTO = {"readinto": "read", "readinto1": "read1"}

_questions: int | None = None
_original: Any = None


def _real(is_bytes: bool) -> Any:
    stream = sys.stdin if _questions is None else _original
    return stream.buffer if is_bytes else stream


def _read(is_bytes: bool, method: str, arguments: tuple[Any, ...]) -> Any:
    if _questions is None:
        return getattr(_real(is_bytes), method)(*arguments)
    return channel.ask(_questions, _read, is_bytes, method, arguments)


def _read_into(method: str, target: Any) -> int:
    with memoryview(target) as whole, whole.cast("B") as view:
        data = _read(True, method, (len(view),))
        view[: len(data)] = data
    return len(data)


class _StandIn:
    """A variable may hold one after the block, so it also works in the parent."""

    def __init__(self, *, is_bytes: bool) -> None:
        self._is_bytes = is_bytes

    def __getattr__(self, name: str) -> Any:
        found = getattr(_real(self._is_bytes), name)
        if name in _READS:
            return lambda *arguments: _read(self._is_bytes, name, arguments)
        if name in _READS_INTO:
            return lambda target: _read_into(_READS_INTO[name], target)
        return buffer if name == "buffer" else found

    def __iter__(self) -> "_StandIn":
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration


text, buffer = _StandIn(is_bytes=False), _StandIn(is_bytes=True)


@contextlib.contextmanager
def through(questions: int) -> Iterator[None]:
    """A terminal gives one line at a time, and is read directly, so that line editing works."""
    global _questions, _original
    if sys.stdin is None or sys.stdin.closed or sys.stdin.isatty():
        yield
        return
    _questions, _original, sys.stdin = questions, sys.stdin, text
    try:
        yield
    finally:
        if sys.stdin is text:
            sys.stdin = _original
