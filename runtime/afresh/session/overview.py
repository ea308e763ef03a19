"""The variables that a reset keeps, in the order of their interest to the user."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType, NoneType
from typing import Any

from afresh import _native
from afresh.carry.plan import Plan
from afresh.plugins.waiting import class_of
from afresh.session.weighing import Scales, package_of

LARGEST = 8
# How many objects may be read: of each variable, and of all. A data frame is about fifty.
_LEAST_EACH, _MOST_EACH = 100, 400
_FOR_PLAIN_VALUES, _FOR_OTHERS = 1500, 8000
_UNKNOWN_RANK = 1024  # bytes: behind real data, and ahead of short lists
_NUMBERS = frozenset(map(id, (int, float, complex, bool, NoneType)))
_PLAIN = frozenset(map(id, (str, bytes, list, tuple, dict, set)))
_SHORT_TEXT = 1024


@dataclass
class Datum:
    name: str
    kind: str
    size: int | None  # an estimate, in bytes


@dataclass
class Overview:
    largest: list[Datum] = field(default_factory=list)
    other_data: list[str] = field(default_factory=list)
    definitions: list[str] = field(default_factory=list)  # the notebook's functions and classes
    imports: list[str] = field(default_factory=list)

    def drop(self, name: str) -> None:
        self.largest = [datum for datum in self.largest if datum.name != name]
        for names in self.other_data, self.definitions, self.imports:
            if name in names:
                names.remove(name)


def _is_a_setting(value: object) -> bool:
    if type(value) is str:
        return len(value) < _SHORT_TEXT
    return id(type(value)) in _NUMBERS


def _rank(datum: Datum) -> tuple[int, str]:
    return -(_UNKNOWN_RANK if datum.size is None else datum.size), datum.name


def _weigh(variables: dict[str, object], scales: Scales, objects: int) -> Iterator[Datum]:
    """As many as can be done by reading that many objects."""
    each, limit = max(_LEAST_EACH, objects // (len(variables) or 1)), scales.objects_read + objects
    for name, value in variables.items():
        if scales.objects_read >= limit:
            return
        yield Datum(name, class_of(value).__name__, scales.weigh(value, min(each, _MOST_EACH)))


def survey(variables: dict[str, Any], plan: Plan) -> Overview:
    flags_of = plan.census.flags

    def is_a_librarys(obj: object) -> bool:
        if id(type(obj)) in _PLAIN:  # the census would read it whole, to be sure of its row
            return False
        flags = flags_of(obj)
        return bool(flags) and not flags & _native.ROW_USERS and package_of(type(obj)) != "__main__"

    overview, settings, plain, others = Overview(), [], [], {}
    for name, value in variables.items():
        cls = type(value)
        if _is_a_setting(value):
            settings.append(name)
        elif id(cls) in _PLAIN:
            plain.append(name)
        elif cls is FunctionType or issubclass(cls, type):
            home = value.__module__ if cls is FunctionType else package_of(value)
            (overview.definitions if home == "__main__" else overview.imports).append(name)
        elif issubclass(cls, ModuleType) or is_a_librarys(value):
            overview.imports.append(name)
        else:
            others[name] = value

    plain.sort(key=lambda name: -sys.getsizeof(variables[name]))  # in case there are too many
    scales = Scales(lambda part: plan.is_given_up(part) or is_a_librarys(part))
    weighed = [
        *_weigh({name: variables[name] for name in plain}, scales, _FOR_PLAIN_VALUES),
        *_weigh(others, scales, _FOR_OTHERS),
    ]
    weighed.sort(key=_rank)
    ranked = [datum.name for datum in weighed]
    unweighed = sorted({*plain, *others}.difference(ranked))
    overview.largest = weighed[:LARGEST]
    overview.other_data = [*ranked[LARGEST:], *unweighed, *sorted(settings)]
    overview.definitions.sort()
    overview.imports.sort()
    return overview
