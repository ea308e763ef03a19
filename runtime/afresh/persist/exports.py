"""Objects that an import makes, but that pickle would copy: jitted functions, partials, sentinels.

A copy is not the object that its library compares with, or has registered. But a module may also
hold what a cell has put there, which no import would make again. Its code tells which it is.
"""

import contextlib
import dis
import functools
import itertools
import sys
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from afresh.plugins.api import Reduced
from afresh.util.modules import globals_of, is_users_name, name_of

_Place = tuple[str, str]  # a module, and a name in it
_PASSING = "EXTENDED_ARG", "COPY", "DUP_TOP"  # between a value and the name that it is bound to


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _assigned_calls(module: str) -> set[str]:
    """The names that its top level gives a call's result, a decorator's too. One that any of its
    functions declares global is stored by another instruction."""
    names, is_call = set(), False
    with contextlib.suppress(Exception):  # it may have no code, or no loader
        spec = globals_of(sys.modules[module])["__spec__"]
        for step in dis.get_instructions(spec.loader.get_code(spec.name)):
            if step.opname == "STORE_NAME":
                names |= {step.argval} if is_call else set()
            elif step.opname not in _PASSING:
                is_call = step.opname.startswith("CALL")
    return names


def _author(obj: Any) -> object:
    """The module that has its code."""
    if type(obj) is FunctionType:
        return name_of(obj.__globals__)
    return (obj if issubclass(type(obj), type) else type(obj)).__module__


def _is_known_by_identity(cls: type) -> bool:
    return cls.__eq__ is object.__eq__ and not hasattr(cls, "__next__")  # type: ignore[comparison-overlap]


def exported(module: ModuleType, name: str, kind: str) -> Any:
    if type(found := getattr(module, name)).__name__ != kind:
        raise LookupError(f"it needs {module.__name__}.{name} to be a {kind}, as it was")
    return found


class Exports:
    def __init__(self) -> None:
        self._assigned_calls = functools.cache(_assigned_calls)

    @functools.cached_property
    def _modules(self) -> dict[str, dict[str, Any]]:
        """Those that an import would find."""
        tables = ((name, globals_of(module)) for name, module in sys.modules.copy().items())
        return {
            name: table
            for name, table in tables
            if table.get("__spec__")
            and table.get("__name__") == name
            and _package(name) not in ("__main__", "afresh")
        }

    @functools.cached_property
    def _ids(self) -> set[int]:
        """Far quicker to make than `_places`, which most saves never need."""
        return set(map(id, itertools.chain(*map(dict.values, self._modules.values()))))

    @functools.cached_property
    def _places(self) -> dict[int, list[_Place]]:
        places: dict[int, list[_Place]] = {}
        for module, table in self._modules.items():
            for name, value in table.copy().items():
                places.setdefault(id(value), []).append((module, name))
        return places

    def places_of(self, obj: object) -> list[_Place]:
        return self._places.get(id(obj), [])

    def _is_made_at(self, obj: Any, module: str, name: str) -> bool:
        cls = type(obj)
        if is_users_name(module):  # whose other objects may have changed since its import
            is_definition = callable(obj) and getattr(obj, "__qualname__", None) == name
            return is_definition and name in self._assigned_calls(module)
        if is_users_name(_author(obj)):
            return False
        if issubclass(cls, type):
            return True
        if cls in (MethodType, BuiltinFunctionType):  # as random.shuffle is, of random's generator
            return any(home == module for home, _ in self.places_of(obj.__self__))
        is_its_kind = callable(obj) or _package(cls.__module__) == _package(module)
        return is_its_kind and name in self._assigned_calls(module)

    def reduce(self, obj: Any) -> Reduced | None:
        if not (callable(obj) or _is_known_by_identity(type(obj))) or id(obj) not in self._ids:
            return None
        places = self.places_of(obj)
        if not (origin := next((p for p in places if self._is_made_at(obj, *p)), None)):
            return None
        # A public name is the likeliest to be there in another version.
        home, name = origin
        aliases = (m for m, alias in places if alias == name and _package(m) == _package(home))
        module = min(aliases, key=lambda module: (module.count("._"), len(module)))
        return exported, (sys.modules[module], name, type(obj).__name__)
