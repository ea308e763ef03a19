"""Classes by value. Each is made empty, and then filled as it was."""

import abc
import contextlib
import copy
import dataclasses
import gc
import inspect
import types
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, Generic, NamedTuple

import cloudpickle

from afresh import _native
from afresh.pickling import code
from afresh.plugins.api import Reduced

Hook = tuple[type, str]
_MACHINERY = {"__dict__", "_abc_impl", "__slotnames__"}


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


def _is_python(hook: Hook) -> bool:
    method = vars(hook[0])[hook[1]]
    return type(getattr(method, "__func__", method)) is types.FunctionType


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


def _make_anyhow(hooks: list[Hook], plainly: tuple[Any, ...], *recipe: Any) -> type:
    """A library's hooks may register the class, so they run. But some refuse an empty one."""
    try:
        return _make(hooks, *recipe)
    except Exception:
        return _make(*plainly)


def table_of(cls: type) -> dict[str, Any]:
    """The very dict. Python does not notice what is written to it."""
    table: dict[str, Any] = gc.get_referents(vars(type)["__dict__"].__get__(cls))[0]
    return table


def _close_over(cell: types.CellType, cls: type) -> None:
    cell.cell_contents = table_of(cls)


def reduce_cell(cell: types.CellType) -> Reduced:
    """Since Python 3.12, annotations and type parameters may close over their class's own dict."""
    for table in gc.get_referents(cell):
        if type(table) is dict and type(module := table.get("__module__")) is str:
            for cls in _native.classes_of({module: None}):
                if table_of(cls) is table:
                    return code.empty_cell, (), cls, None, None, _close_over
    return code.reduce_cell(cell)


def virtual_subclasses(cls: Any) -> list[type]:
    references = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
    return sorted((found for reference in references if (found := reference())), key=id)


def delete_attribute(cls: type, name: str) -> None:
    with contextlib.suppress(AttributeError, TypeError):  # what a native class has is for good
        type.__delattr__(cls, name)


def set_attribute(cls: type, name: str, value: Any) -> None:
    is_property = type(inspect.getattr_static(type(cls), name, None)) is property
    if is_property or name == "__annotations__":  # either may be intercepted
        table_of(cls)[name] = value
        type.__setattr__(cls, "<changed>", None)  # empties the cache of lookups
        type.__delattr__(cls, "<changed>")
    else:  # past a metaclass's hooks, unless they are native
        setters = (vars(metaclass).get("__setattr__") for metaclass in type.mro(type(cls)))
        next(s for s in setters if type(s) is types.WrapperDescriptorType)(cls, name, value)


def _fill_class(cls: Any, state: tuple[dict[str, Any], list[type]]) -> None:
    attributes, virtual_subclasses = state
    if "__annotate_func__" in attributes:  # what its hooks were shown would hide the real ones
        for name in ("__annotations__", "__annotations_cache__"):
            table_of(cls).pop(name, None)
    for name, value in attributes.items():
        set_attribute(cls, name, value)
    for subclass in virtual_subclasses:
        abc.ABCMeta.register(cls, subclass)


def is_made_with(cls: type, value: Any) -> bool:
    """As a slot's descriptor is, or that of a ctypes struct's field."""
    if type(value) in (types.MemberDescriptorType, types.GetSetDescriptorType):
        # Since Python 3.15 all classes share these two.
        is_shared = value.__objclass__ is object and value.__name__ in ("__dict__", "__weakref__")
        return is_shared or value.__objclass__ is cls
    return type(value).__name__ == "CField"


def _attributes(cls: Any) -> dict[str, Any]:
    """In their order, without those that making the class will make."""
    entries = vars(cls).items()
    return {k: v for k, v in entries if k not in _MACHINERY and not is_made_with(cls, v)}


def _was_made_with_slots(cls: type) -> bool:
    """One that cloudpickle has rebuilt names its slots too, but has a __dict__ in their place."""
    own = vars(cls)
    return "__slots__" in own and ("__dict__" not in own or "__dict__" in own["__slots__"])


def _for_generics_hook(cls: type) -> dict[str, Any]:
    """Since Python 3.12 it is native, so it runs, and it refuses a class that lacks this."""
    is_needed = Generic in cls.__bases__ and "__orig_bases__" in vars(cls)
    return {"__orig_bases__": ()} if is_needed else {}  # the real ones may lead back to the class


def _location(cls: type) -> dict[str, Any]:
    return {"__module__": cls.__module__, "__qualname__": cls.__qualname__}


def _member(cls: Any, value: Any, *data: Any) -> Any:
    member = cls._member_type_.__new__(cls, *data)
    member._value_ = value
    return member


def _enum(
    name: str,
    bases: tuple[type, ...],
    keywords: dict[str, Any],
    location: dict[str, Any],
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
    location = _location(cls) | _for_generics_hook(cls)
    state = (
        {name: value for name, value in vars(cls).items() if not is_enum_machinery(cls, name)},
        {name: vars(member) for name, member in cls.__members__.items()},
    )
    arguments = cls.__name__, cls.__bases__, keywords, location, members
    return _enum, arguments, state, None, None, _fill_enum


def reduce_class(
    pickler: cloudpickle.Pickler, cls: type, is_due: Callable[[type], bool]
) -> Reduced:
    """Making it runs the hooks of those bases and metaclasses that are due, and no others."""
    hooks = _hooks(cls)
    in_python = [hook for hook in hooks if _is_python(hook) and hook[0] is not abc.ABCMeta]
    if issubclass(cls, Enum):
        make, arguments, *rest = _reduce_enum(cls)
        skipped = [
            hook for hook in in_python if hook[0].__module__ != "enum" and not is_due(hook[0])
        ]
        return _make, (skipped, make, *arguments), *rest

    bare_body = _location(cls)
    if _was_made_with_slots(cls):  # cloudpickle would give the class a __dict__ instead
        bare_body["__slots__"] = vars(cls)["__slots__"]
    registered = virtual_subclasses(cls) if "_abc_impl" in vars(cls) else []
    filling = (_attributes(cls), registered), None, None, _fill_class
    plainly = in_python, type(cls), cls.__name__, cls.__bases__, bare_body | _for_generics_hook(cls)
    skipped = [hook for hook in in_python if not is_due(hook[0])]
    if skipped == in_python:
        return _make, plainly, *filling

    make, arguments, *_ = code.reduce_with_cloudpickle(pickler, cls)
    body = next(a for a in arguments if isinstance(a, dict) and "__module__" in a)
    if NamedTuple not in vars(cls).get("__orig_bases__", ()):  # it adds slots itself
        body |= bare_body
    if "__slots__" not in body:
        body |= _field_declarations(cls)
    return _make_anyhow, (skipped, plainly, make, *arguments), *filling
