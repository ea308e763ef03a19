"""The parts of a session in plain Python."""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any, NoReturn

from afresh.carry.namespace import PlainVariables, Scope, process_fixtures
from afresh.pickling.names import Names
from afresh.process import muting
from afresh.process.channel import NEEDS_THE_KERNEL
from afresh.session.current import current_session
from afresh.session.frontend import Frontend, Output
from afresh.session.surroundings import Surroundings
from afresh.standalone import stdin
from afresh.standalone.relay import Relay, Writer

STREAMS = "stdout", "stderr"

relayed: dict[str, Any] = {}  # the streams that forks write to by way of this process


def write(name: str, text: str) -> None:
    """A new interpreter outlasts any redirection, so it names the stream that is current."""
    (relayed.get(name) or getattr(sys, name)).write(text)


def _redirected() -> list[str]:
    return [name for name in STREAMS if getattr(sys, name) is not getattr(sys, f"__{name}__")]


def flush_relayed() -> None:
    for stream in relayed.values():
        stream.flush()


class ScriptNamespace:
    @property
    def entries(self) -> dict[str, Any]:
        """Not held, or at exit the variables would be finalised after their libraries."""
        return vars(sys.modules["__main__"])

    def notebook(self) -> Scope:
        return PlainVariables(self.entries)

    def other_scopes(self, names: Names) -> dict[str, Scope]:
        return {}

    def results(self) -> dict[str, Any]:
        return {}

    def captured_displays(self) -> list[Any] | None:
        return None

    def capture_displays(self) -> list[Any]:
        return []

    def fixtures(self) -> list[object]:
        originals = sys.__stdin__, sys.__stdout__, sys.__stderr__
        buffers = (getattr(stream, "buffer", None) for stream in originals)
        return [self.entries, *buffers, *process_fixtures()]


class ScriptFrontend(Frontend):
    """It has no cells, and so nothing of what a reset needs."""

    @property
    def cell(self) -> None:
        return None

    @property
    def count(self) -> int:
        return 0

    @property
    def is_silent(self) -> bool:
        return False

    def show(self, output: Output, replacing: str | None = None) -> str:
        self.warn(output["text/plain"])
        return ""

    def warn(self, text: str) -> None:
        print(f"afresh: {text}", file=sys.stderr)

    tell_later = warn

    def snapshot(self, part_of: str = "", *, only_if_clean: bool = False) -> bool:
        return False

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(NEEDS_THE_KERNEL)

    run_source = begin = run_start_up = run_set_up = announce_ready = _refuse
    suspend = take_up = resume = catch_up = report_crash = _refuse


def _explaining(
    hook: Callable[..., object], kind: type, error: BaseException, traceback: TracebackType | None
) -> None:
    current_session().variables.explain(error)
    hook(kind, error, traceback)


class ScriptSurroundings(Surroundings):
    can_reset = can_update_output = False

    def __init__(self) -> None:
        self.relay: Relay | None = None
        self._in_fork = contextlib.ExitStack()
        self._is_explaining = False

    def describe_line(self, frame: FrameType) -> str:
        return f"line {frame.f_lineno} of {os.path.basename(frame.f_code.co_filename)}"

    def prepare(self, *, is_one_way: bool = False) -> list[object]:
        for name in STREAMS:
            stream = getattr(sys, name)
            relayed.pop(name, None)
            # No carry brings back pytest's kind. Any other leads to a file, or to a buffer.
            is_over_bytes = isinstance(getattr(stream, "buffer", None), io.BytesIO)
            if is_over_bytes or (is_one_way and isinstance(stream, io.StringIO)):
                relayed[name] = stream
        # A new interpreter has no redirection of its own.
        if (relayed or (is_one_way and _redirected())) and not self.relay:
            self.relay = Relay()
        return [sys.stdin, *relayed.values()]

    def serving(self) -> contextlib.AbstractContextManager[object]:
        return self.relay.serving() if self.relay else contextlib.nullcontext()

    def enter_fork(self, questions: int | None) -> None:
        for name, stream in relayed.items():
            assert self.relay is not None
            writer = Writer(self.relay, write, name, by_lines=questions is None)
            vars(stream).update(write=writer.write, flush=writer.flush)
        originals: tuple[Any, Any] = sys.__stdout__, sys.__stderr__
        for stream in originals:
            with contextlib.suppress(AttributeError, ValueError):  # absent or closed
                # So that a crash loses no line, and that trials' lines are not mixed.
                is_at_once = stream.write_through and questions is not None
                stream.reconfigure(line_buffering=True, write_through=is_at_once)
        self._in_fork = contextlib.ExitStack()
        if questions is not None:
            self._in_fork.enter_context(stdin.through(questions))

    def leave_fork(self) -> None:
        self._in_fork.close()

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for stream in relayed.values():
                stack.enter_context(muting.muted(stream))
            yield

    def explain_errors(self) -> None:
        if not self._is_explaining:
            self._is_explaining = True
            self.hook_errors()

    def hook_errors(self) -> None:
        sys.excepthook = functools.partial(_explaining, sys.excepthook)

    def for_interpreter(self) -> tuple[list[str], list[int]]:
        self.relay = self.relay or Relay()  # a later call may need it
        return ["afresh.standalone.host", *_redirected()], [self.relay.sending]
