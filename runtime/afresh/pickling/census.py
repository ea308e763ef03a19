"""Taking a census of this process: where it starts from, and where it stops."""

import asyncio
import contextvars
import weakref
from array import array
from collections.abc import Iterable
from typing import Any

from afresh import _native
from afresh.pickling.names import Names
from afresh.pickling.traits import Classifier
from afresh.plugins import adapters, waiting
from afresh.plugins.held_back import HeldBack
from afresh.process.loop import loop
from afresh.util.modules import globals_of


def pack_addresses(objects: Iterable[object]) -> bytes:
    return array("Q", map(id, objects)).tobytes()


def of_fixtures(fixtures: list[Any]) -> _native.Census:
    """One that has nothing else, so that a pickler refers to these and copies the rest."""
    census = _native.Census(Classifier(HeldBack()), False)
    census.add_roots(fixtures, _native.ROW_FIXTURE)
    return census


def _numbas_finalizers() -> list[object]:
    """They lead to all that it has compiled, which would then count as the weakref module's."""
    functions = (info.func for info in list(vars(weakref.finalize)["_registry"].values()))
    return [f for f in functions if getattr(f, "__module__", None) == "numba.core.dispatcher"]


class Heap:
    """The whole process. The user's modules and classes are `stops`, since scopes cover them."""

    def __init__(self, names: Names, *, is_receiver: bool = False) -> None:
        self.names = names
        self.held_back = HeldBack()
        self.classifier = Classifier(self.held_back)
        self.census = _native.Census(self.classifier, is_receiver)
        self._libraries: dict[int, str] = {}  # by the id of a root that is no module

    def walk(self, fixtures: list[Any], stops: Iterable[object], variables: list[Any]) -> None:
        census, modules = self.census, self.names.user_modules.values()
        census.add_roots(fixtures, _native.ROW_FIXTURE)
        census.add_roots([*modules, *map(globals_of, modules), *stops], _native.ROW_STOP)
        census.add_roots(_numbas_finalizers(), _native.ROW_STOP)
        census.add_modules(self._rules(), _native.ROW_NAMES)
        self._add_root(asyncio.__name__, type(loop))
        self._add_root("contextvars", [list(contextvars.copy_context().values())])
        census.add_roots([variables, waiting.origins()], _native.ROW_USERS | _native.ROW_NAMES)
        entrusted = [obj for adapter in adapters.active() for obj in adapter.entrusted()]
        census.add_roots(entrusted, _native.ROW_USERS | _native.ROW_NAMES)
        census.walk()

    def _rules(self) -> dict[str, int]:
        return {name: self._flags_of(name) for name in self.held_back.named()}

    def _flags_of(self, module: str) -> int:
        if module.partition(".")[0] == "afresh":  # it has the user's objects in hand just now
            return _native.ROW_STOP
        if self.held_back.is_framework(module):
            return _native.ROW_HELD_BACK | _native.ROW_FRAMEWORK
        return _native.ROW_HELD_BACK if module in self.held_back else _native.ROW_NAMES

    def _add_root(self, library: str, root: object) -> None:
        self.census.add_roots([root], 0)
        self._libraries[id(root)] = library

    def module_of(self, root: object) -> str | None:
        """The library that has this as its module, or as its globals."""
        return self.census.module_of(root) or self._libraries.get(id(root))
