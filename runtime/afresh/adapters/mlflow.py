"""MLflow forgets its active run and model when the process id changes, taking that for a fork."""

import os
import sys

from mlflow.utils.thread_utils import ThreadLocalVariable

from afresh.plugins.api import Renewing
from afresh.util.modules import globals_of


class MLflow(Renewing):
    module = "mlflow.utils.thread_utils"

    def revived(self) -> None:
        for name, module in sys.modules.copy().items():
            if name.startswith("mlflow."):
                for variable in list(globals_of(module).values()):
                    if type(variable) is ThreadLocalVariable:
                        _claim(vars(variable.thread_local))


def _claim(entries: dict[str, tuple[object, int]]) -> None:
    if "value" in entries:
        entries["value"] = entries["value"][0], os.getpid()


ADAPTER = MLflow()
