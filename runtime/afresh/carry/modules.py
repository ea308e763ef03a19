"""Giving the receiver the modules that it lacks.

Libraries are imported. The user's own start empty and are filled by the carry, since their top
level must not run twice.
"""

import builtins
import contextlib
import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from afresh import _native
from afresh.carry.stubs import Stubs, Survey, is_import
from afresh.pickling import first_values, import_record
from afresh.pickling.file_guard import FileGuard, Work
from afresh.plugins.state import Objects, StateProvider
from afresh.process import muting
from afresh.util.modules import ModuleNames, globals_of, unusual_modules, user_file

late_packages: set[str] = set()  # importing these makes a process unclean, so they come last


def _is_new(module: object) -> bool:
    return _native.age(module) != _native.AGE_HOST


def _users() -> dict[str, str]:
    """The user's own modules, each with its file."""
    candidates = unusual_modules().items()
    files = ((name, user_file(module)) for name, module in candidates if is_import(name, module))
    return {name: file for name, file in files if file}


@dataclass
class Imports:
    names: ModuleNames
    not_libraries: set[str]  # of those
    asked_for: list[str]  # importing these first leaves what each import left in the sender
    users: dict[str, str]  # each with its file
    stubs: Stubs
    late_packages: set[str]
    renewed: set[str]  # the user's modules and stubs that are not the host's, which may have others

    @classmethod
    def capture(cls) -> "Imports":
        survey, users, names = Survey(), _users(), ModuleNames()
        asked_for = [name for name in import_record.outermost if name in sys.modules]
        stubs = Stubs.capture(survey, names)
        own = (*users, *stubs.modules) if _native.is_noting_births() else ()
        renewed = {name for name in own if _is_new(sys.modules.get(name))}
        not_libraries = {*survey.by_hand, *users}
        return cls(names, not_libraries, asked_for, users, stubs, late_packages, renewed)

    def missing(self) -> list[str]:
        """The libraries that this process lacks, in the order to import them in."""
        asked_for = (name for name in self.asked_for if name not in sys.modules)
        lacking = dict.fromkeys((*asked_for, *(self.names - ModuleNames())))
        return [name for name in lacking if name not in self.not_libraries]

    def has_libraries_of(self, earlier: "Imports") -> bool:
        lost = {*(earlier.names - self.names), *self.not_libraries} - earlier.not_libraries
        return not any(name in earlier.names for name in lost)

    def is_within_users(self, name: str) -> bool:
        """As a compiled extension in the user's package is."""
        parents = (name.rsplit(".", cuts)[0] for cuts in range(1, name.count(".") + 1))
        return any(parent in self.users for parent in parents)

    def forget_removed(self) -> None:
        """As the user did, to import a file afresh or to put a stub in a module's place."""
        for name in _users().keys() - self.users.keys():
            del sys.modules[name]
        for name in self.renewed & sys.modules.keys():
            if not _is_new(sys.modules[name]):
                del sys.modules[name]
        self.stubs.prepare(lambda name: name in self.users or name not in self.not_libraries)

    def make_users(self) -> None:
        for name, file in self.users.items():
            if name not in sys.modules:
                spec = importlib.util.spec_from_file_location(name, file)
                assert spec is not None
                sys.modules[name] = importlib.util.module_from_spec(spec)
                vars(sys.modules[name])["__builtins__"] = vars(builtins)
        self.stubs.bind_aliases()

    def attach_users(self) -> None:
        """To their packages. One without an __init__.py has no globals that the carry brings."""
        self.stubs.bind_aliases()
        for name in self.users:
            package, _, child = name.rpartition(".")
            if package in sys.modules and package not in self.users:
                entries = globals_of(sys.modules[package])
                is_its_former_self = globals_of(entries.get(child)).get("__name__") == name
                if child not in entries or (is_its_former_self and name in self.renewed):
                    entries[child] = sys.modules[name]

    @contextlib.contextmanager
    def users_withheld(self, on_demand: Callable[[], object]) -> Iterator[None]:
        """A library may import one of the user's modules, such as its settings."""
        finder = _Withholder(self.users, on_demand)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)


@dataclass
class _Withholder:
    files: dict[str, str]
    on_demand: Callable[[], object]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name in self.files:
            # A library that generates a module gives it a new file each time, and may run it.
            found = importlib.machinery.PathFinder.find_spec(name, path)
            if found is None or found.origin == self.files[name]:
                self.on_demand()


def logs_spared(names: list[str]) -> contextlib.AbstractContextManager[None]:
    """Around importing these again. Finding the logs takes a look at every object."""
    return muting.files_muted() if names else contextlib.nullcontext()


def import_library(name: str) -> bool:
    """False if it failed."""
    try:
        with FileGuard(Work.IMPORTING):
            importlib.import_module(name)
    except MemoryError:
        raise
    except (Exception, SystemExit):
        return False
    return True


class ModuleState(StateProvider):
    """Its objects are those that the user's modules have put in their own places in sys.modules."""

    name = "modules"
    is_compared = True

    def save(self) -> Any:
        return late_packages, first_values.shapes

    def restore(self, saved: Any) -> None:
        late, first_values.shapes = saved
        late_packages.update(late)

    def objects(self) -> Objects:
        found = {name: sys.modules.get(name) for name in first_values.shapes}
        return {name: obj for name, obj in found.items() if obj is not None and not globals_of(obj)}

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        while objects:
            name, stand_in = objects.popitem()
            sys.modules[str(name)] = stand_in
        return []


def adopt(imported: dict[str, Any], shapes: dict[str, first_values.Shape]) -> None:
    """Makes modules that have come from a trial count as imported here."""
    sys.modules.update(imported)
    first_values.shapes.update(shapes)
    for name, module in imported.items():
        package, _, child = name.rpartition(".")
        if package:
            globals_of(importlib.import_module(package)).setdefault(child, module)
