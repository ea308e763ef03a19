"""Mapped files. Only the very same file is mapped again: by its path, or by a descriptor."""

import bisect
import contextlib
import ctypes
import mmap
import os
import re
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from afresh import _native
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled, same

_DESCRIPTORS = "/proc/self/fd"
_PROGRAM = re.compile(r"\.so($|[. ])")  # the loader has written to parts that are now read-only


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    permissions: str
    path: str  # where the file is now, followed by " (deleted)" if that is nowhere

    @property
    def is_writable(self) -> bool:
        return self.permissions[1] == "w"

    @property
    def shows_the_file(self) -> bool:
        """A private mapping that can be written to may have contents of its own."""
        return self.permissions[3] == "s" or not (self.is_writable or _PROGRAM.search(self.path))

    @property
    def is_at_its_path(self) -> bool:
        return os.path.isfile(self.path) and os.stat(self.path).st_ino == self.inode

    def goes_on_as(self, other: "Mapping") -> bool:
        """madvise() on a part splits a mapping."""
        rest = self._replace(start=self.end, offset=self.offset + self.end - self.start)
        return rest._replace(end=other.end) == other


def open_descriptors() -> Iterator[tuple[int, str]]:
    """Each with the path of its file, in the form that a Mapping has it."""
    for name in os.listdir(_DESCRIPTORS):
        with contextlib.suppress(OSError):
            yield int(name), os.readlink(f"{_DESCRIPTORS}/{name}")


def is_removed(path: str) -> bool:
    """Whether a file that was opened by this path, and is still open, is there no longer."""
    gone = f"{os.path.realpath(path)} (deleted)"
    return not os.path.exists(path) or any(found == gone for _, found in open_descriptors())


class _Table:
    """Reading it takes milliseconds, and a data set may have a million buffers."""

    def __init__(self) -> None:
        self.mappings: list[Mapping] = []
        for mapping in map(Mapping._make, _native.file_mappings()):
            last = self.mappings[-1] if self.mappings else None
            if last and last.goes_on_as(mapping):
                self.mappings[-1] = last._replace(end=mapping.end)
            else:
                self.mappings.append(mapping)
        self.starts = [mapping.start for mapping in self.mappings]
        self.is_at_its_path: dict[Mapping, bool] = {}


_tables: weakref.WeakKeyDictionary[Carry, _Table] = weakref.WeakKeyDictionary()


def _table(carry: Carry) -> _Table:
    if carry not in _tables:
        _tables[carry] = _Table()
    return _tables[carry]


def mapping_around(address: int, size: int, carry: Carry) -> Mapping | None:
    table = _table(carry)
    index = bisect.bisect(table.starts, address)
    found = table.mappings[index - 1] if index else None
    return found if found and address + size <= found.end else None


def _way_to(mapping: Mapping, carry: Carry) -> object | None:
    """What unpickles as its file's path, or as a descriptor for it."""
    known = _table(carry).is_at_its_path
    if mapping not in known:
        known[mapping] = mapping.is_at_its_path
    if known[mapping]:
        return mapping.path
    for number, path in open_descriptors():
        if path == mapping.path and os.fstat(number).st_ino == mapping.inode:
            return carry.descriptor(number)
    return None


@contextlib.contextmanager
def _opened(way: str | int, inode: int | None, *, writable: bool) -> Iterator[int]:
    """Takes over a descriptor."""
    with contextlib.ExitStack() as stack:
        if isinstance(way, int):
            stack.callback(os.close, way)
            way = f"{_DESCRIPTORS}/{way}"
        descriptor = os.open(way, os.O_RDWR if writable else os.O_RDONLY)
        stack.callback(os.close, descriptor)
        if inode not in (None, os.fstat(descriptor).st_ino):
            raise FileNotFoundError(f"{way} has been replaced")
        yield descriptor


_mapped: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()


def _mapped_part(way: Any, file: tuple[str, int, int, int, bool], start: int, size: int) -> Any:
    _, inode, offset, length, writable = file
    if os.stat(way).st_size < offset + start + size:  # reading past its end would kill us
        raise OSError(f"{file[0]} has become shorter")
    whole = _mapped.get(file)
    if whole is None or isinstance(way, int):
        with _opened(way, inode, writable=writable) as descriptor:
            if whole is None:
                owner, address = _native.map_file(descriptor, offset, length, writable)
                whole = _mapped[file] = (ctypes.c_char * length).from_address(address)
                vars(whole)["owner"] = owner
    part = memoryview(whole).cast("B")[start : start + size]
    return part if writable else part.toreadonly()


def mapped_bytes(address: int, size: int, carry: Carry) -> object | None:
    """If this memory shows a file that can be had, what unpickles as a buffer on a new mapping."""
    mapping = mapping_around(address, size, carry) if size else None
    if mapping is None or not mapping.shows_the_file or not (way := _way_to(mapping, carry)):
        return None
    if type(way) is str and os.stat(way).st_size < mapping.offset + address - mapping.start + size:
        carry.release("a mapping of a file that has become shorter")
    length = mapping.end - mapping.start
    file = mapping.path, mapping.inode, mapping.offset, length, mapping.is_writable
    return Pickled((_mapped_part, (way, file, address - mapping.start, size)))


def _map(way: Any, inode: int, size: int, options: dict[str, int], writable: bool) -> mmap.mmap:
    with _opened(way, inode, writable=writable) as descriptor:
        return mmap.mmap(descriptor, size, **options)


def _allocate_private(
    path: str, inode: int | None, size: int, options: dict[str, int]
) -> tuple[mmap.mmap, int]:
    """All its bytes are then copied in, so an empty file will do for one that has gone."""
    way: str | int = path
    end, found = options["offset"] + size, os.stat(path) if os.path.isfile(path) else None
    if not found or found.st_ino != inode or found.st_size < end:
        way = _native.memory_file()
        os.pwrite(way, b"\0", end - 1)
    with _opened(way, None, writable=False) as descriptor:
        mapped = mmap.mmap(descriptor, size, **options)
    return mapped, _native.buffer_address(mapped)


def _closed_map() -> mmap.mmap:
    with mmap.mmap(-1, 1) as mapped:
        return mapped


def _seek(mapped: mmap.mmap, position: tuple[int]) -> None:
    mapped.seek(*position)


def _reduce_map(mapped: mmap.mmap, carry: Carry) -> Reduced | None:
    if mapped.closed:
        return _closed_map, ()
    address, size = _native.buffer_address(mapped), len(mapped)
    mapping = mapping_around(address, size, carry)
    if mapping is None or mapping.path.startswith("/dev/zero"):
        return None
    access = getattr(mmap, re.findall(r"ACCESS_\w+", repr(mapped))[0])
    options = {"access": access, "offset": mapping.offset + address - mapping.start}
    make: Reduced
    if mapping.permissions[3] == "p" and mapping.is_writable:  # its changes are in memory alone
        options["access"] = mmap.ACCESS_COPY
        inode = mapping.inode if mapping.is_at_its_path else None
        recipe = _allocate_private, mapping.path, inode, size, options
        make = carry.memory(mapped, address, size, *recipe)
    elif not mapping.is_writable and (twin := carry.twin(mapped)) is not None:
        make = same, (twin,)
    elif way := _way_to(mapping, carry):
        if mapping.is_writable:
            carry.load_last()
        make = _map, (way, mapping.inode, size, options, mapping.is_writable)
    else:
        carry.release("a mapping of a file that has been removed or replaced")
    return *make, (mapped.tell(),), None, None, _seek


class Mappings(Adapter):
    module = "mmap"

    def handles(self, cls: type) -> bool:
        return cls is mmap.mmap

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        return _reduce_map(obj, carry)


ADAPTER = Mappings()
