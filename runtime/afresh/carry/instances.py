"""Instances of the user's classes, rebuilt without calling the user's code.

Pickle calls __new__, __getattr__, __setitem__ and append on the half-made object. Such methods
count instances, convert values or expect attributes that are not there yet.
"""

import contextlib
import copyreg
from collections import Counter, OrderedDict, defaultdict
from typing import Any

from afresh.adapters import Reduced
from afresh.carry.names import Names

_IMMUTABLE = (tuple, int, float, complex, str, bytes)
_BASES = (OrderedDict, dict, list, set, *_IMMUTABLE, object)
_OWN_PICKLING = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}
_HOOKS = {"__new__", "__getattr__", "__getattribute__", "__setattr__"}


def plain_base(cls: type, names: Names) -> type | None:
    """The built-in type that holds all of an instance's data, unless pickle is to be trusted."""
    defined: set[str] = set()
    for ancestor in cls.__mro__:
        if names.is_users_class(ancestor):
            defined.update(vars(ancestor))
        elif ancestor not in (*_BASES, Counter, defaultdict) and ancestor.__module__ not in (
            "abc",
            "collections.abc",
            "typing",
        ):
            return None
    if not names.is_users_class(cls) or defined & _OWN_PICKLING:
        return None
    base = next(base for base in _BASES if issubclass(cls, base))
    return base if base is not object or defined & _HOOKS else None


def _blank(cls: type, base: Any, *arguments: Any) -> Any:
    return base.__new__(cls, *arguments)


def _fill(obj: Any, state: tuple[Any, ...]) -> None:
    base, attributes, slots, items = state
    if attributes is not None:  # this very dict: it may be shared, or be the object itself
        object.__setattr__(obj, "__dict__", attributes)
    for name, value in slots.items():
        object.__setattr__(obj, name, value)
    if issubclass(base, dict):
        for key, value in zip(*items, strict=True):
            base.__setitem__(obj, key, value)
    elif base in (list, set):
        base.__init__(obj, items)


def reduce_instance(obj: Any, base: Any) -> Reduced:
    cls, slots, attributes = type(obj), {}, None
    factory = ["default_factory"] if issubclass(cls, defaultdict) else []
    for name in (*copyreg._slotnames(cls), *factory):  # type: ignore[attr-defined]
        with contextlib.suppress(AttributeError):
            slots[name] = object.__getattribute__(obj, name)
    if cls.__dictoffset__:
        attributes = object.__getattribute__(obj, "__dict__")
    items: Any = None
    if issubclass(base, dict):
        items = list(base.keys(obj)), list(base.values(obj))
    elif base in (list, set):
        items = list(base.__iter__(obj))
    arguments = base.__getnewargs__(obj) if base in _IMMUTABLE else ()
    return _blank, (cls, base, *arguments), (base, attributes, slots, items), None, None, _fill
