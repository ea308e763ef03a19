"""Lightning, under each of its names. They all import this package.

It decides on import that it is rank 0, and in a notebook, where it forks processes of its own.
"""

import os
import sys
from typing import Any

from afresh.adapters.libraries.leftovers import refuse
from afresh.plugins.library import Gatherer, Library
from afresh.util.modules import globals_of

_PACKAGES = "lightning", "pytorch_lightning", "lightning_fabric"
_FABRICS = "lightning.fabric", "lightning_fabric"
_REFUSAL = (
    "this CSVLogger has been used outside the fresh context, and its copy would repeat or delete "
    "rows. Make the logger inside the function"
)


def _has_rows(logger: Any) -> bool:
    """One that has no version yet takes a new folder in each trial."""
    own = vars(logger)
    return bool(own.get("_experiment")) or (
        own.get("_version") is not None
        and os.path.exists(os.path.join(logger.log_dir, "metrics.csv"))
    )


class Lightning(Library):
    def gatherers(self) -> list[Gatherer]:
        modules = (sys.modules.get(f"{package}.loggers.csv_logs") for package in _FABRICS)
        loggers = filter(None, (globals_of(module).get("CSVLogger") for module in modules))
        return [Gatherer(cls, "_experiment", _has_rows, _REFUSAL) for cls in loggers]

    def become_a_rank(self) -> None:
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in _PACKAGES and "_IS_INTERACTIVE" in globals_of(module):
                globals_of(module)["_IS_INTERACTIVE"] = False
        if ranks := sys.modules.get("lightning_utilities.core.rank_zero"):
            ranks.rank_zero_only.rank = int(os.environ["RANK"])
        for package in "lightning.pytorch", "pytorch_lightning":
            refuse(package, "Trainer", "this Trainer")
        for package in _FABRICS:
            refuse(package, "Fabric", "this Fabric")


LIBRARY = Lightning()
