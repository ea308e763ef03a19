"""Notes the compute functions that are registered with Arrow, which no call gives back."""

from typing import Any

from afresh.adapters import listening

# Among the module's own globals, so that it crosses as they do, and has the user's very functions.
NOTE = "_afresh_functions"


def _watch(compute: Any, name: str) -> None:
    def note(_: None, func: Any, function_name: str, *arguments: Any, **options: Any) -> None:
        vars(compute)[NOTE][function_name] = name, func, arguments, options

    listening.after(compute, name, note)


def install(compute: Any) -> None:
    vars(compute).setdefault(NOTE, {})
    for kind in "scalar", "vector", "aggregate", "tabular":
        if hasattr(compute, name := f"register_{kind}_function"):
            _watch(compute, name)
