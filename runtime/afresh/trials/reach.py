"""The caller's data that a function can reach, with a name for each piece.

It follows the names in the user's code and the collector's references, and asks the adapters about
libraries' objects. It pickles nothing, so it runs none of the user's code.

Libraries fill caches and set flags when they are merely read, and by convention so does code that
keeps them under a private name. So a change is *certain* to be a write to the user's data only
under public names, in the user's own objects or in what an adapter vouches for.
"""

import array
import contextlib
import functools
import gc
import random
import sys
import zlib
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from afresh import _native
from afresh.pickling.names import names_in
from afresh.plugins import adapters
from afresh.plugins.api import Adapter, Contents
from afresh.util.modules import globals_of, name_of

_CONTAINERS = list, dict, set, deque, CellType
_WRAPPERS = (
    *(tuple, frozenset, MethodType, BuiltinMethodType, functools.partial),
    *(property, classmethod, staticmethod, functools.cached_property),
)
_PLAIN_MODULES = {
    "builtins",
    "abc",
    "argparse",
    "collections",
    "collections.abc",
    "types",
    "typing",
}
_ANY_NAME = {"globals", "vars", "eval", "exec", "get_ipython"}


class Place(NamedTuple):
    label: str
    root: object  # what the label stands for
    is_certain: bool = True

    def doubted(self) -> "Place":
        return Place(self.label, self.root, False)


@dataclass(frozen=True)
class Namespace:
    """Each entry is data in its own right, as in a module or a class."""

    prefix: str

    def place_of(self, name: str, value: object, _: Place) -> Place | None:
        is_machinery = name[:1] == name[-1:] == "_" or name == "_exit_code"
        return None if is_machinery else Place(self.prefix + name, value, name[:1] != "_")


@dataclass(frozen=True)
class Kind:
    """How the instances of one class are looked into."""

    adapter: Adapter | None
    is_users: bool
    is_plain: bool  # no library keeps anything of its own in them
    slots: list[str]
    cached: set[str]

    def place_of(self, name: str, _: object, instance: Place) -> Place | None:
        if name in self.cached or name[:2] == "__":
            return None
        if name[:1] == "_":
            return instance.doubted() if self.is_plain else None
        return instance if self.is_plain else instance.doubted()


class _Builtins(Adapter):
    def contents(self, obj: Any) -> Contents | None:
        if issubclass(type(obj), bytearray | array.array):
            return Contents(state=[len(obj), zlib.crc32(obj)])
        return Contents() if issubclass(type(obj), random.Random) else None


def contents_of(obj: object, adapter: Adapter) -> Contents | None:
    try:
        return adapter.contents(obj)
    except Exception:  # a half-made or exotic object, which must not fail the trial
        return None


def _attributes_of(obj: object) -> dict[Any, Any] | None:
    with contextlib.suppress(Exception):
        if isinstance(found := object.__getattribute__(obj, "__dict__"), dict):
            return found
    return None


class Reach:
    def __init__(
        self, user_modules: Collection[str], variables: dict[str, Any], outside: Iterable[object]
    ) -> None:
        """What is one of the `variables` goes by that name. Objects in `outside` are left alone."""
        self.containers: list[Any] = []
        self.places: list[Place] = []  # one for each container
        self.owners: dict[int, Namespace | Kind] = {}  # by id, for dicts that hold attributes
        self.adapted: list[tuple[object, Adapter, Contents, Place]] = []
        self._user_modules = user_modules
        self._variables = {
            id(value): Place(name, value)
            for name, value in variables.items()
            if str(name)[:1] != "_"
        }
        self._seen = {id(obj): obj for obj in outside}
        self._kinds: dict[type, Kind] = {}
        self._adapters = [*adapters.active(), _Builtins()]
        self._certain: deque[tuple[object, Place]] = deque()
        self._doubtful: deque[tuple[object, Place]] = deque()

    def add(self, label: str, value: object) -> None:
        self._follow([value], Place(label, value))
        while waiting := self._certain or self._doubtful:
            obj, place = waiting.popleft()
            if id(obj) not in self._seen:
                self._seen[id(obj)] = obj
                self._visit(obj, self._variables.get(id(obj), place))

    def _follow(self, objects: Iterable[object], place: Place) -> None:
        waiting = self._certain if place.is_certain else self._doubtful
        for obj in objects:
            waiting.append((obj, place))

    def _follow_parts(self, obj: object, place: Place) -> None:
        containers, others = _native.walk_containers(obj, self._seen, self._variables)
        self.containers += containers
        self.places += [place] * len(containers)
        self._follow(others, place)

    def _list(self, container: object, place: Place) -> None:
        self.containers.append(container)
        self.places.append(place)

    def _visit(self, obj: Any, place: Place) -> None:
        cls = type(obj)
        if cls in _CONTAINERS:
            self._list(obj, place)
            self._follow_parts(obj, place)
        elif cls is FunctionType:
            self._visit_function(obj, place)
        elif issubclass(cls, type):
            self._visit_class(obj, place)
        elif issubclass(cls, ModuleType):
            if (entries := globals_of(obj)).get("__name__") in self._user_modules:
                self._visit_globals(entries, list(entries), place)
        elif issubclass(cls, _WRAPPERS):
            self._follow_parts(obj, place)
        else:
            self._visit_instance(obj, place)

    def _visit_entries(
        self, entries: dict[Any, Any], owner: Namespace | Kind, names: Iterable[Any], place: Place
    ) -> None:
        if id(entries) not in self.owners:
            self.owners[id(entries)] = owner
            self._seen[id(entries)] = entries
            self._list(entries, place)
        for name in names:
            value = dict.get(entries, name)  # it may be an object that is its own __dict__
            if type(name) is str and (inner := owner.place_of(name, value, place)):
                self._follow([value], inner)
            elif type(value) is FunctionType:  # as __call__ or __wrapped__ is
                self._follow([value], place)

    def _visit_globals(self, entries: dict[str, Any], names: Iterable[str], place: Place) -> None:
        module = name_of(entries)
        prefix = "" if module == "__main__" else f"{module}."
        self._visit_entries(entries, Namespace(prefix), names, place)

    def _visit_function(self, function: FunctionType, place: Place) -> None:
        entries, code = function.__globals__, function.__code__
        if name_of(entries) not in self._user_modules:
            self._follow([vars(function).get("__wrapped__")], place)
            return
        names = names_in(code)
        self._visit_globals(
            entries, sorted(names) if names.isdisjoint(_ANY_NAME) else [*entries], place
        )
        for module in self._user_modules:  # which it may import
            if module in names or module.rpartition(".")[2] in names:
                self._follow([sys.modules.get(module)], place)
        own = vars(function)
        self._visit_entries(own, Namespace(f"{function.__qualname__}."), list(own), place)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._follow([cell], Place(name, cell, name[:1] != "_"))
        defaults = function.__defaults__, function.__kwdefaults__
        self._follow(defaults, Place(f"a default argument of {function.__qualname__}", defaults))

    def _visit_class(self, cls: type, place: Place) -> None:
        if self._is_users(cls):
            (entries,) = gc.get_referents(vars(cls))  # the dict behind the read-only view
            self._visit_entries(entries, Namespace(f"{cls.__qualname__}."), list(entries), place)
            self._follow(cls.__bases__, place)

    def _is_users(self, cls: type) -> bool:
        module = vars(cls).get("__module__")
        return type(module) is str and module in self._user_modules

    def _classify(self, obj: object) -> Kind:
        lineage = type(obj).__mro__
        members = [item for base in lineage for item in vars(base).items()]
        return Kind(
            adapter=next((a for a in self._adapters if contents_of(obj, a) is not None), None),
            is_users=self._is_users(type(obj)),
            is_plain=all(self._is_users(c) or str(c.__module__) in _PLAIN_MODULES for c in lineage),
            slots=[name for name, member in members if type(member) is MemberDescriptorType],
            cached={name for name, member in members if type(member) is functools.cached_property},
        )

    def _visit_instance(self, obj: object, place: Place) -> None:
        cls = type(obj)
        if cls not in self._kinds:
            self._kinds[cls] = self._classify(obj)
            self._follow([cls], place)
        kind = self._kinds[cls]
        if kind.adapter:
            if contents := contents_of(obj, kind.adapter):
                self.adapted.append((obj, kind.adapter, contents, place))
                self._follow(contents.parts, place)
            return
        if not (kind.is_plain or kind.is_users or place.is_certain):
            return  # one library object leads to the next, as a logger does to all the others
        if (attributes := _attributes_of(obj)) is not None:
            self._visit_entries(attributes, kind, list(dict.keys(attributes)), place)
        if issubclass(cls, _CONTAINERS) or (kind.is_users and kind.slots):
            is_public = kind.is_plain and not any(name[:1] == "_" for name in kind.slots)
            inner = place if is_public else place.doubted()
            self._list(obj, inner)
            self._follow_parts(obj, inner)
