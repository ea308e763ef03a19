"""Objects whose state shows only in what they reduce to: native ones, and those of adapters."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from enum import Enum
from typing import Any

from afresh import _native
from afresh.pickling import exams, instances
from afresh.pickling.fingerprints import Reader
from afresh.pickling.names import Names
from afresh.pickling.patches import Patch
from afresh.pickling.walker import Released, placeholder
from afresh.plugins.api import Reduced
from afresh.plugins.transfer import Pickled
from afresh.sharing.cpu_patches import own_state, patch_by_hand
from afresh.util.layouts import python_base


@dataclass(slots=True)
class Reading:
    recipe: bytes  # a hash of how it is made
    state: bytes
    met: set[int]  # the ids of the paired objects in it
    attributes: list[str]  # their names, if it is all Python

    def is_same(self, other: "Reading") -> bool:
        return (self.recipe, self.state) == (other.recipe, other.state)


def _check_it_is(obj: object, made: object) -> None:
    if made is not obj:
        raise TypeError(f"a {type(obj).__name__} could not be brought up to date")


def _set_state(obj: Any, state: tuple[Any, Any, set[str]]) -> None:
    value, setter, removed = state
    if setter:
        setter(obj, value)
    else:
        obj.__setstate__(value)
    for name in removed:
        _native.instance_dict(obj).pop(name, None)


def _attributes(obj: object) -> list[str]:
    return list(instances.fields(obj)[0] or ()) if python_base(type(obj)) else []


class Natives(Reader):
    """It stops at the objects whose ids are in `known`, which are watched in their own right."""

    def __init__(self, names: Names, known: Container[int], hooked: set[str]) -> None:
        """`hooked` names the classes that the carry has left to their own pickling."""
        self._known = known
        self._hooked = hooked
        self._met: set[int] = set()
        self._subject: object = None
        self._uses_twin = self._is_local = False
        super().__init__(names, [], hashes_memory=True)

    @property
    def persistent_id(self) -> Callable[[object], object]:
        return self._refer

    def _refer(self, obj: object) -> object:
        if type(obj) in (int, str, bytes) or id(obj) not in self._known:
            return None
        self._met.add(id(obj))
        return id(obj)

    def twin(self, obj: object) -> object | None:
        if id(obj) not in self._known:
            return None
        self._uses_twin |= obj is self._subject
        return obj

    def descriptor(self, number: int) -> object:
        self._is_local = True
        return super().descriptor(number)

    def goes_by_hooks(self, cls: Any) -> bool:
        if issubclass(cls, Enum) or not python_base(cls):
            return False
        is_chosen = cls.__name__ in self._hooked or self.lore.prefers_hooks(cls)
        return is_chosen and self.lore.has_hooks(cls)

    def _reduce(self, obj: Any) -> Reduced | None:
        cls, self._subject = type(obj), obj
        self._uses_twin = self._is_local = False
        try:
            with self._files:
                if by_hand := own_state(obj):
                    return placeholder, *by_hand
                reduced: Any = self.ask_adapters(obj)
                if reduced is None and (self.goes_by_hooks(cls) or not python_base(cls)):
                    reduced = self.ask_hooks(obj)
        except Released:
            return None if python_base(cls) else (placeholder, ())
        except MemoryError:
            raise
        except Exception as error:
            return None if python_base(cls) else self.unpicklable(obj, error)
        return (placeholder, (reduced,)) if isinstance(reduced, str) else reduced

    def examine(self, obj: Any) -> Reading | None:
        """None if it is all Python, and is to be judged by its attributes."""
        self._met, self.contents = set(), []
        if (reduced := self._reduce(obj)) is None:
            return None
        rest = [*reduced[2:3], *(list(items or ()) for items in reduced[3:5])]
        reading = Reading(
            self._hash_of(reduced[:2]), self._hash_of(rest), self._met, _attributes(obj)
        )
        self.clear_memo()
        return reading

    def _hash_of(self, value: object) -> bytes:
        self.hash.value = b""
        self.take_in(value)
        self.hash.write(repr(self.contents).encode())
        self.contents = []
        self.spans.clear()
        return self.hash.value

    def is_made_of(self, obj: Any, ids: Container[int]) -> bool:
        """Whether one of these is needed to make it, and so cannot be given to it afterwards."""
        self._met = set()
        self._hash_of((self._reduce(obj) or ())[:2])
        self.clear_memo()
        return any(address in ids for address in self._met)

    def patch(self, obj: Any, before: Reading, *, has_same_recipe: bool) -> Patch | None:
        """None if the live context's cannot be brought up to date in place."""
        if own_state(obj):
            return patch_by_hand(obj) if has_same_recipe else None
        reduced = self._reduce(obj)
        if reduced is None or reduced[0] is placeholder or self._is_local:
            return None
        if self._uses_twin:
            return Pickled(reduced), _check_it_is
        has_setter = len(reduced) > 5 and not any(reduced[3:5])
        if not has_same_recipe or not (has_setter or exams.takes_state(obj, reduced)):
            return None
        removed = set(before.attributes).difference(_attributes(obj))
        return (reduced[2], reduced[5] if has_setter else None, removed), _set_state
