"""What a %%cpu cell has done to the working folder, sys.path and os.environ."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from afresh.carry.process_state import ProcessState
from afresh.gpu import vendor
from afresh.plugins.library import WITHOUT_A_GPU

# A cell that sets these means them for itself, and the live context would lose its GPU.
_HIDING_GPUS = set(map(os.fsencode, (vendor.VISIBILITY_VARIABLE, *WITHOUT_A_GPU)))


@dataclass
class Moves:
    directory: str | None
    path: list[Any] | None
    environment: dict[bytes, bytes | None]  # None for one that was deleted

    @classmethod
    def since(cls, before: ProcessState) -> "Moves":
        after = ProcessState.capture()
        changed = {name for name, _ in before.environment.items() ^ after.environment.items()}
        return cls(
            None if after.directory == before.directory else after.directory,
            None if after.path == before.path else after.path,
            {name: after.environment.get(name) for name in sorted(changed - _HIDING_GPUS)},
        )

    def repeat(self) -> list[str]:
        """Returns any warnings."""
        for name, value in self.environment.items():
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value
        if self.path is not None:
            sys.path[:] = self.path
        try:
            if self.directory:
                os.chdir(self.directory)
        except OSError as error:
            return [f"The working folder did not come back from %%cpu: {error.strerror}."]
        return []
