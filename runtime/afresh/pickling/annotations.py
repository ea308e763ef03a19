"""A function's annotations. Since Python 3.14, its `__annotate__` makes them when they are read."""

import gc
from types import FunctionType
from typing import Any


def _are_evaluated(function: FunctionType) -> bool:
    others = function.__globals__, function.__builtins__, function.__kwdefaults__, vars(function)
    held = (part for part in gc.get_referents(function) if isinstance(part, dict))
    return any(id(part) not in map(id, others) for part in held)


def fields_of(function: FunctionType) -> dict[str, Any]:
    """Those that have not been evaluated must not be, since their names may yet be bound."""
    if (annotate := getattr(function, "__annotate__", None)) is None:
        return {"__annotations__": function.__annotations__}
    if not _are_evaluated(function):
        return {"__annotate__": annotate}
    return {"__annotate__": annotate, "__annotations__": function.__annotations__}


def set_both(function: Any, annotate: object, evaluated: dict[str, Any]) -> None:
    """To assign either clears the other, except in the middle of an evaluation."""

    def recall(_format: int) -> dict[str, Any]:
        function.__annotate__ = annotate
        return evaluated

    function.__annotate__ = recall
    _ = function.__annotations__
