"""What a block has given the event loop around it. That loop runs only in the parent."""

import sys
from typing import Any


def _owner(handle: Any) -> object:
    return getattr(handle._callback, "__self__", None)


def _name(handle: Any) -> str:
    if hasattr(task := _owner(handle), "get_coro"):
        return f"asyncio task {task.get_name()}"  # type: ignore[attr-defined]
    return f"asyncio callback {getattr(handle._callback, '__qualname__', handle._callback)}"


class OuterLoop:
    """It is made before the fork, in which asyncio may no longer tell of the loop."""

    def __init__(self) -> None:
        self._asyncio = sys.modules.get("asyncio")
        self._loop: Any = self._asyncio and self._asyncio._get_running_loop()
        self._older: dict[int, object] = {}

    def _handles(self, queue: str) -> list[Any]:
        found = getattr(self._loop, queue, ())
        return [handle for handle in found if id(handle) not in self._older and handle._callback]

    def note_entry(self) -> None:
        if self._asyncio and self._loop:
            tasks = self._asyncio.all_tasks(self._loop)
            found = *tasks, *self._handles("_ready"), *self._handles("_scheduled")
            self._older = {id(part): part for part in found}

    def _starts_a_task(self, handle: Any) -> bool:
        return hasattr(task := _owner(handle), "get_coro") and id(task) not in self._older

    def ended(self) -> list[str]:
        """The block's own tasks and timers, which end with it as its threads do."""
        tasks = filter(self._starts_a_task, self._handles("_ready"))
        return list(map(_name, (*tasks, *self._handles("_scheduled"))))

    def woken(self) -> str | None:
        """Something that was to run next, and for which the program might wait for ever."""
        due = (handle for handle in self._handles("_ready") if not self._starts_a_task(handle))
        return next(map(_name, due), None)
