"""Bringing the receiver's own object up to date in place, so that all that holds it still does."""

import abc
import contextlib
import struct
from collections import OrderedDict
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from afresh import _native
from afresh.pickling import at_hand, classes, code, instances
from afresh.pickling.traits import ABC_DATA
from afresh.plugins.api import Reduced
from afresh.plugins.transfer import Droppable
from afresh.util.layouts import base_of

Patch = tuple[Any, Callable[[Any, Any], None]]  # a state, and what gives it to the twin


class Twin:
    """Pickles as the receiver's copy of an object, with the changes in it and under it."""

    __slots__ = ("obj",)

    def __init__(self, obj: Any) -> None:
        self.obj = obj


def ignore(*_: object) -> None:
    """For a state that is there only for the patches that pickling it brings."""


def _refill(obj: Any, state: tuple[type, tuple[Any, ...]]) -> None:
    cls, contents = state
    at_hand.bury_contents(obj)
    if type(obj) is not cls:
        object.__setattr__(obj, "__class__", cls)
    instances.refill(obj, contents)


def _set_cell(cell: CellType, contents: list[Any]) -> None:
    at_hand.bury_contents(cell)
    cell.cell_contents = contents[0] if contents else None
    if not contents:
        del cell.cell_contents


def _set_function(function: FunctionType, state: tuple[dict[str, Any], object]) -> None:
    at_hand.bury_contents(function)
    code.fill_function(function, state[0])


def _set_class(module: ModuleType, cls: list[type]) -> None:
    object.__setattr__(module, "__class__", *cls)


def _register(_data: object, state: tuple[Any, list[type]]) -> None:
    for subclass in state[1]:
        abc.ABCMeta.register(state[0], subclass)


def of(obj: Any, census: _native.Census, guide: _native.Guide, contents: Any = None) -> Patch:
    """For a twin that has changed. `contents` stand for those of a list or a dict."""
    cls = type(obj)
    if cls is CellType:
        with contextlib.suppress(ValueError):
            return [obj.cell_contents], _set_cell
        return [], _set_cell
    if cls is FunctionType:
        return (code.fields_of(obj) | {"__code__": obj.__code__}, guide.below(obj)), _set_function
    if cls is ABC_DATA:
        registered = classes.virtual_subclasses(SimpleNamespace(_abc_impl=obj))
        return (census.path(obj)[1], Droppable(registered)), _register
    if issubclass(cls, type):
        return (Entries.of(obj, census), guide.below(obj)), ignore
    if issubclass(cls, ModuleType):
        return [cls], _set_class
    base = base_of(cls)
    return (cls, instances.contents(obj if contents is None else contents, base)), _refill


class Entries:
    """The changes to a dict, class or set of a library's, which leave its other entries be.

    The receiver's own may rightly differ in those, if they were made by an import.
    """

    __slots__ = "changed", "is_late", "names", "removed", "target"

    def __init__(self, target: Any, changed: list[tuple[Any, Any]], *, is_late: bool) -> None:
        self.target = target
        self.changed = changed
        self.is_late = is_late
        self.names: list[str] | None = None  # all its keys that are strings, if any may have gone
        self.removed: list[int] = []

    @classmethod
    def of(cls, target: Any, census: _native.Census) -> "Entries":
        keys, removed = census.entries(target)
        ids = (key for key in keys if type(key) is int and census.at(key) is not None)
        removed += map(census.token, ids)  # each is filed anew, where its object now is
        table = _table(target)
        is_set = isinstance(table, set)
        changed = [(key, None if is_set else dict.get(table, key, _GONE)) for key in keys]
        changed = [entry for entry in changed if entry[1] is not _GONE]
        if table is not target and not census.flags(target.__bases__) & _native.ROW_TWIN:
            changed.append(("__bases__", target.__bases__))  # they may have been assigned
        entries = cls(target, changed, is_late=bool(census.flags(target) & _native.ROW_LATE))
        if removed or isinstance(table, OrderedDict) or not (changed or table is not target):
            entries.names = [key for key in _keys(table) if type(key) is str]
            entries.removed = removed
        return entries

    def __bool__(self) -> bool:
        return bool(self.changed) or self.names is not None

    def __reduce__(self) -> Reduced:
        removed = struct.pack(f"{len(self.removed)}Q", *self.removed)
        return _update, (self.target, self.changed, self.names, removed, self.is_late)


_GONE = object()


def _table(target: Any) -> Any:
    return classes.table_of(target) if isinstance(target, type) else target


def _base(table: Any) -> Any:
    return next(base for base in (OrderedDict, dict, set) if issubclass(type(table), base))


def _keys(table: Any) -> list[Any]:
    return list(_base(table).__iter__(table))


def _has_gone(key: Any, names: set[str], removed: set[int], is_late: bool) -> bool:
    if type(key) is str:
        return key not in names
    # Any other key that this process has made itself is one that its own imports have added.
    may_be_shared = is_late or type(key) in (int, float) or _native.age(key) == _native.AGE_HOST
    return may_be_shared and at_hand.current().token(key) in removed


def _remove(target: Any, key: Any) -> None:
    table = _table(target)
    if isinstance(table, set):
        set.discard(table, key)
    elif table is not target:
        classes.delete_attribute(target, key)
    elif not issubclass(type(dict.get(table, key)), ModuleType):  # which an import has bound
        with contextlib.suppress(KeyError):
            _base(table).__delitem__(table, key)


def _put_in_order(table: Any, names: list[str]) -> None:
    base, present = _base(table), _keys(table)
    if present != names and len(present) == len(names) and "__builtins__" not in present:
        for name in filter(set(present).__contains__, names):
            value = dict.__getitem__(table, name)
            base.__delitem__(table, name)
            base.__setitem__(table, name, value)


def _update(
    target: Any, changed: list[tuple[Any, Any]], names: list[str] | None, gone: bytes, is_late: bool
) -> None:
    table = _table(target)
    at_hand.bury_contents(table)
    if names is not None:
        kept, removed = set(names), {token for (token,) in struct.iter_unpack("Q", gone)}
        for key in [key for key in _keys(table) if _has_gone(key, kept, removed, is_late)]:
            _remove(target, key)
    for key, value in changed:
        if isinstance(table, set):
            set.add(table, key)
        elif table is not target:
            if key != "__bases__" or target.__bases__ != value:
                classes.set_attribute(target, key, value)
        else:
            _base(table).__setitem__(table, key, value)
    if names and table is target and not isinstance(table, set):
        _put_in_order(table, names)
