"""Signals while a fork runs the block. Each must reach it once, as if there were one process.

A terminal, and Jupyter, signal the whole group. `kill` and a scheduler signal only the process that
they know, and nothing in a signal says which it was. So the fork tells of each that it gets,
through Python's wake-up descriptor, and the rest are passed on.
"""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from afresh.process.descriptors import out_of_the_way

PASSED_ON = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
)
_TIMERS = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF
_SAME_MOMENT_S = 0.1
_INSISTENT = 3  # interrupts, after which a carry is given up


class Signals:
    """From its making until `release`, none can cut this process's work short."""

    def __init__(self) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
        self._handlers: dict[int, Any] = {}
        self._timers = [signal.setitimer(which, 0) for which in _TIMERS]  # no fork inherits them
        self._stopped_at = time.monotonic()
        self._hearing, self._telling = (out_of_the_way(end.detach()) for end in socket.socketpair())
        for descriptor in self._hearing, self._telling:
            os.set_blocking(descriptor, False)
        self._caught: dict[int, float] = {}  # and not yet passed on, each with its time
        self._heard: dict[int, float] = {}
        self.ever_caught: set[int] = set()
        self.may_raise = False
        self.interrupts_to_spare: int | None = None  # counted once the block has ended
        # Another thread may take one, and its handler would then run here all the same.
        self._catch(signal.SIGINT)

    def _catch(self, number: int) -> None:
        if number not in self._handlers and signal.getsignal(number) not in (None, signal.SIG_IGN):
            self._handlers[number] = signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        self._caught.setdefault(number, time.monotonic())
        self.ever_caught.add(number)
        is_insistent = False
        if number == signal.SIGINT and self.interrupts_to_spare is not None:
            self.interrupts_to_spare -= 1
            is_insistent = self.interrupts_to_spare == 0
        if self.may_raise or is_insistent:
            self.may_raise = False
            raise KeyboardInterrupt

    def restart_timers(self) -> None:
        passed = time.monotonic() - self._stopped_at
        for which, (delay, interval) in zip(_TIMERS, self._timers, strict=True):
            if delay:
                signal.setitimer(which, max(delay - passed, 1e-6), interval)

    def hand_to_fork(self) -> None:
        """In the fork. Its handlers may run as soon as this has returned."""
        signal.set_wakeup_fd(self._telling, warn_on_full_buffer=False)
        self._restore(list(self._handlers))
        self.restart_timers()
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def begin_passing_on(self) -> None:
        for number in PASSED_ON:
            self._catch(number)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def pass_on(self, pid: int) -> None:
        """Call often."""
        now = time.monotonic()
        with contextlib.suppress(BlockingIOError):
            self._heard |= dict.fromkeys(os.read(self._hearing, 4096), now)
        for number, moment in list(self._caught.items()):
            if self._heard.pop(number, -1.0) > moment - _SAME_MOMENT_S:
                del self._caught[number]
            elif now - moment > _SAME_MOMENT_S:
                del self._caught[number]
                os.kill(pid, number)

    @contextlib.contextmanager
    def raising(self) -> Iterator[None]:
        """Any signal cuts this short with a KeyboardInterrupt, so that it can be passed on."""
        try:
            self.may_raise = True
            yield
        finally:
            self.may_raise = False

    def _restore(self, numbers: list[int]) -> None:
        for number in numbers:
            signal.signal(number, self._handlers.pop(number))

    def stop_passing_on(self) -> None:
        """A carry must see the program's own handlers. They run once it is over."""
        if self.interrupts_to_spare is None:
            self.interrupts_to_spare = _INSISTENT
            others = [number for number in self._handlers if number != signal.SIGINT]
            signal.pthread_sigmask(signal.SIG_BLOCK, others)
            self._restore(others)

    def insist_no_more(self) -> None:
        self.interrupts_to_spare = -1

    def end_with_blocked(self, numbers: set[int]) -> None:
        self._mask = set(numbers)

    def hold(self) -> None:
        """Not even the program's own handlers may run, until `release`."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    def release(self, interrupt_handler: Any = None) -> None:
        """Delivers those that have come since the block ended."""
        os.close(self._hearing)
        os.close(self._telling)
        signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
        self._restore(list(self._handlers))
        if interrupt_handler is not None:
            signal.signal(signal.SIGINT, interrupt_handler)
        for number in self._caught:
            signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def forget(self, number: int) -> None:
        self._caught.pop(number, None)

    def repeat(self, number: int) -> None:
        """At `release`."""
        self._caught[number] = time.monotonic()
