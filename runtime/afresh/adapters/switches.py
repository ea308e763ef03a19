"""A library's options, each of which is read and set by its dotted path."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

Setters = Mapping[str, str | None]  # by the path of a getter; None for an attribute


def _value(library: object, path: str) -> Any:
    """None for what this version lacks, or refuses to say because a newer flag has been set."""
    try:
        value = operator.attrgetter(path)(library)
        return value() if callable(value) else value
    except (AttributeError, RuntimeError):
        return None


def read(library: object, paths: Iterable[str]) -> dict[str, Any]:
    return {path: _value(library, path) for path in paths}


def apply(library: object, setters: Setters, values: dict[str, Any]) -> None:
    for path, setter in setters.items():
        if values[path] is not None and values[path] != _value(library, path):
            if setter:
                operator.attrgetter(setter)(library)(values[path])
            else:
                owner, _, name = path.rpartition(".")
                setattr(operator.attrgetter(owner)(library), name, values[path])
