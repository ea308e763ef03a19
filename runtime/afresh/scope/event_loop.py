"""What a block has given the event loop around it. That loop runs only in the parent."""

import sys
from typing import Any


def _owner(handle: Any) -> object:
    return getattr(handle._callback, "__self__", None)


def _name(handle: Any) -> str:
    if hasattr(task := _owner(handle), "get_coro"):
        return f"asyncio task {task.get_name()}"  # type: ignore[attr-defined]
    return f"asyncio callback {getattr(handle._callback, '__qualname__', handle._callback)}"


def _progress(task: Any) -> tuple[object, ...]:
    awaited = task._fut_waiter
    return task.done(), task._must_cancel, awaited, awaited is not None and awaited.done()


class OuterLoop:
    """It is made before the fork, in which asyncio may no longer tell of the loop."""

    def __init__(self) -> None:
        asyncio: Any = sys.modules.get("asyncio")
        self._loop: Any = asyncio and asyncio._get_running_loop()
        tasks = asyncio.all_tasks(self._loop) if self._loop else ()
        self._tasks = {task: _progress(task) for task in tasks}
        self._older: dict[int, object] = {}

    def _handles(self, queue: str) -> list[Any]:
        found = getattr(self._loop, queue, ())
        return [handle for handle in found if id(handle) not in self._older and handle._callback]

    def note_entry(self) -> None:
        found = *self._handles("_ready"), *self._handles("_scheduled")
        self._older = {id(handle): handle for handle in found}

    def _starts_a_task(self, handle: Any) -> bool:
        if (owner := _owner(handle)) is self._loop:  # to close an asynchronous generator
            return True
        return hasattr(owner, "get_coro") and owner not in self._tasks

    def ended(self) -> list[str]:
        """The block's own tasks and timers, which end with it as its threads do."""
        tasks = filter(self._starts_a_task, self._handles("_ready"))
        return list(map(_name, (*tasks, *self._handles("_scheduled"))))

    def woken(self) -> str | None:
        """Something that was to run next, and for which the program might wait for ever."""
        for task, before in self._tasks.items():
            if _progress(task) != before:
                return f"asyncio task {task.get_name()}"
        due = (handle for handle in self._handles("_ready") if not self._starts_a_task(handle))
        return next(map(_name, due), None)
