"""What a carry will do. It is all that the rest of afresh sees of the sender."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from afresh import _native
from afresh.carry.exchange import Comparison
from afresh.carry.libraries import LIBRARIES
from afresh.carry.messages import Cargo, Manifest
from afresh.carry.namespace import Key, Scope
from afresh.carry.scopes import ClassAttributes, Root
from afresh.pickling import culprits
from afresh.pickling.exams import Doubts
from afresh.pickling.packer import Fate, Packer


@dataclass(frozen=True)
class Plan:
    """Roots go by their numbers, which index `roots` and `fates`. Number 0 stands for none."""

    roots: list[Root]
    fates: list[Fate]
    scopes: dict[str, Scope]
    manifest: Manifest
    cargo: Cargo
    emptied: dict[str, str]  # places in the user's modules that are blank again, with the reasons
    left: dict[str, str]  # the libraries with a change that cannot cross, each with one such
    imported_last: set[str]  # modules
    doubts: Doubts  # for the next carry's orders
    new_classes: list[type]  # that the first pickles make, in the order of Receiver.new_classes
    _comparison: Comparison
    _packer: Packer

    @property
    def has_compared_libraries(self) -> bool:
        return self._comparison.terms.is_exact

    def each(self) -> Iterator[tuple[Root, Fate]]:
        return zip(self.roots, self.fates, strict=True)

    def fate_of(self, key: Key) -> Fate | None:
        return next((fate for root, fate in self.each() if key in root.keys), None)

    def label_of(self, number: int) -> str | None:
        return self.roots[number].label(self.scopes)

    def may_need_what_follows(self, number: int) -> bool:
        """Its hooks may need a name that is bound last, or a library's changes."""
        is_librarys = any(scope == LIBRARIES for scope, _ in self.roots[number].keys)
        has_changes = self.fates[number].hooked and self.manifest.bindings.get(LIBRARIES)
        return bool(self.manifest.last or has_changes) and not is_librarys

    def released_objects(self) -> Iterator[Any]:
        """What the released roots hold that may need closing, even if other roots hold it too."""
        values = [root.value for root, fate in self.each() if fate.released]
        values += [part for part, _ in self._comparison.terms.gone.values()]
        return culprits.needy_within(values, self._comparison.heap.census)

    def is_given_up(self, part: object) -> bool:
        """Whether its containers go on without it."""
        return id(part) in self._comparison.terms.gone

    def is_carried(self, obj: object) -> bool:
        """Whether it lives on in the receiver."""
        return id(obj) in self._pickled or self._packer.has_twin(obj)

    @functools.cached_property
    def _pickled(self) -> set[int]:
        return set(self._packer.memo.copy())

    @property
    def census(self) -> _native.Census:
        return self._comparison.heap.census

    def memo(self) -> dict[int, Any]:
        """What has been copied, by its number in Pairs.copies."""
        pickled = self._packer.memo.copy()
        objects = dict(pickled.values())
        for address, stand_in in self._comparison.terms.refills.stand_ins.items():
            if id(stand_in) in pickled:
                objects[pickled[id(stand_in)][0]] = self.census.at(address)
        return objects

    def classes_in_common(self) -> list[type]:
        """The user's classes that the receiver had before the carry, at the same addresses."""
        return [scope.cls for scope in self.scopes.values() if isinstance(scope, ClassAttributes)]

    def hooked_classes_of_modules(self, number: int) -> set[type]:
        """Classes from the user's modules whose own pickling a module's root relies on."""
        fate, names = self.fates[number], self._comparison.terms.names
        if not fate.resident:
            return set()
        return {c for c in fate.hooked if names.is_users_class(c) and c.__module__ != "__main__"}

    def bulk_sizes(self) -> dict[int, int]:
        """The bytes of new arrays, by root. Each array counts once."""
        fates = enumerate(self.fates)
        return {n: fate.new_bytes for n, fate in fates if fate.new_bytes and not fate.released}

    def forget(self) -> None:
        """Lets go of the user's objects. An error's traceback may keep the plan itself alive."""
        cargo, packer = self.cargo, self._packer
        for pickles in cargo.first_pickles, cargo.last_pickles, packer.pieces:
            pickles.clear()
        cargo.buffers.clear()
        packer.buffers.clear()
        packer.forget()
        self.fates.clear()
        self.new_classes.clear()
