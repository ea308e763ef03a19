"""The event loop that cells run in, and the interrupts that stop them."""

import _signal  # type: ignore[import-not-found]  # without the enums, which cost 0.1 ms a cell
import asyncio
import contextlib
import os
import selectors
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent import futures
from types import FrameType
from typing import Any


class EventLoop(asyncio.SelectorEventLoop):
    """An event loop that a fork can carry on with."""

    _ssock: socket.socket
    _csock: socket.socket
    _scheduled: list[asyncio.TimerHandle]
    _default_executor: futures.Executor | None

    def __init__(self) -> None:
        super().__init__(selectors.PollSelector())  # forks would share an epoll set
        self.cell_task: asyncio.Task[None] | None = None
        self.interruptible = False
        self._pool: futures.ThreadPoolExecutor | None = None
        self._jobs: set[futures.Future[Any]] = set()
        self._tasks: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()

    def create_task(self, *arguments: Any, **options: Any) -> asyncio.Task[Any]:
        """Since Python 3.14, asyncio forgets its tasks in a fork."""
        task = super().create_task(*arguments, **options)
        self._tasks.add(task)
        return task

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        """As asyncio's, but knows when the default pool is idle."""
        if executor or self._default_executor:
            return super().run_in_executor(executor, func, *args)
        self._pool = self._pool or futures.ThreadPoolExecutor(thread_name_prefix="asyncio")
        job = self._pool.submit(func, *args)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return asyncio.wrap_future(job, loop=self)

    def stop_idle_threads(self) -> list[threading.Thread]:
        if self._pool is None or not all(job.done() for job in self._jobs.copy()):
            return []
        pool, self._pool = self._pool, None
        pool.shutdown()
        return list(pool._threads)

    def descriptors(self) -> tuple[int, int]:
        return self._ssock.fileno(), self._csock.fileno()

    def background_tasks(self) -> set[asyncio.Task[Any]]:
        known = asyncio.all_tasks(self).union(self._tasks)
        return {task for task in known if task is not self.cell_task and not task.done()}

    def has_background_work(self) -> bool:
        has_timer = any(not timer.cancelled() for timer in self._scheduled)
        return has_timer or bool(self.background_tasks())

    def carry_on_in_fork(self) -> None:
        for number, fresh in zip(self.descriptors(), socket.socketpair(), strict=True):
            with fresh:
                fresh.setblocking(False)
                os.dup2(fresh.fileno(), number, inheritable=False)
        asyncio._set_running_loop(self)  # asyncio remembers which pid the loop was running in
        self.interruptible = False

    def interrupts(self, *, allowed: bool) -> contextlib.AbstractContextManager[None]:
        """Outside `allowed` blocks SIGINT does nothing, so it cannot land in the runtime's work."""
        if threading.get_ident() != threading.main_thread().ident:  # no signal reaches it
            return contextlib.nullcontext()
        return _Interrupts(self, allowed)

    def on_interrupt(self, _number: int, _frame: FrameType | None) -> None:
        if not self.interruptible:
            return
        # A forked child has no running loop, and a suspended cell has no frame to raise in.
        if asyncio._get_running_loop() and self.cell_task and not asyncio.current_task():
            self.call_soon_threadsafe(self._cancel_cell)
        else:
            raise KeyboardInterrupt

    def _cancel_cell(self) -> None:
        if self.interruptible and self.cell_task:  # the cell may have ended meanwhile
            self.cell_task.cancel()

    def forget_cancellation(self) -> None:
        """One task runs every cell, and asyncio.timeout and others would see it as cancelled."""
        if sys.version_info >= (3, 11):
            while self.cell_task and self.cell_task.uncancel():
                pass


class _Interrupts:
    def __init__(self, loop: EventLoop, allowed: bool) -> None:
        self.loop, self.allowed = loop, allowed

    def __enter__(self) -> None:
        self.before, self.loop.interruptible = self.loop.interruptible, self.allowed
        if self.allowed and not self.before:  # an earlier cell may have left a handler of its own
            _signal.signal(_signal.SIGINT, self.loop.on_interrupt)

    def __exit__(self, *_: object) -> None:
        self.loop.interruptible = self.before


loop = EventLoop()
