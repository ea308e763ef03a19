"""Finding the message that another, or a repeated field, is part of. Only the whole can tell."""

import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from afresh.adapters.pointers import first_field, word_at
from afresh.plugins.api import Carry

NATIVE = "google._upb._message"
Step = tuple[str, Any]  # the kind, and a field's name, an extension, or an index or key
Place = tuple[Any, tuple[Step, ...]]  # a whole, and the way from it
_CONTAINERS = (
    *("RepeatedScalarContainer", "RepeatedCompositeContainer"),
    *("ScalarMapContainer", "MessageMapContainer"),
)
_places: weakref.WeakKeyDictionary[Carry, dict[int, dict[int, Place]]] = weakref.WeakKeyDictionary()


def is_container(cls: type) -> bool:
    return cls.__module__ == NATIVE and cls.__name__ in _CONTAINERS


def _arena(obj: object) -> int:
    """A message and all its parts begin with a reference to the same one."""
    return first_field(obj)


@functools.cache
def _container_types() -> list[type]:
    return [cls for cls in object.__subclasses__() if is_container(cls)]


def follow(whole: Any, steps: tuple[Step, ...]) -> Any:
    for kind, key in steps:
        if kind == "field":
            whole = getattr(whole, key)
        else:
            whole = whole.Extensions[key] if kind == "extension" else whole[key]
    return whole


def _parts(whole: Any) -> Iterator[tuple[Step, Any]]:
    if not isinstance(whole, Message):
        if "Scalar" not in type(whole).__name__:
            keys = list(whole) if "Map" in type(whole).__name__ else range(len(whole))
            yield from ((("item", key), whole[key]) for key in keys)
        return
    descriptor = whole.DESCRIPTOR
    extensions = descriptor.file.pool.FindAllExtensions(descriptor)
    for field in (*descriptor.fields, *extensions):
        step = ("extension", field) if field.is_extension else ("field", field.name)
        part = follow(whole, (step,))
        if isinstance(part, Message):
            has = whole.HasExtension if field.is_extension else whole.HasField
            # An absent one is made on demand, for ever. One that is held may yet be written to.
            if has(step[1]) or sys.getrefcount(part) > _references_to_a_local():
                yield step, part
        elif is_container(type(part)):
            yield step, part


def _references_to_a_local() -> int:
    local = object()
    return sys.getrefcount(local)


def _find_places(members: list[Any]) -> dict[int, Place]:
    wanted, places = set(map(id, members)), {}
    for whole in members:
        waiting: list[tuple[Any, tuple[Step, ...]]] = [(whole, ())]
        while waiting:
            holder, steps = waiting.pop()
            for step, part in _parts(holder):
                if id(part) in wanted:
                    places[id(part)] = whole, (*steps, step)
                else:
                    waiting.append((part, (*steps, step)))
    return places


def has_relatives(obj: object) -> bool:
    return word_at(_arena(obj)) & 0xFFFFFFFF > 1  # the arena's count of references


def place_of(obj: object, carry: Carry) -> Place | None:
    """Within the nearest whole that a variable leads to, if there is one."""
    if not has_relatives(obj):
        return None
    known = _places.setdefault(carry, {})
    if (arena := _arena(obj)) not in known:
        found = (each for cls in (Message, *_container_types()) for each in carry.instances(cls))
        members = {id(each): each for each in (obj, *found) if _arena(each) == arena}
        known[arena] = _find_places(list(members.values())) if len(members) > 1 else {}
    return known[arena].get(id(obj))
