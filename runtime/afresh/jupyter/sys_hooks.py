"""What cells have put into `sys` that no census carries: tracers, stdin, and the last hook."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from afresh.plugins.state import Loss, LossReport, Objects, StateProvider
from afresh.process import snapshots, tracing

_Hook = tuple[Callable[[], Any], Callable[[Any], object], Any]  # read, write, and Python's own


def _attribute(name: str) -> _Hook:
    own = getattr(sys, f"__{name}__")
    return partial(getattr, sys, name, None), partial(setattr, sys, name), own


_TRACE = "The trace function"
_HOOKS: dict[str, _Hook] = {
    "sys.stdin": _attribute("stdin"),
    "sys.unraisablehook": _attribute("unraisablehook"),
    _TRACE: (sys.gettrace, sys.settrace, None),
    "The profile function": (sys.getprofile, sys.setprofile, None),
}


def _hooks() -> dict[str, _Hook]:
    if snapshots.host.is_parent:  # a block's parent keeps its own, with the frames being traced
        return {}
    # The debugger puts its own trace function back.
    return {name: hook for name, hook in _HOOKS.items() if name != _TRACE or not tracing.switch}


class SysHooks(StateProvider):
    name = "sys"
    is_compared = True

    def save(self) -> Any:
        return tracing.paused_pdb if _hooks() else None

    def restore(self, saved: Any) -> None:
        tracing.paused_pdb = saved

    def objects(self) -> Objects:
        return {name: read() for name, (read, _, own) in _hooks().items() if read() is not own}

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        if not is_final:  # a tracer needs its globals, and must not see the loading
            return []
        for name, (read, write, own) in _hooks().items():
            present = read()  # held, since cProfile's cannot end while it is being replaced
            if present is not (wanted := objects.get(name, own)):
                write(wanted)
        objects.clear()
        return []

    def describe(self, losses: list[Loss]) -> LossReport:
        return LossReport([f"{loss.key} was lost: {loss.why}." for loss in losses])
