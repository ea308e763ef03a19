"""typing's variables and aliases, which pickle by name, though their module is yet to be filled."""

import functools
import gc
import opcode
import sys
import typing
from collections.abc import Callable
from types import FunctionType
from typing import Any

from afresh import _native
from afresh.pickling.code import set_fields
from afresh.pickling.names import Names, look_up
from afresh.plugins.api import Reduced

_OPTIONS = "bound", "covariant", "contravariant", "infer_variance"
_PARTS = typing.ParamSpecArgs, typing.ParamSpecKwargs
_ALIAS = getattr(typing, "TypeAliasType", None)

IDS = {id(typing.TypeVar)}  # of their classes, since a metaclass may define equality
if sys.version_info >= (3, 12):  # before, these are ordinary objects
    IDS.update(map(id, (typing.ParamSpec, typing.TypeVarTuple, *_PARTS, _ALIAS)))


def reduce(obj: Any, names: Names) -> Reduced | None:
    """None for a library's global."""
    cls: Any = type(obj)
    if cls in _PARTS:
        return cls, (obj.__origin__,)
    if not names.is_users(obj) and look_up(obj.__module__, obj.__name__) is obj:
        return None
    return _reduce_alias(obj) if cls is _ALIAS else _reduce_variable(cls, obj)


def _reduce_variable(cls: Any, variable: Any) -> Reduced:
    known = _OPTIONS if sys.version_info >= (3, 12) else _OPTIONS[:-1]
    options = {key: value for key in known if (value := getattr(variable, f"__{key}__", None))}
    if sys.version_info >= (3, 13) and variable.has_default():
        options["default"] = variable.__default__
    arguments = variable.__name__, *getattr(variable, "__constraints__", ())
    given = {f"__{key}__" for key in ("name", "constraints", *known)}  # read-only from 3.12
    state = {key: v for key, v in _native.instance_dict(variable).items() if key not in given}
    state["__module__"] = variable.__module__
    return functools.partial(cls, **options), arguments, state, None, None, set_fields


def _lazy_alias(name: str, parameters: tuple[Any, ...], evaluate: Callable[[], Any]) -> Any:
    """Only the `type` statement's instruction makes one. It takes the place of this plus sign."""
    code = (lambda parts: +parts).__code__
    call, operands = opcode.opmap["CALL_INTRINSIC_1"], vars(opcode)["_intrinsic_1_descs"]
    plus, alias = (
        bytes([call, operands.index(f"INTRINSIC_{operand}")])
        for operand in ("UNARY_POSITIVE", "TYPEALIAS")
    )
    make = FunctionType(code.replace(co_code=code.co_code.replace(plus, alias)), {})
    return make((name, parameters, evaluate))


def _alias(name: str, parameters: tuple[Any, ...], place: tuple[str, str], box: list[Any]) -> Any:
    """The box is filled later, since the value may hold the alias."""

    def evaluate(_format: int = 1) -> Any:
        return box[0]

    evaluate.__module__, qualname = place  # the alias takes both from its function
    code: Any = evaluate.__code__
    evaluate.__code__ = code.replace(co_qualname=qualname)
    return _lazy_alias(name, parameters, evaluate)


def _fill_alias(alias: Any, state: tuple[list[Any], Any]) -> None:
    box, value = state
    box.append(value)
    _ = alias.__value__  # from here on it counts as evaluated


def _reduce_alias(alias: Any) -> Reduced:
    """One that has not been evaluated must not be, since its names may yet be bound."""
    name, parameters = alias.__name__, alias.__type_params__
    place = alias.__module__, getattr(alias, "__qualname__", name)
    named = {id(name), id(parameters), id(place[1])}
    match [part for part in gc.get_referents(alias) if id(part) not in named]:
        case [FunctionType() as evaluate]:
            return _lazy_alias, (name, parameters, evaluate)
    box: list[Any] = []
    return _alias, (name, parameters, place, box), (box, alias.__value__), None, None, _fill_alias
