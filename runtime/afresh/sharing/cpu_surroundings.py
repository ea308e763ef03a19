"""What a %%cpu cell has done to the working folder, sys.path, os.environ and such settings."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from afresh.carry.process_state import ProcessState, apply_settings
from afresh.gpu import vendor
from afresh.plugins.library import WANDB_SERVICE, WITHOUT_A_GPU

# These would hide the live context's GPU, or lead it to a process that has ended with the cell.
_CELLS_OWN = set(map(os.fsencode, (vendor.VISIBILITY_VARIABLE, *WITHOUT_A_GPU, WANDB_SERVICE)))


@dataclass
class Moves:
    directory: str | None
    path: list[Any] | None
    environment: dict[bytes, bytes | None]  # None for one that was deleted
    settings: dict[str, Any]

    @classmethod
    def since(cls, before: ProcessState) -> "Moves":
        after = ProcessState.capture()
        changed = {name for name, _ in before.environment.items() ^ after.environment.items()}
        return cls(
            None if after.directory == before.directory else after.directory,
            None if after.path == before.path else after.path,
            {name: after.environment.get(name) for name in sorted(changed - _CELLS_OWN)},
            {name: new for name, new in after.settings.items() if new != before.settings[name]},
        )

    def repeat(self) -> list[str]:
        """Returns any warnings."""
        for name, value in self.environment.items():
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value
        apply_settings(self.settings)
        if self.path is not None:
            sys.path[:] = self.path
        try:
            if self.directory:
                os.chdir(self.directory)
        except OSError as error:
            return [f"The working folder did not come back from %%cpu: {error.strerror}."]
        return []
