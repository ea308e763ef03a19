"""Comparing the twins that the census cannot see into: native objects, and those of adapters.

Both processes hash what such an object reduces to, with each twin in it as a reference. One that
cannot be pickled is hashed by what shows of it, which may not be all.
"""

import contextlib
import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from afresh import _native
from afresh.pickling import instances, opaque
from afresh.pickling.names import Names
from afresh.pickling.regions import Memory, Region
from afresh.pickling.traits import WEAK
from afresh.pickling.walker import Lore, Released, Skipped, Walker, placeholder
from afresh.plugins.api import Reduced
from afresh.process.link import pack_spans
from afresh.util.layouts import python_base

Doubts = dict[tuple[int, str], str]  # by an object's address and class, the moment that it is from
_HASHED_AT_ONCE = 1 << 20
_BINDERS = "pybind11_type", "nb_type", "nb_type_0"  # whose __setstate__ is only for a blank object


class Digest(NamedTuple):
    recipe: bytes  # of how it is made
    state: bytes


@dataclass(slots=True)
class Exam:
    obj: Any
    digest: Digest | None = None  # None if it is to be moved, released or loaded last
    met: list[Any] = field(default_factory=list)  # the user's twins in it
    regions: list[Region] = field(default_factory=list)  # the host's memory in it
    by_hooks: bool = False  # it is all Python, but only its hooks can read a handle that it has
    is_named: bool = False  # it pickles as a name, so it has no state to bring
    uses_twin: bool = False  # its adapter can bring the twin up to date
    has_setstate: bool = False  # and so can its own hook, if the recipe is the same
    is_covered: bool = False  # its adapter answers for its attributes
    is_unpicklable: bool = False
    is_hidden: bool = False  # some native object in it may have more state than shows
    as_of: str | None = None  # it stays, but may have changed since this moment


class Hash:
    """A file for a pickler."""

    def __init__(self) -> None:
        self.value = b""

    def write(self, data: Any) -> None:
        self.value = _native.digest(self.value + _native.digest(data))

    def write_buffer(self, buffer: pickle.PickleBuffer) -> None:
        raw = buffer.raw()
        for start in range(0, len(raw), _HASHED_AT_ONCE):
            self.write(raw[start : start + _HASHED_AT_ONCE])


class Examiner(Walker):
    def __init__(self, census: _native.Census, names: Names, memory: Memory) -> None:
        self._hash = Hash()
        self.guide = _native.Guide(census, _native.PURPOSE_DIGEST)
        super().__init__(self._hash, Lore(names), self._hash.write_buffer)
        self.is_exact = True
        self.census = census
        self._memory = memory
        self._exam = Exam(None)
        self._vouched: dict[int, object] = {}

    @property
    def persistent_id(self) -> Callable[[object], object]:
        return self.guide.refer

    def examine(self, obj: Any, *, with_digest: bool = True, by_hooks: bool = False) -> Exam | None:
        """None if it is all Python, and no adapter has anything to say about it."""
        exam = self._exam = Exam(obj, by_hooks=by_hooks)
        try:
            with self._files:
                reduced = self._reduce(obj)
            if reduced is None:
                return None
            if isinstance(reduced, str):
                exam.is_named, reduced = True, (reduced, ())
            exam.digest = self._digest(obj, reduced) if with_digest else Digest(b"", b"")
        except MemoryError:
            raise
        except Exception:  # Released and Skipped too
            exam.digest = None
        finally:
            exam.met = self.guide.take_met()
            self.clear_memo()
        return exam

    def _reduce(self, obj: Any) -> Any:
        exam, cls = self._exam, type(obj)
        try:
            if self.watch:
                self.watch(cls)
            if (reduced := self.ask_adapters(obj)) is not None:
                exam.is_covered = bool(self.adapter and self.adapter.covers_attributes)
                return reduced
            if python_base(cls) and not exam.by_hooks:
                return None
            reduced = self.ask_hooks(obj)
        except (Released, Skipped, MemoryError, RecursionError):
            raise
        except Exception as error:
            exam.is_unpicklable, exam.uses_twin = True, False
            return self.unpicklable(obj, error)
        exam.has_setstate = takes_state(obj, reduced) and not exam.by_hooks
        return reduced

    def _digest(self, obj: object, reduced: Reduced) -> Digest:
        rest = [*reduced[2:3], *(list(items or ()) for items in reduced[3:5])]
        has_hooks = self._exam.by_hooks or not python_base(type(obj))
        if has_hooks and not self._exam.is_covered:  # they may leave its attributes out
            rest += (part or None for part in instances.fields(obj))
        return Digest(
            self._hash_of(reduced[:2]), self._hash_of(rest) if any(map(_is_set, rest)) else b""
        )

    def _hash_of(self, value: object) -> bytes:
        self._hash.value = b""
        self.dump(value)
        return self._hash.value

    def reducer_override(self, obj: Any) -> Any:
        if issubclass(type(obj), WEAK):
            return placeholder, (id(_native.weak_target(obj)),)
        return self.take_apart(obj)

    def may_take_whole(self, namespace: dict[str, Any]) -> bool:
        return self.has_twin(namespace)

    def has_twin(self, obj: object) -> bool:
        return bool(self.census.flags(obj) & _native.ROW_TWIN)

    def forget(self) -> None:
        self.guide.clear()
        super().forget()

    def unpicklable(self, obj: object, error: Exception) -> Reduced:
        state, is_all = opaque.visible_state(obj)
        self._exam.is_hidden |= not is_all
        return placeholder, (state,)

    def twin(self, obj: object) -> object | None:
        if not self.has_twin(obj):
            return None
        self._exam.uses_twin |= obj is self._exam.obj
        return Ellipsis

    def descriptor(self, number: int) -> object:
        raise Skipped

    def reopens(self, obj: object) -> bool:
        raise Skipped

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        raise Skipped

    def keeps(self, obj: object) -> bool:
        raise Skipped

    def load_last(self) -> None:
        raise Skipped

    def vouch(self, owner: object, holder: object) -> None:
        if self._is_from_host(holder):
            self._vouched[id(owner)] = owner

    def _is_from_host(self, owner: object) -> bool:
        """An equal address does not show that memory is the same object's."""
        if id(owner) in self._vouched or _native.age(owner) == _native.AGE_HOST:
            return True
        with contextlib.suppress(Exception):  # an array that a hook has made just now
            lender = getattr(owner, "base", None)
            is_lent = type(lender) not in (type(None), memoryview)
            return is_lent and _native.age(lender) == _native.AGE_HOST
        return False

    def memory(
        self, owner: object, address: int, size: int, *recipe: Any, borrowed: bool = False
    ) -> Reduced:
        if self._memory.is_lost(address, size):
            raise Skipped
        region = Region(owner, address, size, recipe, borrowed)
        if size and self._is_from_host(owner):  # it is compared in chunks, later
            self._exam.regions.append(region)
            return placeholder, (region.key,)
        return placeholder, (_native.hash_spans(pack_spans([(address, size)])), recipe[1:])

    def lender(self, address: int, size: int) -> None:
        return None


def _is_set(part: object) -> bool:
    return part is not None and not (type(part) is list and not part)


def takes_state(obj: object, reduced: Any) -> bool:
    """Whether a live object like this can be given the state that its own hooks have taken."""
    cls = type(obj)
    if isinstance(reduced, str) or len(reduced) < 3 or reduced[2] is None:
        return False
    if any(part is not None for part in reduced[3:]) or isinstance(obj, BaseException):
        return False
    return hasattr(cls, "__setstate__") and type(cls).__name__ not in _BINDERS


def regions_of(exams: list[Exam]) -> dict[Hashable, Region]:
    return {region.key: region for exam in exams for region in exam.regions}
