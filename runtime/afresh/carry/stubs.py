"""The entries in sys.modules that no import would bring back: stubs, mocks, aliases and None."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from afresh import _native
from afresh.plugins.state import Loss, LossReport, Objects, StateProvider
from afresh.util.modules import ModuleNames, globals_of, unusual_modules

_made: set[str] = set()  # the modules that this carry has made, and is to fill


def is_import(name: str, module: object) -> bool:
    """Whether an import statement could bring it back."""
    spec = globals_of(module).get("__spec__")
    return getattr(spec, "name", None) == name and not name.endswith("__main__")


class Survey:
    """Of sys.modules. It writes to few of them, since each write would copy a page."""

    def __init__(self) -> None:
        doubtful = unusual_modules().items()
        self.by_hand = {name: module for name, module in doubtful if not is_import(name, module)}

    def is_imported(self, name: object) -> bool:
        return name in sys.modules and name not in self.by_hand

    def own_name(self, module: object) -> str | None:
        name = getattr(globals_of(module).get("__spec__"), "name", None)
        is_there = type(name) is str and self.is_imported(name) and sys.modules[name] is module
        return name if is_there else None


def _by_hand(survey: Survey) -> tuple[dict[str, str | None], dict[str, Any]]:
    """The aliases, each with its module's own name or None if it is blocked, and the stubs."""
    aliases, stubs = {}, {}
    for name, module in survey.by_hand.items():
        has_package = survey.is_imported(name.partition(".")[0])
        entries, age = globals_of(module), _native.age(module)
        # Libraries make such modules too, for their parts, but they do so on being imported.
        is_apart = age > _native.AGE_IMPORT or (age == _native.AGE_HOST and not has_package)
        is_apart &= not name.startswith("_cython_")  # where extensions keep the types they share
        if (own_name := survey.own_name(module)) or module is None:
            aliases[name] = own_name
        elif is_apart and "__file__" not in entries and "__builtins__" not in entries:
            stubs[name] = module
    return aliases, stubs


def _is_plain_module(name: str, stub: object) -> bool:
    return type(stub) is ModuleType and globals_of(stub).get("__name__") == name


@dataclass
class Stubs:
    """What can be put in place ahead of the libraries that may import it."""

    aliases: dict[str, str | None]
    modules: set[str]  # they are empty until the objects arrive
    names: ModuleNames  # all that sys.modules has

    @classmethod
    def capture(cls, survey: Survey, names: ModuleNames) -> "Stubs":
        aliases, stubs = _by_hand(survey)
        plain = {name for name, stub in stubs.items() if _is_plain_module(name, stub)}
        return cls(aliases, plain, names)

    def prepare(self, is_an_import: Callable[[str], bool]) -> None:
        aliases, stubs = _by_hand(Survey())
        for name in (*aliases, *stubs):
            if (name not in self.aliases and name not in self.names) or is_an_import(name):
                del sys.modules[name]
        # In a fork of a standby, they have been made already.
        _made.intersection_update(n for n in stubs if _native.age(stubs[n]) != _native.AGE_HOST)
        for name in self.modules:
            if name not in stubs and (
                name not in sys.modules or is_import(name, sys.modules[name])
            ):
                sys.modules[name] = ModuleType(name)
                _made.add(name)
        self.bind_aliases()

    def _is_yet_to_come(self, package: str) -> bool:
        return bool(package) and package not in sys.modules and package in self.names

    def bind_aliases(self) -> None:
        """Those whose modules have been imported by now. A package's own must not precede it."""
        for alias, name in self.aliases.items():
            package = alias.rpartition(".")[0]
            if name is None:
                sys.modules[alias] = None  # type: ignore[assignment]
            elif name in sys.modules and not self._is_yet_to_come(package):
                sys.modules[alias] = sys.modules[name]


class StubState(StateProvider):
    """Each object is under its name in sys.modules, and its name in that module or else None."""

    name = "stubs"
    is_compared = True

    def objects(self) -> Objects:
        found: Objects = {}
        for name, stub in _by_hand(Survey())[1].items():
            if _is_plain_module(name, stub):
                found |= {(name, key): value for key, value in globals_of(stub).items()}
            else:
                found[name, None] = stub
        return found

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        entries: dict[Any, Any] = objects
        for (name, key), value in entries.items():
            if key is None:
                sys.modules[name] = value
            elif name in _made:  # otherwise it is the host's, and has been patched in place
                globals_of(sys.modules[name])[key] = value
        objects.clear()
        return []

    def describe(self, losses: list[Loss]) -> LossReport:
        keys: list[Any] = [loss.key for loss in losses]
        places = (f"sys.modules[{name!r}]" + (f".{key}" if key else "") for name, key in keys)
        return LossReport([f"{p} was lost: {s.why}." for p, s in zip(places, losses, strict=True)])
