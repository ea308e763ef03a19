"""Following the pointers in a native library's memory."""

import contextlib
import ctypes
import os
import struct

WORD = struct.calcsize("P")


def peek(address: int, size: int) -> bytes:
    """Empty where nothing is mapped, and a plain read would crash."""
    with open("/proc/self/mem", "rb", 0) as memory, contextlib.suppress(OSError, OverflowError):
        return os.pread(memory.fileno(), size, address)
    return b""


def peek_words(address: int, count: int) -> tuple[int, ...]:
    """Zeros where nothing is mapped."""
    return struct.unpack(f"{count}P", peek(address, count * WORD).ljust(count * WORD, b"\0"))


def word_at(address: int, index: int = 0) -> int:
    """Much quicker, for memory that is known to be there."""
    return ctypes.c_size_t.from_address(address + index * WORD).value


def first_field(obj: object) -> int:
    return word_at(id(obj) + object.__basicsize__)
