"""Weights & Biases. Its service ends with the process that started it, but stays in os.environ."""

import os
import re

from afresh.plugins.api import Renewing
from afresh.plugins.library import WANDB_SERVICE


class WandB(Renewing):
    module = "wandb"

    def revived(self) -> None:
        """Without the address it starts another. A trial goes on using its caller's."""
        found = re.match(r"\d+-(\d+)-", os.environ.get(WANDB_SERVICE, ""))  # a version, and a pid
        if found and not os.path.exists(f"/proc/{found[1]}"):
            del os.environ[WANDB_SERVICE]


ADAPTER = WandB()
