"""The user's classes by value. cloudpickle does most of it; this mends what it would change."""

import contextlib
import copy
import dataclasses
import types
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, NamedTuple

import cloudpickle

from afresh.adapters import Reduced
from afresh.carry.code import reduce_with_cloudpickle
from afresh.carry.names import Names

Hook = tuple[type, str]


def is_enum_machinery(cls: type[Enum], name: str) -> bool:
    is_sunder = name[0] == name[-1] == "_" and not name.startswith("__")
    generated = name in cls.__members__ or name in ("__new__", "__dict__", "__weakref__")
    return generated or (is_sunder and name != "_missing_")


def _hooks(cls: type) -> list[Hook]:
    """The code that making this class would run."""
    places = [(base, "__init_subclass__") for base in cls.__mro__[1:]]
    for metaclass in type.mro(type(cls)):
        places += [(metaclass, name) for name in ("__prepare__", "__new__", "__init__")]
    return [
        (owner, name)
        for owner, name in places
        if name in vars(owner) and owner not in (object, type)
    ]


def _init_to_come(self: object) -> None:
    """Stands for a hand-written __init__ until the class is filled in."""


def _field_declarations(cls: Any) -> dict[str, Any]:
    """What a dataclass's body declared. Flax and Equinox record it, for good, as it is made."""
    if "__dataclass_fields__" not in vars(cls):
        return {}
    inherited = getattr(super(cls, cls), "__dataclass_fields__", {})
    own = [
        field
        for field in dataclasses.fields(cls)
        if field.name not in inherited or field.metadata != inherited[field.name].metadata
    ]
    body: dict[str, Any] = {field.name: copy.copy(field) for field in own}
    if "__init__" in vars(cls) and not cls.__dataclass_params__.init:
        body["__init__"] = _init_to_come
    return body | {"__annotations__": {field.name: field.type for field in own}}


@contextlib.contextmanager
def _without(hooks: list[Hook]) -> Iterator[None]:
    found = [(owner, name, vars(owner)[name]) for owner, name in hooks if name in vars(owner)]
    for owner, name, _ in found:
        type.__delattr__(owner, name)
    try:
        yield
    finally:
        for owner, name, hook in found:
            type.__setattr__(owner, name, hook)


def _make(hooks: list[Hook], make: Callable[..., type], *arguments: Any) -> type:
    with _without(hooks):
        cls = make(*arguments)
    for name, value in list(vars(cls).items()):
        if isinstance(value, dataclasses.Field):  # declared for a hook that had no use for it
            type.__delattr__(cls, name)
    return cls


def _member(cls: Any, value: Any, *data: Any) -> Any:
    member = cls._member_type_.__new__(cls, *data)
    member._value_ = value
    return member


def _enum(
    name: str,
    bases: tuple[type, ...],
    keywords: dict[str, Any],
    location: dict[str, str],
    members: dict[str, tuple[Any, ...]],
) -> type:
    def make_member(cls: Any, *arguments: Any) -> Any:
        # Enum passes a tuple's arguments as one.
        return _member(cls, *(arguments[0] if issubclass(cls, tuple) else arguments))

    def fill(namespace: dict[str, Any]) -> None:
        makers = {"__new__": make_member, "__init__": lambda *_: None} if members else {}
        for key, value in {**location, **makers, **members}.items():
            namespace[key] = value

    cls = types.new_class(name, bases, keywords, fill)
    if members:
        type.__delattr__(cls, "__init__")
        type.__delattr__(cls, "__new_member__")
    return cls


def _fill_enum(cls: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, members = state
    for name, value in attributes.items():
        type.__setattr__(cls, name, value)
    for name, entries in members.items():
        vars(cls[name]).update(entries)


def _reduce_enum(cls: Any) -> Reduced:
    """cloudpickle drops aliases, and all that a member's __new__ or __init__ gave it."""
    data = getattr(cls._member_type_, "__getnewargs__", lambda _: ())
    members = {name: (member._value_, *data(member)) for name, member in cls.__members__.items()}
    keywords = {"metaclass": type(cls)}
    if getattr(cls, "_boundary_", None):
        keywords["boundary"] = cls._boundary_
    location = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    state = (
        {name: value for name, value in vars(cls).items() if not is_enum_machinery(cls, name)},
        {name: vars(member) for name, member in cls.__members__.items()},
    )
    arguments = cls.__name__, cls.__bases__, keywords, location, members
    return _enum, arguments, state, None, None, _fill_enum


def reduce_class(pickler: cloudpickle.Pickler, cls: type, names: Names) -> Reduced:
    hooks = _hooks(cls)
    users_hooks = [hook for hook in hooks if names.is_users_class(hook[0])]  # they have run once
    if issubclass(cls, Enum):
        make, arguments, *rest = _reduce_enum(cls)
    else:
        make, arguments, *rest = reduce_with_cloudpickle(pickler, cls)
        body = next((a for a in arguments if isinstance(a, dict) and "__module__" in a), {})
        # cloudpickle would give the class a __dict__ instead. NamedTuple adds slots itself.
        if "__slots__" in vars(cls) and NamedTuple not in vars(cls).get("__orig_bases__", ()):
            body["__slots__"] = vars(cls)["__slots__"]
        elif hooks != users_hooks:
            body |= _field_declarations(cls)
    return _make, (users_hooks, make, *arguments), *rest
