"""sys.stdout and sys.stderr. A cell's text is not held back, so a crash cannot lose it."""

import contextlib
import functools
import io
import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator

from afresh import _native
from afresh.process import channel, parents
from afresh.process.channel import Json
from afresh.process.descriptors import out_of_the_way
from afresh.process.loop import loop

GATHER_S = 0.02

is_silenced = False
_set_aside: list[int] = []  # while it is


class _Elsewhere:
    """Text for a request other than the latest. It cannot use the pipes, so it is gathered here."""

    def __init__(self) -> None:
        self.pieces: list[tuple[Json, str, str]] = []
        self.lock = threading.RLock()
        self.sent_at = 0.0

    def add(self, parent: Json, name: str, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text)}")
        with self.lock:
            self.pieces.append((parent, name, text))
            if "\n" in text and time.monotonic() - self.sent_at > GATHER_S:  # the loop may be busy
                self.flush()
            elif len(self.pieces) == 1:
                loop.call_soon_threadsafe(self.flush)

    def flush(self) -> None:
        with self.lock:
            pieces, self.pieces = self.pieces, []
            for (parent, name), run in itertools.groupby(pieces, lambda piece: piece[:2]):
                text = "".join(piece[2] for piece in run)
                channel.publish("stream", {"name": name, "text": text}, parent=parent)
                self.sent_at = time.monotonic()


_elsewhere = _Elsewhere()


class OutStream(io.TextIOBase):
    encoding = "UTF-8"

    def __init__(self, name: str, pipe: int) -> None:
        self.name = name
        self.pipe_file = open(pipe, "wb", buffering=0, closefd=False)  # noqa: SIM115
        self._partial_line: str | None = None  # None unless it writes whole lines

    def write_whole_lines(self) -> None:
        """For a process that prints beside others: print() writes its newline separately."""
        self._partial_line = ""
        vars(self)["write"] = self.route

    def route(self, text: str) -> int:
        """What `write` does with text that is not plainly the running cell's."""
        if self._partial_line is not None:
            self._partial_line += text
            if "\n" in text or "\r" in text:
                self.flush()
        elif parent := parents.explicit_header():
            _elsewhere.add(parent, self.name, text)
        else:
            return _native.write_text(self, text)
        return len(text)

    def flush(self) -> None:
        if self._partial_line:
            text, self._partial_line = self._partial_line, ""
            _native.write_text(self, text)
        _elsewhere.flush()

    def fileno(self) -> int:
        return _native.lend_descriptor(self)

    @functools.cached_property
    def buffer(self) -> io.FileIO:
        _native.lend_descriptor(self)  # the file has a fileno() of its own
        return self.pipe_file

    def _is_master_process(self) -> bool:
        """ipykernel's name for not being in a fork."""
        return self._partial_line is None

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """The notebook's output is not the cell's to close."""


# They write to duplicates, so code that redirects descriptor 1 into sys.stdout does not loop.
_pipes = os.dup(1), os.dup(2)
stdout, stderr = OutStream("stdout", _pipes[0]), OutStream("stderr", _pipes[1])
OutStream.write = _native.open_streams(  # type: ignore[method-assign]
    (stdout, stderr), _pipes, parents.pinned, parents.latest_box, OutStream.route
)


def descriptors() -> tuple[int, ...]:
    """The copies of stdout and stderr. A script's may be files, which it has not opened itself."""
    return (*_pipes, *_set_aside)


def flush() -> None:
    """The user may have put streams of their own in front of ours, and closed them since."""
    for stream in (sys.stdout, sys.stderr):
        if stream is not stdout and stream is not stderr:
            with contextlib.suppress(Exception):
                stream.flush()
    stdout.flush()
    stderr.flush()


def write_whole_lines() -> None:
    global _elsewhere
    _elsewhere = _Elsewhere()  # the text is the parent process's to send, and so is the lock
    stdout.write_whole_lines()
    stderr.write_whole_lines()


def install() -> None:
    for original in (sys.stdout, sys.stderr):
        assert isinstance(original, io.TextIOWrapper)
        original.reconfigure(write_through=True, line_buffering=True)
    for stream in stdout, stderr:
        vars(stream)["write"] = stream.write  # or print() would bind it anew, twice a line
    sys.stdout, sys.stderr = stdout, stderr
    os.register_at_fork(after_in_child=write_whole_lines)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discards all output, from C too: for repeating imports that have had their say."""
    global is_silenced
    saved = {descriptor: out_of_the_way(os.dup(descriptor)) for descriptor in (1, 2, *_pipes)}
    _native.expect_redirection()
    with open(os.devnull, "wb") as nothing:
        for descriptor in saved:
            os.dup2(nothing.fileno(), descriptor, inheritable=descriptor <= 2)
    was_silenced, is_silenced = is_silenced, True
    _set_aside.extend(saved.values())
    try:
        yield
    finally:
        is_silenced = was_silenced
        for descriptor, original in saved.items():
            os.dup2(original, descriptor, inheritable=descriptor <= 2)
            _set_aside.remove(original)
            os.close(original)
