"""multiprocessing's Process, which answers only to the process that made it."""

import os
from multiprocessing import process
from typing import Any

from afresh.plugins.api import Carry, Reduced, Renewing
from afresh.plugins.transfer import by_attributes

_every_one: Any = vars(process)["_dangling"]


def _is_awaited(child: Any) -> bool:
    popen = vars(child).get("_popen")
    return popen is not None and popen.returncode is None


def _is_the_programs(child: Any) -> bool:
    """Rather than what stands for this process itself."""
    return vars(child).get("_parent_pid") is not None and child is not process.current_process()


def _fill(child: Any, attributes: dict[str, Any]) -> None:
    vars(child).update(attributes, _parent_pid=os.getpid())
    _every_one.add(child)


class Processes(Renewing):
    module = "multiprocessing.process"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, process.BaseProcess)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if not _is_the_programs(obj):
            return None
        if _is_awaited(obj):
            carry.release("a child process")
        return by_attributes(obj, vars(obj) | {"_parent_pid": None}, _fill)

    def revived(self) -> None:
        for child in list(_every_one):
            if _is_the_programs(child) and not _is_awaited(child):
                child._parent_pid = os.getpid()


ADAPTER = Processes()
