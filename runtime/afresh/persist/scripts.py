"""The globals that %run keeps for each script. Its functions use them, and so will its next run."""

import builtins
from types import ModuleType
from typing import Any

from afresh.persist.code import running_shell

_MACHINERY = {"__builtins__", "__nonzero__", "__spec__", "__loader__", "__warningregistry__"}
_without_a_shell: dict[str, ModuleType] = {}


def by_file() -> dict[str, ModuleType]:
    shell = running_shell()
    return shell._main_mod_cache if shell else _without_a_shell


def variables_of(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).copy().items() if name not in _MACHINERY}


def script(file: str) -> ModuleType:
    """Its variables are roots of their own."""
    blank = ModuleType("__main__")
    vars(blank).clear()
    vars(blank).update(__builtins__=vars(builtins), __file__=file)
    return by_file().setdefault(file, blank)
