"""Instances of classes that are all Python, rebuilt without calling any code of theirs.

Pickle calls __new__, __getattr__, __setitem__ and append on the half-made object. Such methods
count instances, convert values or expect attributes that are not there yet.
"""

import contextlib
import copyreg
from collections import Counter, OrderedDict, defaultdict, deque
from types import FunctionType
from typing import Any

from afresh import _native
from afresh.pickling.names import SIMPLE, Names
from afresh.plugins.api import Reduced
from afresh.plugins.transfer import Droppable
from afresh.util.layouts import BASES, IMMUTABLE, SEQUENCES, base_of, python_base

_OWN_PICKLING = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}
_DEFAULT_FACTORY = vars(defaultdict)["default_factory"]
_HOOKS = {"__new__", "__getattr__", "__getattribute__", "__setattr__"}


def plain_base(cls: type, names: Names) -> type | None:
    """The built-in type that holds all of an instance's data, unless pickle is to be trusted."""
    if _cannot_be_made_blank(cls) or _forwards_getstate(cls):
        return python_base(cls)
    defined: set[str] = set()
    for ancestor in cls.__mro__:
        if names.is_users_class(ancestor):
            defined.update(vars(ancestor))
        elif ancestor not in (*BASES, Counter, defaultdict) and ancestor.__module__ not in (
            "abc",
            "collections.abc",
            "typing",
        ):
            return None
    if not names.is_users_class(cls) or defined & _OWN_PICKLING:
        return None
    base = base_of(cls)
    return base if base is not object or defined & _HOOKS or _has_own_hash(cls) else None


def _cannot_be_made_blank(cls: type) -> bool:
    """Its __new__ needs arguments, and nothing tells pickle what they are."""
    new: Any = cls.__new__
    if type(new) is not FunctionType or new.__code__.co_argcount - len(new.__defaults__ or ()) < 2:
        return False
    ways = _OWN_PICKLING | {"__getnewargs__", "__getnewargs_ex__"}
    return not any(vars(base).keys() & ways for base in cls.__mro__[:-1])


def _forwards_getstate(cls: type) -> bool:
    """Python 3.10 has no object.__getstate__, so pickle calls whatever __getattr__ gives for it."""
    if hasattr(object, "__getstate__"):
        return False
    defined = {name for base in cls.__mro__[:-1] for name in vars(base)}
    return "__getattr__" in defined and not defined & (_OWN_PICKLING - {"__setstate__"})


def fields(obj: Any) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """Its very __dict__, and its slots, past any hook."""
    cls, slots = type(obj), _native.slots_of(obj)
    if issubclass(cls, defaultdict):
        slots["default_factory"] = _DEFAULT_FACTORY.__get__(obj)
    has_dict = cls.__dictoffset__ and not issubclass(cls, type)
    return _native.instance_dict(obj) if has_dict else None, slots


def _has_own_hash(cls: type) -> bool:
    """Past any descriptor: a MagicMock's would make another mock, and so on for ever."""
    defined = (vars(base)["__hash__"] for base in cls.__mro__ if "__hash__" in vars(base))
    return type(next(defined, None)) is FunctionType


def _is_constant(value: object) -> bool:
    return type(value) in SIMPLE or (type(value) is tuple and all(map(_is_constant, value)))


def _blank(cls: type, base: Any, *arguments: Any) -> Any:
    return base.__new__(cls, *arguments)


def _hashable_blank(attributes: Any, slots: Any, *arguments: Any) -> Any:
    """In a cycle, it may be put into a set or a dict before it has been filled."""
    obj = _blank(*arguments)
    fill(obj, (object, attributes, slots, None))
    return obj


def contents(obj: Any, base: Any) -> tuple[Any, ...]:
    """What `fill` takes."""
    items: Any = None
    if issubclass(base, dict):
        items = list(base.keys(obj)), list(base.values(obj))
    elif base is deque:
        items = list(base.__iter__(obj)), base.maxlen.__get__(obj)
    elif base in SEQUENCES:
        items = (bytes(memoryview(obj)) if base is bytearray else list(base.__iter__(obj)),)
    return base, *fields(obj), items


def fill(obj: Any, state: tuple[Any, ...]) -> None:
    base, attributes, slots, items = state
    if attributes is not None:  # this very dict: it may be shared, or be the object itself
        _native.set_instance_dict(obj, attributes)
    if slots is not None:
        _native.set_slots(obj, slots)
    if issubclass(type(obj), defaultdict) and "default_factory" in (slots or ()):
        _DEFAULT_FACTORY.__set__(obj, slots["default_factory"])
    if base is dict:
        dict.update(obj, zip(*items, strict=True))
    elif base is OrderedDict:
        for key, value in zip(*items, strict=True):
            base.__setitem__(obj, key, value)
    elif base is set:  # what it has already stays in its order, even if others have new hashes
        staying = set(map(id, *items))
        set.difference_update(obj, [old for old in set.__iter__(obj) if id(old) not in staying])
        set.update(obj, *items)
    elif base is bytearray:  # which works while there are views of it
        bytearray.__setitem__(obj, slice(None), *items)
    elif base in SEQUENCES:
        base.__init__(obj, *items)


def refill(obj: Any, state: tuple[Any, ...]) -> None:
    """As `fill`, for an object that is not blank."""
    if issubclass(state[0], dict):
        state[0].clear(obj)
    fill(obj, state)


def reduce_instance(obj: Any, base: Any) -> Reduced:
    cls, state = type(obj), contents(obj, base)
    arguments = cls, base, *(base.__getnewargs__(obj) if base in IMMUTABLE else ())
    if base is frozenset:
        arguments += (list(base.__iter__(obj)),)
    if base is object and _has_own_hash(cls):
        _, attributes, slots, _ = state
        early = None if attributes is None else _constants(attributes), _constants(slots)
        return _hashable_blank, (*early, *arguments), state, None, None, fill
    return _blank, arguments, state, None, None, fill


def _constants(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in dict.items(entries) if _is_constant(value)}


def _set_state(obj: Any, state: Any) -> None:
    attributes, slots = state if type(state) is tuple else (state, {})
    if attributes:
        object.__getattribute__(obj, "__dict__").update(attributes)
    for name, value in slots.items():
        object.__setattr__(obj, name, value)


def past_getattr(cls: type, reduced: Any) -> Any:
    """Pickle asks a blank object for __setstate__, which sends many a __getattr__ into a loop."""
    if (
        hasattr(cls, "__getattr__")
        and not hasattr(cls, "__setstate__")
        and reduced[0] is copyreg.__newobj__  # type: ignore[attr-defined]
        and reduced[1][0] is cls
        and len(reduced) == 5
    ):
        return *reduced, _set_state
    return reduced


def _set_state_and_attributes(obj: Any, state: tuple[Any, list[tuple[str, Any]]]) -> None:
    if state[0] is not None and hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state[0])
    elif state[0] is not None:
        _set_state(obj, state[0])
    with contextlib.suppress(AttributeError):  # the hook may have made something else
        present = _native.instance_dict(obj)
        present.update({name: value for name, value in state[1] if name not in present})


def with_attributes(obj: object, reduced: Any) -> Any:
    """Adds those that an object's own pickling leaves out, if they can cross."""
    attributes = fields(obj)[0]
    if not attributes or isinstance(reduced, str) or any(reduced[5:]):
        return reduced
    padded: list[Any] = [*reduced, None, None, None]
    make, arguments, state, *items = padded[:5]
    given = state if type(state) is dict and not hasattr(type(obj), "__setstate__") else {}
    if not (rest := [entry for entry in dict.items(attributes) if entry[0] not in given]):
        return reduced
    return make, arguments, (state, Droppable(rest)), *items, _set_state_and_attributes
