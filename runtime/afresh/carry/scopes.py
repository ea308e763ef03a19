"""The scopes that every program has, its modules and classes, and the roots in all scopes."""

import abc
from dataclasses import dataclass, field
from enum import Enum
from types import ModuleType
from typing import Any

from afresh.carry.namespace import NOTEBOOK, Key, Namespace, Scope
from afresh.pickling.classes import (
    is_enum_machinery,
    is_made_with,
    set_attribute,
    table_of,
    virtual_subclasses,
)
from afresh.pickling.names import Names
from afresh.util.modules import globals_of

EXTRAS = "extras"  # the scope of Orders.extras

_CLASS_MACHINERY = {"_abc_impl", "__slotnames__"}
_CLASS_FIELDS = "__name__", "__qualname__", "__bases__"
_MEMBERS = "__members__"  # an enum's, which are listed for the changes in them
_REGISTERED = "register()"  # stands for an abstract class's virtual subclasses


class ModuleGlobals(Scope):
    """With the module's class, if it has been given one, as lazy modules are."""

    is_resident = is_ordered = True

    def __init__(self, name: str, module: object) -> None:
        super().__init__(globals_of(module), f"{name}.")
        self.name = name
        self.holder = module

    def read(self) -> dict[Any, Any]:
        cls = type(self.holder)
        return super().read() | ({} if cls is ModuleType else {"__class__": cls})

    def bind(self, name: Any, value: Any) -> None:
        if name == "__class__":
            object.__setattr__(self.holder, name, value)
        else:
            super().bind(name, value)


class ClassAttributes(Scope):
    is_ordered = True

    def __init__(self, cls: type) -> None:
        entries: Any = vars(cls)
        super().__init__(entries, f"{cls.__qualname__}.")
        self.holder = self.cls = cls

    def read(self) -> dict[Any, Any]:
        entries = super().read()
        if "_abc_impl" in self.entries and (registered := virtual_subclasses(self.cls)):
            entries[_REGISTERED] = registered
        if issubclass(self.cls, Enum):
            entries[_MEMBERS] = self.cls._member_map_
        return entries | {name: getattr(self.cls, name) for name in _CLASS_FIELDS}

    def table(self) -> dict[Any, Any]:
        return table_of(self.cls)

    def label(self, name: Any) -> str | None:
        return None if name in _CLASS_FIELDS else super().label(name)

    def covers(self, name: Any, value: Any) -> bool:
        if issubclass(self.cls, Enum) and is_enum_machinery(self.cls, name):
            return False  # its members cannot be set
        return not is_made_with(self.cls, value) and name not in _CLASS_MACHINERY

    def bind(self, name: Any, value: Any) -> None:
        if name == _REGISTERED:
            for subclass in value:
                abc.ABCMeta.register(self.cls, subclass)  # type: ignore[arg-type]
        elif name in _CLASS_FIELDS:
            if getattr(self.cls, name) != value:
                set_attribute(self.cls, name, value)
        elif name != _MEMBERS and vars(self.cls).get(name, self) is not value:
            set_attribute(self.cls, name, value)

    def unbind(self, name: Any) -> None:
        if name in vars(self.cls):
            type.__delattr__(self.cls, name)


def find_scopes(namespace: Namespace, names: Names, classes: list[type]) -> dict[str, Scope]:
    """In the order of loading: what unpickling is likely to call comes first."""
    scopes: dict[str, Scope] = {
        f"module {name}": ModuleGlobals(name, module)
        for name, module in names.user_modules.items()
        if name != "__main__"
    }
    scopes |= {f"class {id(cls)}": ClassAttributes(cls) for cls in classes}
    return scopes | {NOTEBOOK: namespace.notebook()} | namespace.other_scopes(names)


@dataclass
class Root:
    """One object, and the names that are bound to it."""

    value: Any
    keys: list[Key] = field(default_factory=list)

    def label(self, scopes: dict[str, Scope]) -> str | None:
        """What reports call it. None if it is not for the user to know of."""
        labels = (scopes[scope].label(name) for scope, name in self.keys)
        return next(filter(None, labels), None)


def find_roots(scopes: dict[str, Scope]) -> list[Root]:
    roots: dict[int, Root] = {}
    for scope_name, scope in scopes.items():
        for name, value in scope.read().items():
            roots.setdefault(id(value), Root(value)).keys.append((scope_name, name))
    return list(roots.values())
