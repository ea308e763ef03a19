"""The stream that Polars samples and shuffles from. It can be seeded, but not read.

So its state is looked for among the library's static data: it is what a seed changes.
"""

import ctypes
import functools
import os
import sys
from typing import Any

import polars as pl

from afresh import _native

_SIZE = 32
_MARGIN = 16  # on either side, where its lock is, and the flag that says that it has begun
_BLOCK = 4096
_WORD = 8


def _static_data() -> list[tuple[int, int]]:
    """The start and size of each part."""
    extension: Any = sys.modules.get("polars._plr") or sys.modules["polars.polars"]
    path = os.path.realpath(extension.__file__)
    return [
        (start, end - start)
        for start, end, _, _, access, file in _native.file_mappings()
        if access == "rw-p" and file.removesuffix(" (deleted)") == path
    ]


def _read(parts: list[tuple[int, int]], seed: int | None = None) -> dict[int, bytes]:
    if seed is not None:
        pl.set_random_seed(seed)
    return {start: ctypes.string_at(start, size) for start, size in parts}


def _differences(these: dict[int, bytes], those: dict[int, bytes]) -> set[int]:
    """The addresses of words."""
    return {
        start + word
        for start, data in these.items()
        for block in range(0, len(data), _BLOCK)
        if data[block : block + _BLOCK] != those[start][block : block + _BLOCK]
        for word in range(block, block + _BLOCK, _WORD)
        if data[word : word + _WORD] != those[start][word : word + _WORD]
    }


@functools.cache
def _address() -> int:
    """It leaves the stream as it was, even if that has not begun."""
    parts = _static_data()
    before, first, second, again = (_read(parts, seed) for seed in (None, 1, 2, 1))
    words = _differences(first, second) - _differences(first, again)
    for address in words:
        if words.issuperset(range(address, address + _SIZE, _WORD)):
            start = max(start for start in before if start <= address)
            for word in _differences(before, again):
                if address - _MARGIN <= word < address + _SIZE + _MARGIN:
                    ctypes.memmove(word, before[start][word - start :][:_WORD], _WORD)
            return address
    reseed()
    raise LookupError("afresh does not know where this Polars keeps its random state")


def state() -> bytes | None:
    """None until it has begun. Its place then holds little more than a pointer."""
    found = ctypes.string_at(_address(), _SIZE)
    return found if found.count(0) < _SIZE // 2 else None


def set_state(saved: bytes) -> None:
    address = _address()
    pl.set_random_seed(0)  # so that it has begun
    ctypes.memmove(address, saved, _SIZE)


def reseed() -> None:
    pl.set_random_seed(int.from_bytes(os.urandom(8), "little"))
