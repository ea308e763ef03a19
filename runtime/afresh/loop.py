"""The event loop that cells run in, and the interrupts that stop them."""

import asyncio
import contextlib
import os
import selectors
import signal
import socket
from collections.abc import Iterator
from types import FrameType


class EventLoop(asyncio.SelectorEventLoop):
    """An event loop that a fork can carry on with."""

    _ssock: socket.socket
    _csock: socket.socket
    _scheduled: list[asyncio.TimerHandle]

    def __init__(self) -> None:
        super().__init__(selectors.PollSelector())  # forks would share an epoll set
        self.cell_task: asyncio.Task[None] | None = None
        self.interruptible = False

    def descriptors(self) -> tuple[int, int]:
        return self._ssock.fileno(), self._csock.fileno()

    def has_background_work(self) -> bool:
        return any(not timer.cancelled() for timer in self._scheduled) or any(
            task is not self.cell_task for task in asyncio.all_tasks(self)
        )

    def carry_on_in_fork(self) -> None:
        for number, fresh in zip(self.descriptors(), socket.socketpair(), strict=True):
            with fresh:
                fresh.setblocking(False)
                os.dup2(fresh.fileno(), number, inheritable=False)
        asyncio._set_running_loop(self)  # asyncio remembers which pid the loop was running in
        self.interruptible = False

    @contextlib.contextmanager
    def interrupts(self, *, allowed: bool) -> Iterator[None]:
        """Outside `allowed` blocks SIGINT does nothing, so it cannot land in the runtime's work."""
        before, self.interruptible = self.interruptible, allowed
        if allowed and not before:  # an earlier cell may have left a handler of its own
            signal.signal(signal.SIGINT, self.on_interrupt)
        try:
            yield
        finally:
            self.interruptible = before

    def on_interrupt(self, _number: int, _frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if not self.interruptible:
            return
        # A forked child has no running loop, and a suspended cell has no frame to raise in.
        if asyncio._get_running_loop() and self.cell_task and not asyncio.current_task():
            self.call_soon_threadsafe(self.cell_task.cancel)
        else:
            raise KeyboardInterrupt


loop = EventLoop()
