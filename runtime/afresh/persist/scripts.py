"""The globals that %run keeps for each script. Its functions use them, and so will its next run."""

import builtins
import dis
from types import CodeType, FunctionType, ModuleType
from typing import Any

from afresh import _native
from afresh.persist.code import running_shell

_MACHINERY = {"__builtins__", "__nonzero__", "__spec__", "__loader__", "__warningregistry__"}
_REACHING_ANY = {"globals", "vars", "eval", "exec"}
_without_a_shell: dict[str, ModuleType] = {}


def by_file() -> dict[str, ModuleType]:
    shell = running_shell()
    return shell._main_mod_cache if shell else _without_a_shell


def _globals_read_by(code: CodeType) -> set[str]:
    """Without attributes, or `model.eval()` would seem to reach them all."""
    steps = (step for step in dis.get_instructions(code) if step.opcode in dis.hasname)
    own = {step.argval for step in steps if "GLOBAL" in step.opname or step.opname == "LOAD_NAME"}
    return own.union(*(_globals_read_by(c) for c in code.co_consts if type(c) is CodeType))


def variables_of(module: ModuleType, entries: dict[str, Any]) -> dict[str, Any]:
    """One that the notebook has deleted may be a secret, so it needs a function that may use it."""
    own = vars(module)
    functions = (each for each in _native.tracked((FunctionType,)) if each.__globals__ is own)
    named = set().union(*(_globals_read_by(function.__code__) for function in functions))
    may_use_any = not named.isdisjoint(_REACHING_ANY)
    return {
        name: value
        for name, value in own.copy().items()
        if name not in _MACHINERY
        and (may_use_any or name in named or name in entries or str(name).startswith("__"))
    }


def script(file: str) -> ModuleType:
    """Its variables are roots of their own."""
    blank = ModuleType("__main__")
    vars(blank).clear()
    vars(blank).update(__builtins__=vars(builtins), __file__=file)
    return by_file().setdefault(file, blank)
