"""Trying a step in a disposable fork, while this process judges what the fork does to files."""

import contextlib
import mmap
import os
import select
import signal
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from afresh import _native
from afresh.gpu.visibility import hide_gpus
from afresh.pickling.file_guard import FileChangeError, FileGuard, Work
from afresh.process import forking, streams
from afresh.process.ending import Ending
from afresh.process.link import Link
from afresh.process.writers import flush_all

_POSITION = struct.Struct("q")


@dataclass
class Outcome:
    """With none of its last three, the rehearsal showed nothing."""

    position: int = 0  # the last that the step reached
    result: Any = None
    refusal: FileChangeError | None = None
    ending: Ending | None = None  # how the fork died


class Stage:
    """The fork's end."""

    def __init__(self, link: socket.socket, board: mmap.mmap) -> None:
        self._link = link
        self._board = board
        self._has_begun = self._is_watched = False

    def begin(self, *, watch_files: bool) -> None:
        """Only the first call counts. Where Linux has no trap, files have the audit hook alone."""
        if self._has_begun:
            return
        self._has_begun, listeners = True, []
        if watch_files:
            with contextlib.suppress(OSError):
                listeners.append(_native.set_file_trap())
        self._is_watched = bool(listeners)
        socket.send_fds(self._link, [b"."], listeners)

    def reach(self, position: int) -> None:
        if self._is_watched:
            flush_all()  # so that what was written is laid at the right door
        _POSITION.pack_into(self._board, 0, position)


def _perform(
    step: Callable[[Stage], Any], parent: int, link: socket.socket, board: mmap.mmap
) -> NoReturn:
    try:
        _native.join_family(parent)
        os.setpgid(0, 0)
        hide_gpus()  # the card is still the old context's
        with streams.silenced():
            stage = Stage(link, board)
            result = step(stage)
            stage.reach(0)
        Link(link.detach()).send(result)
    finally:
        os._exit(1)


def _judge(link: socket.socket, outcome: Outcome, patience: float | None) -> None:
    """Raises EOFError if the fork has died."""
    guard, poller = FileGuard(Work.LOADING), select.poll()
    deadline = None if patience is None else time.monotonic() + patience
    with contextlib.ExitStack() as stack:
        for listener in socket.recv_fds(link, 1, 1)[1]:
            stack.callback(os.close, listener)
            poller.register(listener, select.POLLIN)
        poller.register(link, select.POLLIN)
        while deadline is None or time.monotonic() < deadline:
            for descriptor, events in poller.poll(1000):
                if descriptor == link.fileno():
                    reply = stack.enter_context(contextlib.closing(Link(link.detach())))
                    outcome.result = reply.expect(object)
                    return
                if events & select.POLLIN and (call := _native.trapped_call(descriptor)):
                    if change := guard.objection(*call[1:]):
                        outcome.refusal = FileChangeError(change, set())
                        return
                    _native.allow_call(descriptor, call[0])


class Rehearsal:
    """Calls `step` in a fork that sees no GPU. It must be ended, which `outcome` does."""

    def __init__(self, step: Callable[[Stage], Any], fork: Callable[[], int]) -> None:
        parent = os.getpid()
        self._link, theirs = socket.socketpair()
        for end in self._link, theirs:
            end.setblocking(True)  # whatever the default timeout
        with theirs, contextlib.ExitStack() as stack:
            stack.enter_context(self._link)
            self._board = stack.enter_context(mmap.mmap(-1, _POSITION.size))
            if (pid := fork()) == 0:
                _perform(step, parent, theirs, self._board)
            self._pid, self._cleanup = pid, stack.pop_all()

    def _kill(self, *, reaps: bool) -> int:
        """Returns its status, if it reaps."""
        pid, self._pid = self._pid, 0
        if pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD is ignored
                os.kill(pid, signal.SIGKILL)
                return os.waitpid(pid, forking.ANY_CHILD)[1] if reaps else 0
        return 0

    def end(self) -> None:
        """A large fork takes long to end, so it is left for a caller that reaps all children."""
        with self._cleanup:
            self._kill(reaps=False)

    def outcome(self, patience: float | None = None, *, reaps: bool = True) -> Outcome:
        """Waits for at most `patience` seconds."""
        outcome, has_died = Outcome(), False
        with self._cleanup:
            try:
                _judge(self._link, outcome, patience)
            except (EOFError, ConnectionError):
                has_died = True
            except OSError:  # Linux before 5.5 can hold a call, but cannot let it go on
                pass
            finally:
                status = self._kill(reaps=reaps or has_died)
            (outcome.position,) = _POSITION.unpack_from(self._board)
        outcome.ending = Ending.of_status(status) if has_died else None
        return outcome


def rehearse(step: Callable[[Stage], Any], patience: float | None = None) -> Outcome:
    return Rehearsal(step, forking.fork_with_handlers).outcome(patience)
