"""sys.stdout and sys.stderr. They hold nothing back, so a crash cannot lose what was printed."""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator

from afresh import _native


class OutStream(io.TextIOBase):
    encoding = "UTF-8"
    write: Callable[[str], int]

    def __init__(self, name: str, pipe: int, other_pipe: int) -> None:
        self.name = name
        self._pipe = pipe
        self._partial_line = ""
        self.write = self._write_now = functools.partial(_native.write_text, pipe, other_pipe)
        self.buffer = open(pipe, "wb", buffering=0, closefd=False)  # noqa: SIM115

    def write_whole_lines(self) -> None:
        """For a process that prints beside others: print() writes its newline separately."""
        self._partial_line = ""
        self.write = self._write_by_line

    def _write_by_line(self, text: str) -> int:
        self._partial_line += text
        if "\n" in text or "\r" in text:
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self._partial_line = self._partial_line, ""
        if text:
            self._write_now(text)

    def fileno(self) -> int:
        return self._pipe

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """The notebook's output is not the cell's to close."""


# They write to duplicates, so code that redirects descriptor 1 into sys.stdout does not loop.
_pipes = os.dup(1), os.dup(2)
stdout = OutStream("stdout", *_pipes)
stderr = OutStream("stderr", *reversed(_pipes))


def write_whole_lines() -> None:
    stdout.write_whole_lines()
    stderr.write_whole_lines()


def install() -> None:
    for original in (sys.stdout, sys.stderr):
        assert isinstance(original, io.TextIOWrapper)
        original.reconfigure(write_through=True, line_buffering=True)
    sys.stdout, sys.stderr = stdout, stderr
    os.register_at_fork(after_in_child=write_whole_lines)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discards all output, from C too: for repeating imports that have had their say."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2, *_pipes)}
    with open(os.devnull, "wb") as nothing:
        for descriptor in saved:
            os.dup2(nothing.fileno(), descriptor, inheritable=descriptor <= 2)
    try:
        yield
    finally:
        for descriptor, original in saved.items():
            os.dup2(original, descriptor, inheritable=descriptor <= 2)
            os.close(original)
