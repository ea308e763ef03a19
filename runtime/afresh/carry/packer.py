"""Pickling the roots that have changed, with references to all that the other process has."""

import bisect
import ctypes
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FunctionType, GeneratorType, ModuleType, SimpleNamespace
from typing import Any

from afresh import _native
from afresh.adapters import Reduced
from afresh.carry import code
from afresh.carry.names import globals_of, is_importable, simple_state
from afresh.carry.survey import Region, Survey
from afresh.carry.walker import Skipped, Walker, describe, identity, placeholder, witness
from afresh.errors import summarise

MOVE_LIMIT = 16 << 20  # of device arrays, for each variable

# What the unpickling process already has, for the functions below. Its loader fills it in.
at_hand = SimpleNamespace(classes={}, unpicklables={}, regions=[])


def _class_at_hand(name: str) -> Any:
    return at_hand.classes[name]


def _unpicklable_at_hand(key: Hashable) -> Any:
    return at_hand.unpicklables[key]


def _region_at_hand(index: int) -> Any:
    return at_hand.regions[index][0]


def _borrow(index: int, offset: int, size: int) -> Any:
    owner, address = at_hand.regions[index]
    buffer = (ctypes.c_char * size).from_address(address + offset)
    buffer.owner = owner  # type: ignore[attr-defined]
    return buffer


def _library_object(module: ModuleType, name: str) -> Any:
    return globals_of(module)[name]


@dataclass
class _Loan:
    arguments: tuple[int, int, int]

    def __reduce__(self) -> Reduced:
        return _borrow, self.arguments


@dataclass
class Holdings:
    """What the other process has."""

    digests: list[bytes] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)
    regions: set[Hashable] = field(default_factory=set)
    unpicklables: dict[Hashable, Hashable | None] = field(default_factory=dict)  # with witnesses
    holders: dict[Hashable, list[Any]] = field(default_factory=dict)  # the names each is under
    # For each library object that the sender met: its simple state there, or None if it is absent.
    library_objects: dict[tuple[str, str], dict[str, object] | None] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)  # the top-level ones
    deferred_modules: set[str] = field(default_factory=set)
    missing_modules: dict[str, str] = field(default_factory=dict)  # with why


@dataclass
class Fate:
    """What becomes of one root."""

    keep: bool = False  # it was named in --keep
    released: str | None = None  # why
    stale: bool = False  # some of it is as the host had it, and may have changed since
    last: bool = False
    moved_to: str | None = None
    device_bytes: int = 0


@dataclass
class Terms:
    """What all the passes of one carry share."""

    survey: Survey
    theirs: Holdings
    host_is_current: bool = False
    after_crash: bool = False
    kept: dict[int, object] = field(default_factory=dict)
    _readable: bytes = b""
    _outermost: list[Region] | None = None

    def is_lost(self, region: Region) -> bool:
        """After a crash, some of the context's memory is not there."""
        span = region.address, region.size
        if not self.after_crash or not region.size or _native.spans_cover(self._readable, *span):
            return False
        self._readable = _native.readable_spans()  # pickling allocates, so there may be more by now
        return not _native.spans_cover(self._readable, *span)

    def outermost_around(self, address: int, size: int) -> Region | None:
        if self._outermost is None:
            self._outermost, end = [], 0
            regions = self.survey.regions.values()
            for region in sorted(regions, key=lambda r: (r.address, -r.size, r.borrowed)):
                if region.address + region.size > end:
                    self._outermost.append(region)
                    end = region.address + region.size
        index = bisect.bisect(self._outermost, address, key=lambda region: region.address)
        found = self._outermost[index - 1] if index else None
        return found if found and address + size <= found.address + found.size else None


class Packer(Walker):
    """A rehearsal has its own memo and writes nothing: it learns one root's fate, and no more."""

    def __init__(self, terms: Terms, *, rehearsal: bool = False) -> None:
        self.terms = terms
        self.rehearsal = rehearsal
        self.pieces: list[Any] = []
        self.buffers: list[Any] = []
        self.regions: list[Region] = []
        self.classes: list[type] = []  # the user's, that went by value
        self.unpicklables: set[Hashable] = set()
        self.fate = Fate()
        self._region_numbers: dict[Hashable, int] = {}
        self._current: object = None
        file = SimpleNamespace(write=len if rehearsal else self.pieces.append)
        super().__init__(file, terms.survey.names, self.buffers.append)
        self.watch = terms.survey.watch

    @property
    def persistent_id(self) -> Callable[[object], object]:
        return self._fixture if self.rehearsal else self.terms.survey.ledger.reference

    def _fixture(self, obj: object) -> int | None:
        place = self.terms.survey.ledger.reference(obj)
        return place if place is not None and place >> _native.POSITION_BITS == 0 else None

    def pack(self, value: object, fate: Fate) -> None:
        self.fate = fate
        fate.device_bytes = 0
        self.dump(value)

    def reducer_override(self, obj: Any) -> Any:
        self._current = obj
        try:
            return self._by_reference(obj) or self.take_apart(obj)
        except Skipped:
            return placeholder, ()

    def _by_reference(self, obj: Any) -> Reduced | None:
        theirs, cls = self.terms.theirs, type(obj)
        if issubclass(cls, ModuleType):
            name = globals_of(obj).get("__name__", "")
            self._require_module(name)
            is_hand_made = not globals_of(obj).get("__spec__") and "." not in name
            if is_hand_made and name not in theirs.modules and sys.modules.get(name) is obj:
                return code.reduce_registered_module(sys.modules[name])
        elif issubclass(cls, type) or cls is FunctionType:
            is_users = self.names.is_users(obj)
            if not is_users and is_importable(obj):
                self._require_module(obj.__module__)
            elif cls is not FunctionType and (name := self.names.anchor(obj)) in theirs.classes:
                return _class_at_hand, (name,)
            elif cls is not FunctionType and is_users:
                self.classes.append(obj)
        elif place := self.names.library_global(obj):
            state = theirs.library_objects.get(place, simple_state(obj))
            if state is not None or place[0] in theirs.deferred_modules:
                self.fate.stale |= state is not None and repr(state) != repr(simple_state(obj))
                return _library_object, (sys.modules[place[0]], place[1])
        return None

    def _require_module(self, name: object) -> None:
        theirs = self.terms.theirs
        if name in theirs.missing_modules:
            self.release(f"part of {name}, which could not be imported again")
        self.fate.last |= name in theirs.deferred_modules

    def unpicklable(self, obj: object, error: Exception) -> Reduced:
        key, terms = identity(obj), self.terms
        if key not in terms.theirs.unpicklables:
            why = "" if isinstance(error, TypeError) else f" ({summarise(error)})"
            self.release(f"{describe(obj)} that cannot be pickled{why}")
        if type(obj) is GeneratorType:
            proven = terms.survey.ledger.reference(obj) is not None
        else:
            proven = witness(obj) is not None and witness(obj) == terms.theirs.unpicklables[key]
        self.fate.stale |= not proven and not terms.host_is_current
        self.unpicklables.add(key)
        return _unpicklable_at_hand, (key,)

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        if self.terms.after_crash:
            self.release("an array that was lost with the context")
        self.fate.moved_to = to
        self.fate.device_bytes += size if on_device else 0
        if self.fate.device_bytes > MOVE_LIMIT:
            self.release("over 16 MiB of device arrays")
        if self.rehearsal:
            raise Skipped

    def keeps(self, obj: object) -> bool:
        if self.fate.keep:
            self.terms.kept[id(obj)] = obj
        kept = id(obj) in self.terms.kept
        self.fate.last |= kept
        return kept

    def load_last(self) -> None:
        self.fate.last = True

    def _number(self, region: Region) -> int:
        if self.terms.is_lost(region):
            self.release("memory that was lost with the context")
        key = region.key if region.size else id(region.owner)
        if key not in self._region_numbers:
            self._region_numbers[key] = len(self.regions)
            self.regions.append(region)
        return self._region_numbers[key]

    def memory(
        self, owner: object, address: int, size: int, *recipe: Any, borrowed: bool = False
    ) -> Reduced:
        return _region_at_hand, (self._number(Region(owner, address, size, recipe, borrowed)),)

    def lender(self, address: int, size: int) -> object | None:
        region = self.terms.outermost_around(address, size) if size else None
        if region is None or region.owner is self._current:
            return None
        return _Loan((self._number(region), address - region.address, size))
