"""Which cell made each variable, and which names a reset has released."""

import traceback
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from afresh import _native
from afresh.util.modules import script_prefix


@dataclass(eq=False, repr=False)
class Variables:
    origins: dict[str, int] = field(default_factory=dict)
    released: dict[str, str] = field(default_factory=dict)  # each with its explanation
    told: set[str] = field(default_factory=set)  # what quiet resets have said
    doubts: dict[tuple[int, str], str] = field(default_factory=dict)  # as in carry/verdicts.py
    _addresses: dict[str, int] = field(default_factory=dict)

    def note(self, namespace: dict[str, Any], cell: int | None) -> None:
        """Credits `cell` with each name that was bound since the last call; None credits none."""
        names = _native.rebound(namespace, self._addresses)
        if cell is not None:
            for name in names:
                self.origins[name] = cell
                self.released.pop(name, None)

    def release(self, name: str, event: str, reason: str, *, keepable: bool = False) -> None:
        origin = f"It was made in cell {self.origins[name]}. " if name in self.origins else ""
        how = "make it, or reload its module," if "." in name else "make it"
        remedy = f"To have it in every new context, {how} in a cell that starts with %%on_reset."
        if keepable:
            remedy = (
                f"To keep it through a reset, use %reset_gpu --keep {name}. "
                "With --offload instead, it waits in RAM."
            )
        self.released[name] = f"it was released by {event}: {reason}. {origin}{remedy}"

    def explain(self, error: BaseException | None) -> None:
        """Completes an error about a released name. A hook on lookups would slow all code."""
        if isinstance(error, NameError) and error.name is None:  # a function's own variable
            lack = str(error).partition(": ")[0]
            name = lack.partition("'")[2].partition("'")[0]
        elif isinstance(error, NameError):
            names = [prefix + str(error.name) for prefix in _prefixes_at_fault(error)]
            name = next(filter(self.released.__contains__, names), "")
            lack = f"name {error.name!r} is not defined"
        elif isinstance(error, AttributeError) and isinstance(error.obj, ModuleType | type):
            owner = error.obj.__qualname__ if isinstance(error.obj, type) else error.obj.__name__
            name, lack = f"{owner}.{error.name}", f"{owner} has no attribute {error.name!r}"
        else:
            return
        if name in self.released:
            error.args = (f"{lack}: {self.released[name]}",)


def _prefixes_at_fault(error: BaseException) -> list[str]:
    """What a report may have put before the name. A script's may go by the notebook's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    entries = frames[-1].f_globals if frames else {}
    if (module := entries.get("__name__", "__main__")) != "__main__":
        return [f"{module}."]
    return [script_prefix(entries["__file__"]), ""] if "__file__" in entries else [""]
