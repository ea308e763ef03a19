"""Pickling what the other process lacks, with references to all that it has."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from types import (
    AsyncGeneratorType,
    CoroutineType,
    FunctionType,
    GeneratorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NoReturn

from afresh import _native
from afresh.gpu.failures import is_sticky
from afresh.pickling import at_hand, code, hooks, instances, patches, weak
from afresh.pickling.culprits import Loss
from afresh.pickling.exams import Exam
from afresh.pickling.generators import StuckGenerator
from afresh.pickling.names import SIMPLE, Names, is_importable
from afresh.pickling.opaque import describe
from afresh.pickling.patches import Twin
from afresh.pickling.refills import Refills, edited
from afresh.pickling.regions import Memory, Region
from afresh.pickling.traits import WEAK
from afresh.pickling.walker import Lore, Skipped, Walker, placeholder
from afresh.plugins import adapters, waiting
from afresh.plugins.api import MOVE_LIMIT, Reduced
from afresh.plugins.gone import Gone
from afresh.plugins.transfer import Droppable, Pickled, same
from afresh.util.errors import in_brief
from afresh.util.modules import globals_of

OVER_THE_LIMIT = "over 16 MiB of device arrays"


def _unpack(parcel: Any) -> Any:
    return parcel.unpack()[0]


def _with_sets_in_order(value: Any, _done: None) -> Any:
    return value


class _SetOrders:
    """Pickles as the ordering of the sets that have been pickled before it."""


def _library_object(module: ModuleType, name: str, address: str) -> Any:
    if name not in globals_of(module):  # the library has made it since its import
        raise at_hand.Stranger(int(address))
    return globals_of(module)[name]


def _set_state(twin: Any, state: tuple[Any, tuple[Any, ...], object]) -> None:
    at_hand.bury_contents(twin)
    twin.__setstate__(state[0])
    instances.fill(twin, state[1])


@dataclass
class Holdings:
    """The modules that the other process has, or will have."""

    modules: Container[str] = ()
    deferred_modules: set[str] = field(default_factory=set)
    missing_modules: set[str] = field(default_factory=set)


@dataclass
class Fate:
    """What becomes of one root."""

    keep: bool = False  # it was named in --keep
    resident: bool = False  # it is a module's or a library's, so no cell would make it again
    is_librarys: bool = False  # so nothing in it may come back as something else
    stays_on_device: bool = False  # as the few small arrays that a module's top level has made
    released: str | None = None  # why
    loss: Loss | None = None  # if that is for something that it holds
    keepable: bool = False  # --keep would have got it past that
    has_no_limit: bool = False  # to the device arrays that it moves
    lost: dict[str, list[str]] = field(default_factory=dict)  # where it held each kind of model
    omission: str | None = None  # what its own hooks have left out, so that the rest could cross
    stale: str | None = None  # some of it is as of this moment, and may have changed since
    last: bool = False
    needs_the_old_context_gone: bool = False  # perhaps, so a failed rehearsal proves nothing
    hooked: set[type] = field(default_factory=set)  # the classes whose own pickling it relies on
    unhooked: set[type] = field(default_factory=set)  # and those whose own it does without
    moved_to: str | None = None
    device_bytes: int = 0
    new_bytes: int = 0  # of bulk memory that no earlier root has brought

    @property
    def has_unknown_hooks(self) -> bool:
        return any(map(hooks.has_unknown_hooks, self.hooked))

    @property
    def is_unprovable(self) -> bool:
        return self.needs_the_old_context_gone and not self.keep

    def copy(self) -> "Fate":
        return dataclasses.replace(self, hooked=set(self.hooked), unhooked=set(self.unhooked))


@dataclass
class Terms:
    """What all the passes of one carry share."""

    census: _native.Census
    names: Names
    theirs: Holdings
    is_exact: bool = False  # the receiver has twins of the libraries' objects
    memory: Memory = field(default_factory=Memory)
    shared: set[Hashable] = field(default_factory=set)  # the regions that both processes have
    watch: Callable[[type], None] | None = None
    unhooked: set[type] = field(default_factory=set)  # their own pickling would change a file
    # Their attributes would not all cross: classes, and the ids of single objects.
    by_hooks: set[type | int] = field(default_factory=set)
    strangers: frozenset[int] = frozenset()  # the receiver has been found to lack these
    exams: dict[int, Exam] = field(default_factory=dict)  # of the twins that are sealed
    flaws: dict[int, str] = field(default_factory=dict)  # why the host's own will not do
    refills: Refills = field(default_factory=Refills)
    spares: dict[int, Any] = field(default_factory=dict)  # parcels, for arrays that a crash took
    gone: dict[int, tuple[object, Gone]] = field(default_factory=dict)  # models, with stand-ins
    kept: dict[int, object] = field(default_factory=dict)
    # What a probe has got through, but found something in to decide on; and if that comes last.
    crossing: dict[int, tuple[object, bool]] = field(default_factory=dict)
    sift: Callable[[list[Any]], list[Any]] = list  # returns the items that can cross

    @functools.cached_property
    def lore(self) -> Lore:
        return Lore(self.names)

    def forget(self) -> None:
        """Lets go of the user's objects. An error's traceback may keep the terms alive."""
        self.exams, self.gone, self.kept, self.crossing = {}, {}, {}, {}
        self.memory, self.refills, self.sift = Memory(), Refills(), list

    def crosses(self, obj: object) -> bool:
        """For what is referred to but not held, and so is not to be brought for that alone."""
        if not self.is_exact or id(obj) in self.crossing:
            return True
        flags = self.census.flags(obj)
        is_known = flags & (_native.ROW_TWIN | _native.ROW_SOUND)
        return bool(is_known or (flags and not flags & _native.ROW_NEEDY))

    def comes_last(self, obj: object) -> bool:
        is_awaited = self.census.flags(obj) & _native.ROW_AWAITED
        return bool(is_awaited) or self.crossing.get(id(obj), (obj, False))[1]


class Packer(Walker):
    """With any purpose but packing it writes nothing: it learns one root's fate, and no more."""

    def __init__(self, terms: Terms, purpose: int = _native.PURPOSE_PACK) -> None:
        self.terms = terms
        self.census = terms.census
        self.is_probe = purpose != _native.PURPOSE_PACK
        self.pieces: list[Any] = []
        self.buffers: list[Any] = []
        self.regions: list[Region] = []
        self.classes: list[type] = []  # the user's, that went by value
        self.descriptors: list[int] = []
        self.fate = Fate()
        self.current: object = None
        self.is_at_a_handle = self.is_at_a_model = False
        self._region_numbers: dict[Hashable, int] = {}
        self._stand_ins: dict[int, object] = {}
        self._not_kept: object = None
        may_be_quick = terms.is_exact and not terms.memory.after_crash
        self._quick = terms.lore.quick_reducers if may_be_quick else {}
        self.guide = _native.Guide(
            self.census, purpose, self.reduce, self.stand_in, self._on_number
        )
        file = SimpleNamespace(write=len if self.is_probe else self.pieces.append)
        super().__init__(file, terms.lore, self.buffers.append)
        self.watch, self.is_exact = terms.watch, terms.is_exact

    @property
    def reducer_override(self) -> Callable[[Any], Any]:
        return self.guide.reduce

    @property
    def persistent_id(self) -> Callable[[object], object]:
        refer = self.guide.refer
        stand_ins = self.terms.refills.stand_ins
        if gone := self.terms.gone:
            stand_ins = stand_ins | {address: pair[1] for address, pair in gone.items()}
        if not stand_ins:
            return refer
        return lambda obj: found if (found := refer(obj)) is not None else stand_ins.get(id(obj))

    def pack(self, value: object, fate: Fate) -> None:
        self.fate = fate
        fate.device_bytes = fate.new_bytes = 0
        if self.is_probe or type(value) in SIMPLE:
            return self.dump(value)
        self.dump(Pickled((_with_sets_in_order, (value, _SetOrders()))))
        self.guide.take_sets()  # naming them has listed them again

    def forget(self) -> None:
        if "guide" in vars(self):
            self.guide.clear()
        super().forget()

    def stand_in(self, obj: object) -> object:
        flags = self.census.flags(obj)
        if not flags & _native.ROW_TWIN:
            return None
        if flags & _native.ROW_USERS:
            return self._stand_ins.setdefault(id(obj), Twin(obj))
        self.fate.last |= bool(flags & _native.ROW_AWAITED)
        return self.guide.reference(obj)

    def _on_number(self, number: int) -> object:
        """An id() follows its object, since libraries key their tables by them. So does a hash."""
        obj = None if number % 2 else self.census.at(number)
        is_hash = obj is None and not number >> 59
        if (obj := self.census.at(number << 4) if is_hash else obj) is None:
            if self.fate.is_librarys and self.terms.memory.is_handle(number, self.census):
                self.current = number
                self.release("the address of native memory")
            return None
        if not (self.is_exact and self._follows(obj)):
            return None
        return self._stand_ins.setdefault(-number, at_hand.IdOf(obj, is_hash))

    def _follows(self, target: object) -> bool:
        """Whether to pickle what is referred to but not held. No probe can fail by that."""
        if self.is_probe and self.is_exact:
            self.fate.last |= self.terms.comes_last(target)
            return False
        return self.terms.crosses(target)

    def reduce(self, obj: Any) -> Any:
        cls = type(obj)
        if cls in self._quick and (reduced := self._quick[cls](obj)):
            return reduced
        if cls is Twin:
            return self._reduce_twin(obj.obj)
        if cls in (Pickled, at_hand.IdOf):
            return obj.__reduce__()
        if cls is _SetOrders:
            sets = self.guide.take_sets()
            return _native.order_sets, (sets, _native.set_orders(sets))
        if cls is Droppable:
            return list, (() if self.is_probe else self.terms.sift(obj.items),)
        self.current = obj
        if issubclass(cls, WEAK):
            return weak.reduce(obj, crosses=self._follows(_native.weak_target(obj)))
        if id(obj) in self.terms.spares:
            self.fate.last = self.fate.stays_on_device = True
            return _unpack, (self.terms.spares[id(obj)],)
        if (origin := waiting.origin_of(obj)) is not None and self._may_go_as(origin, obj):
            return same, (origin,)
        try:
            reduced = self._by_reference(obj) or self.take_apart(obj)
        except Skipped:
            return placeholder, ()
        edits = self.terms.refills.edits.get(id(obj))
        if edits and self.classes and self.classes[-1] is obj:  # a class that goes by value
            make, arguments, (attributes, *state), *rest = reduced
            return make, arguments, (edited(attributes, edits), *state), *rest
        return reduced

    def _may_go_as(self, origin: waiting.Waiting, value: object) -> bool:
        """A kernel can write to any array on a device, so those are read again if they can be."""
        recipe = waiting.recipe_of(origin)
        is_sure = self.terms.memory.after_crash or not (recipe and recipe.is_on_device)
        is_kept = self.fate.keep or id(value) in self.terms.kept
        return is_sure and self.may_wait and not (is_kept or self.fate.is_librarys)

    def _reduce_twin(self, obj: Any) -> Reduced:
        self.current, flags = obj, self.census.flags(obj)
        self.fate.last |= bool(flags & _native.ROW_AWAITED)
        reference, exam = self.guide.reference(obj), self.terms.exams.get(id(obj))
        patch: patches.Patch
        if not flags & _native.ROW_CHANGED:
            self.fate.stale = self.fate.stale or (exam.as_of if exam else None)
            patch = (exam.met if exam else self.guide.below(obj)), patches.ignore
        elif not exam:
            contents = self.terms.refills.stand_ins.get(id(obj))
            patch = patches.of(obj, self.census, self.guide, contents)
        elif exam.uses_twin:
            make, arguments, *rest = self.take_apart(obj)
            return at_hand.updated, (reference, make, *arguments), *rest
        else:
            # What it was made from may have changed too, as an iterator's source has.
            state = self.ask_hooks(obj)[2], instances.contents(obj, object), exam.met
            patch = state, _set_state
        return at_hand.twin, (reference,), patch[0], None, None, patch[1]

    def release(self, what: str) -> NoReturn:
        self.is_at_a_model = self._not_kept is self.current
        self.fate.keepable = self.is_at_a_model and not self.terms.memory.after_crash
        super().release(what)

    def may_use_hooks(self, cls: type) -> bool:
        if self.lore.has_loading_hooks(cls) and cls not in self.terms.unhooked:
            self.fate.hooked.add(cls)
        return cls not in self.terms.unhooked

    def needs_hooks(self, obj: object) -> bool:
        cls = type(obj)
        if not self.lore.has_hooks(cls):
            return False
        if not self.terms.by_hooks.isdisjoint((cls, id(obj))) or self._holds_an_address(obj):
            return True
        self.fate.unhooked.add(cls)
        return False

    def _holds_an_address(self, obj: object) -> bool:
        attributes, slots = instances.fields(obj)
        values = (*dict.values(attributes or {}), *slots.values())
        large = [value for value in values if type(value) is int and value >> 32 > 0]
        return any(self.terms.memory.is_handle(number, self.census) for number in large)

    def _by_reference(self, obj: Any) -> Reduced | None:
        theirs, cls = self.terms.theirs, type(obj)
        if issubclass(cls, ModuleType):
            name = globals_of(obj).get("__name__", "")
            self._require_module(name)
            is_hand_made = not globals_of(obj).get("__spec__") and "." not in name
            if is_hand_made and name not in theirs.modules and sys.modules.get(name) is obj:
                return code.reduce_registered_module(sys.modules[name])
        elif issubclass(cls, type) or cls is FunctionType:
            if self.names.is_users(obj):
                self.classes += [obj] if cls is not FunctionType else []
            elif is_importable(obj):
                self._require_module(obj.__module__)
            elif cls is not FunctionType and code.reduce_native_class(obj):
                # It has no module's name to go by, and any of the last imports may bring it.
                is_pythons = obj.__module__ in sys.stdlib_module_names
                self.fate.last |= bool(theirs.deferred_modules) and not is_pythons
            elif not self.is_exact:  # it may have another name, as TypedDict's base has
                return self._as_a_library_global(obj)
        elif not self.is_exact or str(cls.__module__).startswith("afresh."):
            return self._as_a_library_global(obj)
        return None

    def _as_a_library_global(self, obj: object) -> Reduced | None:
        if id(obj) not in self.terms.strangers and (place := self.names.library_global(obj)):
            return _library_object, (sys.modules[place[0]], place[1], str(id(obj)))
        return None

    def _require_module(self, name: object) -> None:
        theirs = self.terms.theirs
        if name in theirs.missing_modules:
            self.release(f"part of {name}, which could not be imported again")
        self.fate.last |= name in theirs.deferred_modules

    def has_twin(self, obj: object) -> bool:
        return bool(self.census.flags(obj) & _native.ROW_TWIN)

    def may_take_whole(self, namespace: dict[str, Any]) -> bool:
        flags = self.census.flags(namespace)
        is_risky = flags & _native.ROW_NEEDY and flags & _native.ROW_USERS
        return bool(flags & _native.ROW_TWIN or (flags and not is_risky))

    def unpicklable(self, obj: object, error: Exception) -> Reduced:
        self.is_at_a_handle = type(obj) not in (GeneratorType, CoroutineType, AsyncGeneratorType)
        if isinstance(error, StuckGenerator):
            self.release(str(error))
        if is_sticky(error):
            self.release(f"{describe(obj)} that cannot be read after a sticky CUDA error")
        if flaw := self.terms.flaws.get(id(obj)):
            self.release(f"{describe(obj)} that cannot be pickled, and {flaw}")
        why = "" if isinstance(error, TypeError) else f" ({in_brief(error)})"
        self.release(f"{describe(obj)} that cannot be pickled{why}")

    def twin(self, obj: object) -> object | None:
        if not self.has_twin(obj):
            return None
        return Pickled((at_hand.twin, (self.guide.reference(obj),)))

    def incidental(self, obj: object, place: str) -> object:
        flags = self.census.flags(obj)
        if type(obj) in SIMPLE or (flags and not flags & _native.ROW_NEEDY):
            return obj
        what = f"an object of class {type(obj).__name__}"
        return Gone(what, f"{place} was {what}, which was left in the process that made it")

    def descriptor(self, number: int) -> object:
        self.descriptors.append(number)
        return Pickled((at_hand.descriptor, (len(self.descriptors) - 1,)))

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        if self.terms.memory.after_crash:
            self.release("an array that was lost with the context")
        if self.fate.is_librarys:
            self.release("a framework's array")
        if to != waiting.MOVED_TO or not self.fate.moved_to:  # any other move matters more
            self.fate.moved_to = to
        is_counted = on_device and not waiting.has_waited(self.current)  # as it was the last time
        self.fate.device_bytes += size if is_counted else 0
        if self.fate.device_bytes > MOVE_LIMIT and not self.fate.has_no_limit:
            self.release(OVER_THE_LIMIT)
        if self.is_probe:
            raise Skipped

    def keeps(self, obj: object) -> bool:
        if self.fate.keep or self.fate.stays_on_device:
            self.terms.kept[id(obj)] = obj
        if id(obj) not in self.terms.kept:
            self._not_kept = self.current
            return False
        self.fate.last = True
        return True

    def reopens(self, obj: object) -> bool:
        return True

    def load_last(self) -> None:
        self.fate.last = True
        self.fate.needs_the_old_context_gone |= self.adapter in adapters.registered

    def _number(self, region: Region) -> int:
        if self.terms.memory.is_lost(region.address, region.size):
            self.release("memory that was lost with the context")
        key = region.key if region.size else id(region.owner)
        if key not in self._region_numbers:
            self._region_numbers[key] = len(self.regions)
            self.regions.append(region)
            self.fate.new_bytes += 0 if key in self.terms.shared else region.size
        return self._region_numbers[key]

    def memory(
        self, owner: object, address: int, size: int, *recipe: Any, borrowed: bool = False
    ) -> Reduced:
        region = Region(owner, address, size, recipe, borrowed)
        if self.is_probe and not self.fate.keep:  # what is kept has been copied for the occasion
            self.terms.memory.add(region)
        return at_hand.region, (self._number(region),)

    def lender(self, address: int, size: int) -> object | None:
        if not size:
            return None
        if (array := self.census.lender(address, size)) is not None and array is not self.current:
            offset = address - array.__array_interface__["data"][0]
            return Pickled((at_hand.part_of_array, (array, offset, size)))
        region = self.terms.memory.outermost_around(address, size)
        if region is None or region.owner is self.current:
            return None
        return Pickled(
            (at_hand.part_of_region, (self._number(region), address - region.address, size))
        )
