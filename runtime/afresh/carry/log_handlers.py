"""Each logger's handlers and filters, carried one by one so that each can fail alone."""

import logging
from typing import Any

from afresh import _native
from afresh.plugins.state import Objects, StateProvider

_LAYOUT = (
    "layout"  # the class and level of each part. A part's own key is its logger, kind and place
)
_KINDS = "handlers", "filters"


def loggers() -> dict[str, logging.Logger]:
    named = logging.root.manager.loggerDict.copy().items()
    return {"": logging.root} | {n: log for n, log in named if isinstance(log, logging.Logger)}


def _class_name(part: object) -> str:
    return f"{type(part).__module__}.{type(part).__qualname__}"


def _parts() -> dict[Any, Any]:
    values: dict[Any, Any] = {}
    layout: dict[tuple[str, str], list[tuple[str, int | None]]] = {}
    for name, logger in loggers().items():
        for kind in _KINDS:
            for index, part in enumerate(getattr(logger, kind)):
                values[name, kind, index] = part
                level = getattr(part, "level", None)
                layout.setdefault((name, kind), []).append((_class_name(part), level))
    return values | {_LAYOUT: layout}


def _restore(values: dict[Any, Any], *, is_final: bool) -> list[str]:
    """Until `is_final`, some parts may be yet to load. Returns problems."""
    layout = values.get(_LAYOUT)
    if layout is None:
        return []
    carried = {id(part) for key, part in values.items() if key != _LAYOUT}
    problems = []
    own = ((name, kind) for name, log in loggers().items() for kind in _KINDS if getattr(log, kind))
    for name, kind in {*layout, *own}:
        parts = getattr(logging.getLogger(name), kind)
        # A library that has just been imported again has made its own, and refers to those.
        imported = [p for p in parts if id(p) not in carried and _native.age(p) != _native.AGE_HOST]
        parts.clear()
        for index, (class_name, level) in enumerate(layout.get((name, kind), ())):
            part = values.get((name, kind, index))
            if double := next((p for p in imported if _class_name(p) == class_name), None):
                imported.remove(double)
                parts.append(_adjust(double, part, level))
            elif part is not None:
                parts.append(part)
            elif is_final:
                problems.append(f"The logger {name or 'root'} has lost its {class_name}.")
    if is_final:
        values.clear()
    return problems


def _adjust(own: Any, carried: Any, level: int | None) -> Any:
    if isinstance(own, logging.Handler):
        own.level = level or logging.NOTSET
        if carried is not None:
            own.formatter, own.filters = carried.formatter, carried.filters
    return own


class LoggerState(StateProvider):
    name = "logging"
    is_compared = is_resident = True

    def objects(self) -> Objects:
        return _parts()

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        return _restore(objects, is_final=is_final)
