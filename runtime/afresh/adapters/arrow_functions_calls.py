"""Notes the compute functions that are registered with Arrow, which no call gives back."""

import functools
from typing import Any

# Among the module's own globals, so that it crosses as they do, and has the user's very functions.
NOTE = "_afresh_functions"


def _watch(compute: Any, name: str) -> None:
    plain = getattr(compute, name)

    @functools.wraps(plain)
    def note(func: Any, function_name: str, *arguments: Any, **options: Any) -> None:
        plain(func, function_name, *arguments, **options)
        vars(compute)[NOTE][function_name] = name, func, arguments, options

    note.__module__ = compute.__name__  # where pickle is to find it
    setattr(compute, name, note)


def install(compute: Any) -> None:
    vars(compute).setdefault(NOTE, {})
    for kind in "scalar", "vector", "aggregate", "tabular":
        if hasattr(compute, name := f"register_{kind}_function"):
            _watch(compute, name)
