"""Bulk memory that is not a plain array's, as adapters describe it."""

import bisect
import ctypes
import functools
import operator
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from afresh import _native


@dataclass
class Region:
    owner: object
    address: int
    size: int
    recipe: tuple[Any, ...]  # a function that allocates another like it, and its arguments
    borrowed: bool = False

    @property
    def end(self) -> int:
        return self.address + self.size

    @functools.cached_property
    def key(self) -> Hashable:
        return self.address, self.size, self.recipe[0].__qualname__, repr(self.recipe[1:])


_WORD = ctypes.sizeof(ctypes.c_void_p)
_address = operator.attrgetter("address")


class Memory:
    """All the regions that one carry has met, and what of this process's memory can be read."""

    def __init__(self, *, after_crash: bool = False) -> None:
        self.after_crash = after_crash
        self.regions: dict[Hashable, Region] = {}
        self._readable = b""
        self._outermost: list[Region] = []  # in order; none lies within another

    def add(self, region: Region) -> None:
        if not region.size or region.key in self.regions:
            return
        self.regions[region.key] = region
        around = self.outermost_around(region.address, region.size)
        if around and (around.size > region.size or region.borrowed or not around.borrowed):
            return
        start = stop = bisect.bisect_left(self._outermost, region.address, key=_address)
        while stop < len(self._outermost) and self._outermost[stop].end <= region.end:
            stop += 1
        self._outermost[start:stop] = [region]

    def is_mapped(self, address: int, size: int = 1) -> bool:
        if not self._readable:
            self._readable = _native.readable_spans()
        return address < 1 << 63 and _native.spans_cover(self._readable, address, size)

    def is_handle(self, number: int, census: _native.Census) -> bool:
        """Whether it is the address of native memory, as opposed to an id() or any other number."""
        if not 0 < number < 1 << 63 or _native.is_unmapped(number):  # which spares the listing
            return False
        if not self.is_mapped(number, 2 * _WORD) or _native.was_born_at(number):
            return False
        first, second = (ctypes.c_size_t * 2).from_address(number)
        is_thread = number in (first, threading.get_ident())  # which begins with its own address
        return not is_thread and (bool(second % 2) or not isinstance(census.at(second), type))

    def is_lost(self, address: int, size: int) -> bool:
        """After a crash, some of the context's memory is not there."""
        if not self.after_crash or not size or self.is_mapped(address, size):
            return False
        self._readable = b""  # pickling allocates, so there may be more by now
        return not self.is_mapped(address, size)

    def outermost_around(self, address: int, size: int) -> Region | None:
        index = bisect.bisect(self._outermost, address, key=_address)
        found = self._outermost[index - 1] if index else None
        return found if found and address + size <= found.end else None
