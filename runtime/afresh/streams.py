"""sys.stdout and sys.stderr. They hold nothing back, so a crash cannot lose what was printed."""

import contextlib
import io
import os
import sys
import threading
from collections.abc import Iterator

from afresh import _native, channel, parents
from afresh.channel import Json


class _PartialLine(threading.local):
    text = ""
    parent: Json | None = None


class OutStream(io.TextIOBase):
    encoding = "UTF-8"

    def __init__(self, name: str, pipe: int, other_pipe: int) -> None:
        self.name = name
        self.buffer = open(pipe, "wb", buffering=0, closefd=False)  # noqa: SIM115
        self._pipe = pipe
        self._other_pipe = other_pipe
        self._by_line = False
        self._partial = _PartialLine()

    def write_whole_lines(self) -> None:
        """For a process that prints beside others: print() writes its newline separately."""
        self._by_line, self._partial = True, _PartialLine()

    def write(self, text: str) -> int:
        __tracebackhide__ = True
        parent, partial = parents.explicit_header(), self._partial
        if partial.text and partial.parent is not parent:
            self.flush()
        if parent is None and not self._by_line:
            return _native.write_text(self._pipe, self._other_pipe, text)
        # Output for an earlier cell costs a message each time, so it goes by lines as well.
        partial.text, partial.parent = partial.text + text, parent
        if "\n" in text or "\r" in text:
            self.flush()
        return len(text)

    def flush(self) -> None:
        partial = self._partial
        if not partial.text:
            return
        text, partial.text = partial.text, ""
        if partial.parent:
            channel.publish("stream", {"name": self.name, "text": text}, parent=partial.parent)
        else:
            _native.write_text(self._pipe, self._other_pipe, text)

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


def flush() -> None:
    """The user may have put streams of their own in front of ours, and closed them since."""
    for stream in (sys.stdout, sys.stderr):
        if stream is not stdout and stream is not stderr:
            with contextlib.suppress(Exception):
                stream.flush()
    stdout.flush()
    stderr.flush()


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
