"""What has changed inside libraries: their settings, registries, caches, and patches to them.

Each entry of a library's dict, class or set crosses or stays by itself, since a setting often lies
beside a connection that is made again on demand. But the flags and numbers beside one that stays
may say that it is there, so they stay with it.
"""

import builtins
import contextlib
import contextvars
import functools
import itertools
import os
import stat
import sys
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

from afresh import _native
from afresh.pickling import instances
from afresh.pickling.census import Heap
from afresh.pickling.names import SIMPLE
from afresh.pickling.packer import Fate
from afresh.pickling.patches import Entries, Twin
from afresh.pickling.probes import Prober
from afresh.pickling.traits import WEAK
from afresh.plugins.api import Reduced
from afresh.util.modules import globals_of

LIBRARIES = "libraries"  # the scope in which each package's changes are one root

_WHOSE = _native.ROW_TWIN | _native.ROW_CHANGED | _native.ROW_USERS | _native.ROW_HELD_BACK
_CHANGED = _native.ROW_TWIN | _native.ROW_CHANGED
_BY_AN_IMPORT = _native.AGE_RECORDED, _native.AGE_IMPORT
_IMMUTABLE_TYPE = 1 << 8  # among a type's flags
_PARTS_LOOKED_AT = 5000
_TABLES = dict, OrderedDict, defaultdict, set
# IPython, if it runs, sets these around each cell.
_SHELLS_OWN = {"displayhook", "excepthook", "unraisablehook"}


class _Setting:
    """Pickles as the setting of a context variable."""

    def __init__(self, variable: contextvars.ContextVar[Any], value: object) -> None:
        self.variable, self.value = variable, value

    def __reduce__(self) -> Reduced:
        return contextvars.ContextVar.set, (self.variable, self.value)


@dataclass
class Changes:
    by_package: dict[str, list[Any]] = field(default_factory=dict)  # each pickles as its effect
    left: dict[str, str] = field(default_factory=dict)  # by package: the first that cannot cross


def _code_in(value: Any) -> Any:
    if type(value) in (staticmethod, classmethod, MethodType):
        return _code_in(value.__func__)
    if type(value) is property:
        return _code_in(value.fget)
    if type(value) in (functools.partial, functools.partialmethod):
        return _code_in(value.func)
    return value


def _is_code(value: Any) -> bool:
    cls = type(value)
    return issubclass(cls, (type, *WEAK)) or "function" in cls.__name__ or cls is MethodType


def _is_open_stream(number: int) -> bool:
    with contextlib.suppress(OSError, OverflowError):
        return number > 2 and not stat.S_ISCHR(os.fstat(number).st_mode)
    return False


def _is_child(pid: int) -> bool:
    with contextlib.suppress(OSError, OverflowError):
        return pid > 0 and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return False


def _handle_in(key: object, value: object) -> str | None:
    """Nothing but its name tells such a number from any other."""
    words = str(key).lower().split("_") if type(key) is str and type(value) is int else ()
    if "fd" in words and _is_open_stream(value):  # type: ignore[arg-type]
        return "it is a file descriptor"
    return "it is a child process" if "pid" in words and _is_child(value) else None  # type: ignore[arg-type]


class _Search:
    def __init__(self, heap: Heap, prober: Prober) -> None:
        self.heap = heap
        self.census = heap.census
        self.prober = prober
        self.terms = prober.terms
        self.changes = Changes()

    def run(self) -> None:
        tables = []
        for obj in self.census.select(_WHOSE, _CHANGED):
            if issubclass(type(obj), type) and obj.__flags__ & _IMMUTABLE_TYPE:
                continue  # native code has filled something in
            if self._has_entries(obj):
                tables.append(self._entries_of(obj))
            else:
                self._add_whole(obj, Twin(obj))
        for holder, users in self.census.borrowed():
            self._add_whole(holder, users)
        for variable, value in contextvars.copy_context().items():
            if self.census.flags(variable) & (_WHOSE & ~_native.ROW_CHANGED) == _native.ROW_TWIN:
                self._add_whole(variable, _Setting(variable, value))
        tables += self._patches_to_the_held_back()
        # Whether a weak entry is to cross is known only once all that holds its target is settled.
        weak = [self._settle_strong(entries) for entries in tables]
        for entries, listed in zip(tables, weak, strict=True):
            self._settle(entries, [e for e in listed if self.terms.crosses(_weak_part(*e))])
            if entries:
                self._add(entries.target, entries)

    def _has_entries(self, obj: Any) -> bool:
        """As opposed to being patched as a whole, with its own attributes."""
        cls = type(obj)
        if issubclass(cls, type) or cls in _TABLES:
            return True
        if not issubclass(cls, dict | set) or id(obj) in self.terms.exams:
            return False
        attributes, slots = instances.fields(obj)
        slots.pop("default_factory", None)
        return not slots and (
            not attributes or bool(self.census.flags(attributes) & _native.ROW_TWIN)
        )

    def _entries_of(self, target: Any) -> Entries:
        entries = Entries.of(target, self.census)
        entries.changed = [entry for entry in entries.changed if not self._is_imports_doing(entry)]
        if module := self.heap.module_of(target):  # its import has bound its submodules
            entries.changed = [
                (name, value)
                for name, value in entries.changed
                if sys.modules.get(f"{module}.{name}", entries) is not value
            ]
        return entries

    def _is_imports_doing(self, entry: tuple[Any, Any]) -> bool:
        """Code that an import has put here and nowhere else, as the receiver's own import has."""
        if self._is_a_frameworks(entry[0]):  # a second one would free the same things again
            return _native.age(entry[0]) in _BY_AN_IMPORT
        waiting, has_code = list(entry), False
        for part in itertools.islice(waiting, _PARTS_LOOKED_AT):
            if type(part) in SIMPLE or self.census.flags(part) & _native.ROW_TWIN:
                continue
            if type(part) in (*_TABLES, tuple, list):
                waiting += _native.parts_of(part)
            elif _native.age(part) == _native.AGE_IMPORT and _is_code(part):
                has_code = True
            else:
                return False
        return has_code and len(waiting) <= _PARTS_LOOKED_AT

    def _patches_to_the_held_back(self) -> Iterator[Entries]:
        flags = _CHANGED | _native.ROW_HELD_BACK
        kinds = [cls for cls in self.census.types(_WHOSE, flags) if issubclass(cls, type)]
        for target in self.census.select(_WHOSE, flags, [dict, *kinds]):
            if type(target) is not dict or self.heap.module_of(target):
                entries = self._entries_of(target)
                entries.changed = [
                    entry for entry in entries.changed if self._is_patch(target, *entry)
                ]
                entries.names = None
                yield entries

    def _is_patch(self, target: object, name: object, value: object) -> bool:
        """Whether it is the doing of someone other than the library, which is held back."""
        module = self.heap.module_of(target)
        if module == "sys" and name in _SHELLS_OWN:
            return not hasattr(builtins, "__IPYTHON__")
        is_last_error = module == "sys" and str(name).startswith("last_")
        if is_last_error or module in self.heap.held_back.chosen:
            return False
        if module == "sys" and type(value) in SIMPLE:  # such as tracebacklimit
            return True
        code = _code_in(value)
        if type(code) is not FunctionType and not issubclass(type(code), type):
            is_stream = module == "sys" and name in ("stdout", "stderr")
            return is_stream or self.heap.names.is_users_class(type(code))
        home = code.__globals__.get("__name__") if type(code) is FunctionType else code.__module__
        if self.heap.held_back.is_debugger(str(home)):
            return False
        is_foreign = home not in self.heap.held_back
        # A library's lazy patches to itself are often wrapped by contextlib or functools.
        is_foreign &= str(home).partition(".")[0] not in sys.stdlib_module_names
        return is_foreign or bool(self.census.flags(code) & _native.ROW_TWIN)

    def _why_not(self, value: object) -> Fate:
        return self.prober.probe(value, Fate(resident=True, is_librarys=True))

    def _is_no_loss(self, fate: Fate) -> bool:
        """What an import has made, the receiver's import has made too. Adapters carry capsules."""
        culprit = fate.loss.culprit if fate.loss else None
        if culprit is None or type(culprit) is int:
            return False
        is_imports = _native.age(culprit) in _BY_AN_IMPORT
        is_unchanged = id(culprit) not in self.terms.flaws
        return (is_imports and is_unchanged) or type(culprit).__name__ == "PyCapsule"

    def _add_whole(self, holder: Any, change: object) -> None:
        attributes = instances.fields(holder)[0] if type(change) is Twin else None
        for name, value in dict.items(attributes or {}):
            if why := _handle_in(name, value):
                return self._leave(holder, name, why)
        fate = self._why_not(change)
        if not fate.released:
            self._add(holder, change)
        elif not self._is_no_loss(fate):
            self._leave(holder, None, fate.released)

    def _settle_strong(self, entries: Entries) -> list[tuple[Any, Any]]:
        """Returns the weak entries, which it takes out."""
        listed, entries.changed = entries.changed, []
        self._settle(entries, [entry for entry in listed if _weak_part(*entry) is _STRONG])
        return [entry for entry in listed if _weak_part(*entry) is not _STRONG]

    def _settle(self, entries: Entries, listed: list[tuple[Any, Any]]) -> None:
        has_handle = any(_handle_in(*entry) for entry in listed)
        if not listed or not (has_handle or self._why_not(listed).released):
            entries.changed += listed
            return
        crossing, has_lost = [], False
        for key, value in listed:
            why = _handle_in(key, value)
            if not why and not (fate := self._why_not((key, value))).released:
                crossing.append((key, value))
            elif why or not (self._is_no_loss(fate) or self._is_a_frameworks(key)):
                self._leave(entries.target, key, why or str(fate.released))
                has_lost = True
        entries.changed += [e for e in crossing if not (has_lost and type(e[1]) in (bool, int))]

    def _is_a_frameworks(self, key: object) -> bool:
        """A finalizer that frees what has ended with the process."""
        entry = key.peek() if type(key) is weakref.finalize else None
        return bool(entry and getattr(entry[1], "__module__", None) in self.heap.held_back)

    def _package_of(self, obj: object) -> str:
        root = (self.census.path(obj) or [None])[-1]
        return (self.heap.module_of(root) or type(obj).__module__).partition(".")[0]

    def _add(self, holder: object, change: object) -> None:
        self.changes.by_package.setdefault(self._package_of(holder), []).append(change)

    def _leave(self, holder: object, key: object, why: str) -> None:
        path = self.census.path(holder)
        module = (path and self.heap.module_of(path[-1])) or "__main__"
        if len(path) > 1:
            names = (
                n for n, value in globals_of(sys.modules.get(module)).items() if value is path[-2]
            )
            key = next(names, None)
        place = f"{module}.{key}" if type(key) is str else module
        self.changes.left.setdefault(module.partition(".")[0], f"{place}: {why}")


_STRONG = object()


def _weak_part(key: object, value: object) -> object:
    """What an entry is about without holding it. None if that has died."""
    if type(key) is weakref.finalize:
        return (key.peek() or [None])[0]
    found = (_native.weak_target(part) for part in (key, value) if issubclass(type(part), WEAK))
    return next(found, _STRONG)


def find_changes(heap: Heap, prober: Prober) -> Changes:
    """Call once the fates of the user's variables are known."""
    search = _Search(heap, prober)
    search.run()
    return search.changes
