"""Which cell made each variable, and which names a reset has released."""

from dataclasses import dataclass, field
from typing import Any

from afresh import _native


@dataclass
class Variables:
    origins: dict[str, int] = field(default_factory=dict)
    released: dict[str, str] = field(default_factory=dict)  # each with its explanation
    _addresses: dict[str, int] = field(default_factory=dict)

    def note(self, namespace: dict[str, Any], cell: int | None) -> None:
        """Credits `cell` with each name that was bound since the last call; None credits none."""
        names = _native.rebound(namespace, self._addresses)
        if cell is not None:
            for name in names:
                self.origins[name] = cell
                self.released.pop(name, None)

    def release(self, name: str, event: str, reason: str) -> None:
        origin = f"It was made in cell {self.origins[name]}. " if name in self.origins else ""
        self.released[name] = f"it was released by {event}: {reason}. {origin}".strip()

    def explain(self, error: BaseException | None) -> None:
        """Completes a NameError about a released name. A hook on lookups would slow all code."""
        if isinstance(error, NameError) and error.name in self.released:
            error.args = (f"name {error.name!r} is not defined: {self.released[error.name]}",)
