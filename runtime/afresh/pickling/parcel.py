"""A value as plain host data, to be rebuilt later or in a process that is already running.

It is converted by the same rules as in a reset, with two differences: models are kept, and device
arrays of any size move to host memory.
"""

import ctypes
import functools
import threading
import weakref
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from afresh import _native
from afresh.pickling import census, code, hooks, inherited, trial_modules
from afresh.pickling.at_hand import AtHand
from afresh.pickling.file_guard import FileChangeError, FileGuard, Work
from afresh.pickling.loaders import Loader
from afresh.pickling.names import Names
from afresh.pickling.packer import Fate, Holdings, Packer, Terms
from afresh.pickling.rehearsal import Stage, rehearse
from afresh.pickling.walker import Released, Skipped, deep_recursion, placeholder
from afresh.plugins import adapters, waiting
from afresh.plugins.transfer import Pickled
from afresh.process.writers import flush_all, never_freed

REHEARSAL_LIMIT_S = 20  # a fork lacks the other threads, and may wait for one of their locks

_unpacking = threading.RLock()  # adapters gather what finish() is to put on a device


@dataclass
class Memo:
    """The objects in a parcel, by numbers that are the same at both ends."""

    objects: dict[int, Any] = field(default_factory=dict)
    kept: set[int] = field(default_factory=set)  # the models among them, for the sender


@dataclass
class Ties:
    """To the objects of a process that is known to have them."""

    stand_ins: dict[int, object] = field(default_factory=dict)  # by id; pickled in their places
    lender: Callable[[int, int], object | None] = lambda address, size: None  # as a Carry's
    may_wait: bool = False
    passes_hooks: bool = False  # as a Walker has it


class _Packer(Packer):
    def __init__(
        self,
        terms: Terms,
        keep_arrays: bool,
        new_modules: set[int],
        ties: Ties,
        purpose: int = _native.PURPOSE_PACK,
    ) -> None:
        self.keep_arrays = keep_arrays
        self._new_modules = new_modules
        self._ties = ties
        self.may_wait, self.passes_hooks = ties.may_wait, ties.passes_hooks
        super().__init__(terms, purpose)

    def reduce(self, obj: Any) -> Any:
        if type(obj) is waiting.Waiting and self.keep_arrays:
            self.terms.kept[id(obj)] = obj
            self.fate.last = True
            return waiting.woken, (Pickled(waiting.reduce(obj)),)
        if type(obj) is weakref.finalize and (reduced := inherited.reduce(obj)):
            return reduced
        if id(obj) not in self._new_modules:
            return super().reduce(obj)
        if self.is_probe:
            return placeholder, ()
        # Its globals that cannot come along are left out, and fail when they are used.
        stuck = {name for name, value in vars(obj).items() if not self.can_pack(value)}
        return code.reduce_loose_module(obj, stuck)

    def can_pack(self, value: object) -> bool:
        probe = _Packer(
            self.terms, self.keep_arrays, self._new_modules, self._ties, _native.PURPOSE_PROBE
        )
        try:
            probe.pack(value, Fate())
        except Exception:
            return False
        finally:
            probe.forget()
        return True

    def keeps(self, obj: object) -> bool:
        is_array = hasattr(type(obj), "__dlpack__") and not hasattr(type(obj), "assign")
        kept = self.keep_arrays or not is_array
        if kept and self.is_probe and is_array:  # reading it once is enough
            raise Skipped
        self.fate.last |= kept
        if kept:
            self.terms.kept[id(obj)] = obj
        return kept

    def lender(self, address: int, size: int) -> object | None:
        return (size and self._ties.lender(address, size)) or super().lender(address, size)

    def reopens(self, obj: object) -> bool:
        return False

    def descriptor(self, number: int) -> object:
        raise TypeError("an open file stays in its process")

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        """Of any size."""
        if self.is_probe:
            raise Skipped


@dataclass(repr=False)
class Parcel:
    stream: bytes
    buffers: list[bytes]
    regions: list[tuple[tuple[Any, ...], bytes]]
    references: dict[int, Any]  # to the objects that were left outside
    starts_a_framework: bool

    @classmethod
    def pack(
        cls,
        value: object,
        outside: list[Any],
        *,
        keep_arrays: bool = False,
        memo: Memo | None = None,
        ties: Ties | None = None,
    ) -> "Parcel":
        """Objects in `outside` are referred to, not copied. Call `address_to` before unpacking."""
        ties = ties or Ties()
        unhooked: set[type] = set()
        by_hooks: set[type | int] = set()
        while True:
            terms = Terms(census.of_fixtures(outside), Names(), Holdings(modules={"__main__"}))
            terms.unhooked, terms.by_hooks = unhooked, by_hooks
            terms.refills.stand_ins = ties.stand_ins
            try:
                parcel = cls._pack(value, terms, fate := Fate(), keep_arrays, memo, ties)
            except Released:
                if by_hooks.issuperset(fate.unhooked):
                    raise
                by_hooks |= fate.unhooked
                continue
            unknown = set(filter(hooks.has_unknown_hooks, fate.hooked))
            # A framework that has started may hang in a fork. Unpacking is guarded in any case.
            if not unknown or fate.last:
                return parcel
            flush_all()  # or the fork would, and the hooks would get the blame
            outcome = rehearse(functools.partial(parcel._rehearse, outside), REHEARSAL_LIMIT_S)
            if not (refusal := outcome.refusal or outcome.result):
                return parcel
            unhooked |= refusal.culprits(unknown)

    def _rehearse(self, outside: list[Any], stage: Stage) -> FileChangeError | None:
        stage.begin(watch_files=True)
        self.address_to(outside)
        try:
            never_freed.append(self.unpack())
        except FileChangeError as refusal:
            return refusal
        return None

    @classmethod
    def _pack(
        cls,
        value: object,
        terms: Terms,
        fate: Fate,
        keep_arrays: bool,
        memo: Memo | None,
        ties: Ties,
    ) -> "Parcel":
        packer = _Packer(
            terms, keep_arrays, set(map(id, trial_modules.imported_in_trial().values())), ties
        )
        try:
            with deep_recursion():
                packer.can_pack(value)  # finds the arrays that views share
                packer.pack(value, fate)
            if memo:
                memo.objects = dict(packer.memo.copy().values())
                memo.kept = {n for n, obj in memo.objects.items() if id(obj) in terms.kept}
            return cls(
                b"".join(packer.pieces),
                [bytes(buffer.raw()) for buffer in packer.buffers],
                [
                    (r.recipe, bytes((ctypes.c_char * r.size).from_address(r.address)))
                    for r in packer.regions
                ],
                dict.fromkeys(array("q", packer.guide.references())),
                fate.last,
            )
        finally:
            packer.forget()
            terms.census.clear()

    def address_to(self, outside: Sequence[Any]) -> None:
        """Says what stands for each of the objects that were left outside, in the same order."""
        self.references = {reference: outside[~reference] for reference in self.references}

    def unpack(
        self, resolve: Callable[[Any], Any] = lambda same: same, memo: Memo | None = None
    ) -> tuple[Any, list[str]]:
        """Returns the value, and any problems in putting it on a device. It can be done again."""
        regions = [recipe[0](*recipe[1:]) for recipe, _ in self.regions]
        for (_, address), (_, data) in zip(regions, self.regions, strict=True):
            ctypes.memmove(address, data, len(data))
        twins = {reference: resolve(obj) for reference, obj in self.references.items()}
        with _unpacking:
            try:
                with FileGuard(Work.LOADING) as files, AtHand(regions, twins).in_use():
                    loader = Loader(self.stream, map(bytearray, self.buffers))
                    value = loader.load()
                if memo:
                    memo.objects = loader.memo.copy()
                if refusal := files.take_refusal():
                    raise refusal
            finally:
                active = adapters.active() if self.starts_a_framework else []
                problems = [problem for adapter in active for problem in adapter.finish()]
        return value, problems
