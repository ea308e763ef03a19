"""Where the user's data ends, for %%cpu. What libraries learn with no GPU must stay behind."""

import contextlib
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from itertools import chain, compress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from afresh import _native
from afresh.pickling.classes import table_of
from afresh.pickling.names import Names
from afresh.util.layouts import HEAP_TYPE, python_base
from afresh.util.modules import globals_of

_DATA = {list, dict, set, tuple, bytearray, deque, OrderedDict, defaultdict, SimpleNamespace}


def _all_classes() -> list[type]:
    found, level = {id(object): object}, [object]
    while level:
        below = chain.from_iterable(map(type.__subclasses__, level))
        level = list({id(cls): cls for cls in below if id(cls) not in found}.values())
        found.update(zip(map(id, level), level, strict=True))
    return list(found.values())


def is_plain_data(obj: object, names: Names) -> bool:
    cls = type(obj)
    return cls in _DATA or hasattr(cls, "__dlpack__") or names.is_users_class(cls)


def find(names: Names, named: Iterable[object]) -> tuple[list[Any], dict[int, Any]]:
    """All modules and classes; and by id, what those of libraries hold directly.

    The user's own instances are not among those, nor plain data that the user has `named`.
    """
    modules, classes = list(sys.modules.copy().values()), _all_classes()
    users = set(map(id, names.user_modules.values()))
    tables = [globals_of(module) for module in modules if id(module) not in users]
    heap_types = (cls for cls in classes if cls.__flags__ & HEAP_TYPE)
    tables += [table_of(cls) for cls in heap_types if not names.is_users_class(cls)]
    held = list(chain.from_iterable(map(dict.values, tables)))
    libraries = dict(zip(map(id, held), held, strict=True))
    own = set(filter(names.is_users_class, set(map(type, held))))
    for value in compress(held, map(own.__contains__, map(type, held))):
        libraries.pop(id(value), None)
    for value in named:
        is_function = type(value) is FunctionType and names.is_users(value)
        if id(value) in libraries and (is_function or is_plain_data(value, names)):
            del libraries[id(value)]
    return [*modules, *map(globals_of, modules), *classes], libraries


def _is_code(obj: object) -> bool:
    """A function's cache, say, is filled by using it."""
    cls = type(obj)
    return issubclass(cls, type | ModuleType) or (callable(obj) and not python_base(cls))


class Borrowed:
    """The variables that are bound to a library's own objects, such as its settings."""

    def __init__(self, variables: dict[str, Any], libraries: dict[int, Any]) -> None:
        self._names: list[str] = []  # one for each object
        self._objects: list[Any] = []
        for name, value in variables.items():
            if id(value) in libraries and not _is_code(value):
                own = [value]
                with contextlib.suppress(AttributeError):
                    own.append(_native.instance_dict(value))
                self._names += [name] * len(own)
                self._objects += own
        self._parts: list[Any] = []
        self._ledger = _native.note_parts(self._objects, self._parts)

    def changed(self) -> list[str]:
        altered = _native.altered_since(self._objects, self._ledger)
        return list(dict.fromkeys(self._names[index] for index in altered))
