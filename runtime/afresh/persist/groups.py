"""Variables that would start a framework. Those that share anything are a group, and wait as one.

A group is a pickle within the state's. All that it needs from outside, its classes and its arrays'
memory included, is loaded at once as plain data. So a missing library shows in the load, and the
host has the weights.
"""

import io
import pickle
from collections.abc import Iterable
from typing import Any

from afresh.persist.guard import unpickling
from afresh.plugins import waiting
from afresh.plugins.transfer import Pickled
from afresh.plugins.waiting import Recipe, Waiting
from afresh.session.current import session_if_any


def connected(parts: dict[str, set[int]]) -> list[list[str]]:
    """The names, in sets that have no part in common with each other."""
    groups: list[tuple[list[str], set[int]]] = []
    for name, own in parts.items():
        names, held = [name], set(own)
        for other in [group for group in groups if not own.isdisjoint(group[1])]:
            groups.remove(other)
            names, held = other[0] + names, held | other[1]
        groups.append((names, held))
    return [names for names, _ in groups]


def stand_ins(
    values: dict[str, Any], stream: list[bytes], outside: list[object]
) -> Iterable[tuple[str, Pickled]]:
    whole = Pickled(waiting.later(Recipe(dict, group, (stream, outside))))
    for name, value in values.items():
        cls = value.__class__ if type(value) is Waiting else type(value)
        yield name, Pickled(waiting.later(Recipe(cls, member, (whole, name))))


def made_now(recipe: Recipe) -> Any:
    """In the place of `waiting.for_`, where nothing is to wait."""
    return recipe.make(*recipe.arguments)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: list[bytes], outside: list[object]) -> None:
        super().__init__(io.BytesIO(b"".join(stream)))
        self.outside = [made_now if obj is waiting.for_ else waiting.woken(obj) for obj in outside]

    def persistent_load(self, place: int) -> object:
        return self.outside[place]


def group(stream: list[bytes], outside: list[object]) -> dict[str, Any]:
    unpickler = _Unpickler(stream, outside)
    with unpickling() as guard, guard.one_value():
        values: dict[str, Any] = unpickler.load()
    return values


def member(values: dict[str, Any], name: str) -> Any:
    """The others are bound too, or their stand-ins would hold a model that a reset must release."""
    entries = session.namespace.entries if (session := session_if_any()) else {}
    for other, value in values.items():
        stand_in: Any = entries.get(other)
        recipe = waiting.recipe_of(stand_in)
        if recipe and recipe.make is member and waiting.value_of(recipe.arguments[0]) is values:
            waiting.fulfil(stand_in, value)
            entries[other] = value
    return values[name]
