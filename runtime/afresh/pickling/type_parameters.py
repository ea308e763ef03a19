"""typing's parameters other than TypeVar. Since Python 3.12 they are native, and pickle by name."""

import functools
import sys
import typing
from typing import Any

from afresh.pickling.code import set_fields
from afresh.pickling.names import Names
from afresh.plugins.api import Reduced

_OPTIONS = "bound", "covariant", "contravariant", "infer_variance"
_PARTS = typing.ParamSpecArgs, typing.ParamSpecKwargs

IDS: set[int] = set()  # of their classes, since a metaclass may define equality
if sys.version_info >= (3, 12):
    IDS.update(map(id, (typing.ParamSpec, typing.TypeVarTuple, *_PARTS)))


def reduce(parameter: Any, names: Names) -> Reduced | None:
    """None for a library's. One that was declared in brackets names typing as its module."""
    cls: Any = type(parameter)
    if cls in _PARTS:
        return cls, (parameter.__origin__,)
    if not names.is_users(parameter) and parameter.__module__ != "typing":
        return None
    options = {key: value for key in _OPTIONS if (value := getattr(parameter, f"__{key}__", None))}
    if hasattr(parameter, "has_default") and parameter.has_default():
        options["default"] = parameter.__default__
    make, state = functools.partial(cls, **options), {"__module__": parameter.__module__}
    return make, (parameter.__name__,), state, None, None, set_fields
