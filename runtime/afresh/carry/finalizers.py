"""Freeing the host's twins of objects that a carry has replaced, without finalising them.

The twin of a TemporaryDirectory would delete the directory that its replacement still uses.
"""

import contextlib
import gc
import io
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, GeneratorType
from typing import Any

from afresh import _native
from afresh.pickling import generators
from afresh.process.writers import is_writer, layers, never_freed

WORTH_COLLECTING = 16 << 20  # a full collection takes 0.1 s once a framework is imported
_WHOSE = _native.ROW_AGE | _native.ROW_TWIN | _native.ROW_HELD_BACK
_CALLBACK = vars(weakref.ref)["__callback__"]


def _nothing(_: object) -> None:
    pass


class Superseded:
    """The receiver's objects that the sender no longer has, or has sent anew."""

    def __init__(self, census: _native.Census, outlived: bytes) -> None:
        census.drop(outlived)
        self._census = census
        self.kinds = set(census.types(_WHOSE, _native.AGE_HOST))
        for file in self._select(lambda cls: issubclass(cls, io.IOBase)):
            is_around_a_twin = any(census.flags(inner) & _native.ROW_TWIN for inner in layers(file))
            if is_around_a_twin or is_writer(file):
                never_freed.append(file)
        generators.retire(self._select(lambda cls: cls is GeneratorType))
        self.references = self._select(lambda cls: issubclass(cls, weakref.ref))
        self.bulk: list[tuple[weakref.ref[object], int]] = []
        for array in self._select(lambda c: hasattr(c, "__dlpack__") and c.__weakrefoffset__):
            with contextlib.suppress(Exception):
                self.bulk.append((weakref.ref(array), int(array.nbytes)))

    def _select(self, is_wanted: Callable[[type], object]) -> list[Any]:
        kinds = list(filter(is_wanted, self.kinds))
        return self._census.select(_WHOSE, _native.AGE_HOST, kinds) if kinds else []

    def ids_with_finalisers(self) -> set[int]:
        """Call before the census is cleared."""
        found = self._select(lambda cls: type(getattr(cls, "__del__", None)) is FunctionType)
        return set(map(id, found))

    @contextlib.contextmanager
    def unfinalised(self) -> Iterator[None]:
        """A weak reference's callback has run in the sender, if it was due."""
        callbacks = [(r, _CALLBACK.__get__(r)) for r in self.references]
        for reference, callback in callbacks:
            if callback:
                _native.set_member(weakref.ref, reference, "__callback__")
        try:
            with unfinalised(self.kinds, self._is_worth_collecting):
                yield
        finally:
            for reference, callback in callbacks:
                if callback and _native.weak_target(reference) is not None:
                    _native.set_member(weakref.ref, reference, "__callback__", callback)

    def _is_worth_collecting(self) -> bool:
        return sum(size for owner, size in self.bulk if owner() is not None) >= WORTH_COLLECTING


@contextlib.contextmanager
def unfinalised(kinds: set[type], is_worth_collecting: Callable[[], bool] = bool) -> Iterator[None]:
    """Objects of these kinds that are let go of within this block are freed, but not finalised."""
    finalisers = {
        base: vars(base)["__del__"]
        for kind in kinds
        for base in kind.__mro__
        if type(vars(base).get("__del__")) is FunctionType
    }
    watched = weakref.finalize._registry.copy().values()  # type: ignore[attr-defined]
    has_finalisers = finalisers or any(type(entry.weakref()) in kinds for entry in watched)
    for cls in finalisers:
        type.__setattr__(cls, "__del__", _nothing)
    weakref.finalize._shutdown = True  # type: ignore[attr-defined]
    try:
        yield
        if has_finalisers or is_worth_collecting():
            gc.collect()
    finally:
        weakref.finalize._shutdown = False  # type: ignore[attr-defined]
        for cls, finaliser in finalisers.items():
            type.__setattr__(cls, "__del__", finaliser)
