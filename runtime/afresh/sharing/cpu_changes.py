"""What a %%cpu cell has changed among the user's objects, as patches for their originals.

An object that has no original, or whose original cannot be changed in place, is *replaced*: it goes
back as a new object would, and whatever held it has then changed in its turn.
"""

import operator
import struct
from array import array
from collections import deque
from collections.abc import Iterable
from enum import EnumMeta
from typing import Any

from afresh import _native
from afresh.pickling import patches
from afresh.pickling.names import Names
from afresh.pickling.patches import Patch
from afresh.pickling.traits import ABC_DATA, Classifier
from afresh.pickling.walker import deep_recursion
from afresh.plugins.held_back import HeldBack
from afresh.sharing import cpu_patches
from afresh.sharing.cpu_natives import Natives, Reading
from afresh.sharing.cpu_patches import is_a
from afresh.trials.pairs import Copies
from afresh.util.layouts import python_base

_ENTRY = struct.Struct("3Q")  # of a ledger
_UNCHANGING = _native.TRAIT_IMMUTABLE | _native.TRAIT_ATOM
_PLAIN_ARRAY = _native.ROW_PLAIN_ARRAY


class Changes:
    """Make it before the cell. It keeps all that `roots` lead to alive, short of `stops`."""

    def __init__(
        self, copies: Copies, roots: list[Any], stops: list[Any], hooked: set[str]
    ) -> None:
        self.copies = copies
        self.patches: dict[int, tuple[Any, Patch]] = {}  # by id, each with its object
        self.replaced: dict[int, Any] = {}
        self._classify = Classifier(HeldBack())
        self._traits: dict[type, int] = {}
        self.stops = stops
        for cls in copies.among([stop for stop in stops if type(stop) is EnumMeta]):
            for name in cls._member_map_:  # they are made with their class
                copies.add_parts(operator.itemgetter(name), [cls])
        self._walk(roots)
        self._known = set(map(id, stops)).union(copies.objects)
        self._natives = Natives(Names(), self._known, hooked)
        self._readings: dict[int, tuple[Any, Reading]] = {}
        self._read_natives()
        arrays = self.census.select(_PLAIN_ARRAY, _PLAIN_ARRAY)
        self._frames = dict(zip(map(id, arrays), map(cpu_patches.frame_of, arrays), strict=True))
        self._objects = self.census.select(_native.ROW_STOP, 0)
        self._parts: list[Any] = []
        self._ledger = _native.note_parts(self._objects, self._parts)

    def _select(self, is_wanted: Any, mask: int = 0) -> list[Any]:
        mask |= _native.ROW_STOP
        types = list(filter(is_wanted, self.census.types(mask, 0)))
        return self.census.select(mask, 0, types) if types else []

    def _walk(self, roots: list[Any]) -> None:
        """Again and again, since some parts are made or shown only on demand."""
        roots, hidden = list(roots), set[int]()
        while True:
            self.census = _native.Census(self._classify, False)
            self.census.add_roots(self.stops, _native.ROW_STOP)
            self.census.add_roots([roots], 0)
            self.census.walk()
            owners = self._select(lambda cls: cls.__dictoffset__ and not issubclass(cls, type))
            deque(map(_native.instance_dict, owners), 0)
            found = self._pair_parts_of_tensors(hidden)
            if not found and id(roots) in hidden:
                break
            hidden.add(id(roots))
            roots += found
        self._owners = self.copies.among(owners)
        self._roots = roots

    def _pair_parts_of_tensors(self, seen: set[int]) -> list[Any]:
        tensors = self.copies.among(self._select(lambda cls: is_a(cls, "torch", "Tensor")))
        tensors = [t for t in tensors if id(t) not in seen and cpu_patches.is_dense(t)]
        seen.update(map(id, tensors))
        with_gradients = [t for t in tensors if cpu_patches.gradient_of(t) is not None]
        self.copies.add_parts(cpu_patches.storage_of, tensors)
        self.copies.add_parts(cpu_patches.gradient_of, with_gradients)
        return [*map(cpu_patches.storage_of, tensors), *(t.grad for t in with_gradients)]

    def storages(self) -> list[Any]:
        """PyTorch's."""
        found = self.copies.among(self._select(lambda cls: is_a(cls, "torch", "UntypedStorage")))
        return [storage for storage in found if storage.device.type == "cpu"]

    def _traits_of(self, cls: type) -> int:
        if cls not in self._traits:
            self._traits[cls] = self._classify(cls)
        return self._traits[cls]

    def _may_hide_state(self, cls: type) -> bool:
        traits = self._traits_of(cls)
        if traits & _native.TRAIT_PATCHABLE:
            return bool(traits & _native.TRAIT_ADAPTED) or self._natives.goes_by_hooks(cls)
        return not traits & _UNCHANGING

    def _read_natives(self) -> None:
        """The attributes of what is rebuilt from a reduction are not its original's."""
        candidates = self._select(self._may_hide_state, _PLAIN_ARRAY)
        with deep_recursion():
            rebuilt = {
                id(obj)
                for obj in candidates
                if python_base(type(obj)) and self._natives.examine(obj)
            }
            owners = [owner for owner in self._owners if id(owner) not in rebuilt]
            self.copies.add_parts(_native.instance_dict, owners)
            self._known.update(self.copies.objects)
            for obj in candidates:
                if reading := self._natives.examine(obj):
                    self._readings[id(obj)] = obj, reading

    def find(self) -> None:
        """Call after the cell."""
        self._guide = _native.Guide(self.census, _native.PURPOSE_PACK)
        altered = _native.altered_since(self._objects, self._ledger)
        unpatchable = [
            self._objects[index] for index in altered if not self._patch(index, has_lost=False)
        ]
        with deep_recursion():
            for obj, before in self._readings.values():
                now = self._natives.examine(obj)
                if not (now and now.is_same(before)) and not self._patch_native(obj, now):
                    unpatchable.append(obj)
        self.replace(unpatchable)

    def replace(self, objects: Iterable[Any]) -> None:
        while new := {id(obj): obj for obj in objects if id(obj) not in self.replaced}:
            self.replaced |= new
            deque(map(self.patches.pop, new, [None] * len(new)), 0)
            addresses = array("Q", sorted(new)).tobytes()
            holders = _native.holders_then(self._parts, self._ledger, addresses)
            objects = [self._objects[n] for n in holders if not self._patch(n, has_lost=True)]
            with deep_recursion():
                objects += [
                    obj
                    for obj, before in self._readings.values()
                    if not before.met.isdisjoint(new) and not self._patch_native(obj, None)
                ]

    def _patch(self, index: int, *, has_lost: bool) -> bool:
        """False if it has to be replaced. `has_lost` says that a part of it has been."""
        obj = self._objects[index]
        cls = type(obj)
        if obj is self._roots or id(obj) in self._readings or id(obj) in self.replaced:
            return True
        if id(obj) in self._frames:
            patch = self._patch_array(obj)
        elif cls is ABC_DATA or not self._traits_of(cls) & _native.TRAIT_PATCHABLE:
            return not has_lost
        elif cls is dict and self.replaced.keys().isdisjoint(map(id, self._entries(index)[::2])):
            if not (patch := cpu_patches.of_dict(obj, self._entries(index), self.replaced)):
                return True
        else:
            patch = patches.of(obj, self.census, self._guide)
        return self._add(obj, patch)

    def _patch_array(self, obj: Any) -> Patch | None:
        is_alike = cpu_patches.frame_of(obj) == self._frames[id(obj)]
        return cpu_patches.of_array(obj) if is_alike else None

    def _patch_native(self, obj: Any, now: Reading | None) -> bool:
        if id(obj) in self.replaced:
            return True
        now = now or self._natives.examine(obj)
        before = self._readings[id(obj)][1]
        is_alike = bool(now and now.recipe == before.recipe)
        is_alike = is_alike and not self._natives.is_made_of(obj, self.replaced)
        return self._add(obj, self._natives.patch(obj, before, has_same_recipe=is_alike))

    def _add(self, obj: Any, patch: Patch | None) -> bool:
        if patch is None or not self.copies.is_alike(obj):
            return False
        self.patches[id(obj)] = obj, patch
        return True

    def _entries(self, index: int) -> list[Any]:
        start = _ENTRY.unpack_from(self._ledger, (index - 1) * _ENTRY.size)[2] if index else 0
        return self._parts[start : _ENTRY.unpack_from(self._ledger, index * _ENTRY.size)[1]]
