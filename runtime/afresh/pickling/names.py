"""Telling the user's code from libraries, and finding a library's objects by name."""

import pickle
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from afresh import _native
from afresh.util.modules import globals_of, unusual_modules, user_file

SIMPLE = (bool, int, float, str, type(None))
_class_attributes = vars(type)["__dict__"].__get__  # vars(), past any metaclass


def is_namespace(obj: object) -> bool:
    """A module, its globals or a class: a walk that entered one would reach everything."""
    if type(obj) is dict:
        return "__builtins__" in obj
    return issubclass(type(obj), type | ModuleType)


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that it names, in its inner functions too."""
    inner = (names_in(constant) for constant in code.co_consts if type(constant) is CodeType)
    return set(code.co_names).union(*inner)


def _was_filled_by_exec(module: object) -> bool:
    entries = globals_of(module)
    if entries.get("__spec__") or "__file__" in entries:
        return False
    return "__builtins__" in entries and "." not in str(entries.get("__name__"))


def look_up(module: object, qualname: str) -> object:
    found = sys.modules.get(module) if isinstance(module, str) else None
    for part in qualname.split("."):
        found = getattr(found, part, None)
    return found


def is_importable(obj: Any) -> bool:
    return look_up(getattr(obj, "__module__", None), getattr(obj, "__qualname__", "")) is obj


class Names:
    def __init__(self) -> None:
        self.user_modules = {
            name: module
            for name, module in unusual_modules().items()
            if (user_file(module) or _was_filled_by_exec(module))
            and globals_of(module).get("__name__") == name
        }
        self.user_modules["__main__"] = sys.modules["__main__"]
        self._globals_by_class: dict[type, dict[int, tuple[str, str]]] = {}

    def is_users(self, obj: object) -> bool:
        module = getattr(obj, "__module__", None)
        if type(obj) is FunctionType and obj.__globals__.get("__name__") in self.user_modules:
            return True  # functools.wraps may have given it a library's name
        return isinstance(module, str) and module in self.user_modules

    def is_users_global(self, obj: object, name: str) -> bool:
        """For what pickles as a bare name. A ufunc, for one, does not say where it was made."""
        return self.is_users(obj) or pickle.whichmodule(obj, name) in self.user_modules  # type: ignore[attr-defined]

    def list_user_classes(self) -> list[type]:
        return _native.classes_of(self.user_modules)

    def is_users_class(self, cls: type) -> bool:
        module = _class_attributes(cls).get("__module__")
        return type(module) is str and module in self.user_modules

    def library_global(self, obj: object) -> tuple[str, str] | None:
        """Where a library keeps this very object, as it does os.environ or a sentinel."""
        cls = type(obj)
        if cls not in self._globals_by_class:
            home = cls.__module__ if isinstance(cls.__module__, str) else "builtins"
            parts = home.split(".")
            modules = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
            if cls is object:
                modules = list(sys.modules)
            elif home == "builtins" or home in self.user_modules or hasattr(cls, "__next__"):
                modules = []
            self._globals_by_class[cls] = {
                id(value): (module, name)
                for module in modules
                if globals_of(sys.modules.get(module)).get("__name__") not in self.user_modules
                for name, value in globals_of(sys.modules.get(module)).copy().items()
                if type(value) is cls
            }
        return self._globals_by_class[cls].get(id(obj))
