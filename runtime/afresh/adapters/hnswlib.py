"""hnswlib. An index draws each item's level from a stream that its own pickling starts again."""

import copyreg
import ctypes
import os
from typing import Any

import hnswlib

from afresh.plugins.api import Adapter, Carry, Reduced

_WORD = ctypes.sizeof(ctypes.c_size_t)
_CAPACITY = 73
_SEED = 1_234_567_891  # a std::minstd_rand0's whole state is one word, which begins as its seed


def _word(address: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(address)


def _native_index(index: Any) -> int:
    return _word(id(index) + object.__basicsize__).value  # where pybind11 keeps it


def _words(memory: int, address: int, count: int) -> list[int]:
    """None of them if `address` is some other number."""
    try:
        return memoryview(os.pread(memory, count * _WORD, address)).cast("L").tolist()
    except (OSError, OverflowError, TypeError):
        return []


def _measure() -> tuple[int, int]:
    """The place of an index's pointer to its graph, and of the stream in that."""
    specimen = hnswlib.Index("l2", 1)
    specimen.init_index(_CAPACITY, random_seed=_SEED)
    with open("/proc/self/mem", "rb", 0) as memory:
        for field, address in enumerate(_words(memory.fileno(), _native_index(specimen), 16)):
            graph = _words(memory.fileno(), address, 128)
            if _CAPACITY not in graph[:2]:  # or it could be some block that lies just before it
                continue
            for place in range(len(graph) - 1):
                if graph[place : place + 2] == [_SEED, _SEED + 1]:  # a second stream follows it
                    return field * _WORD, place * _WORD
    raise LookupError("an index's random stream is not where it used to be")


_GRAPH, _STREAM = _measure()


def _stream(index: Any) -> ctypes.c_size_t | None:
    graph = _word(_native_index(index) + _GRAPH).value
    return _word(graph + _STREAM) if graph else None


def _fill(index: Any, state: tuple[Any, int]) -> None:
    index.__setstate__(state[0])
    if (stream := _stream(index)) is not None:
        stream.value = state[1]


class Hnswlib(Adapter):
    module = "hnswlib"

    def handles(self, cls: type) -> bool:
        return cls is hnswlib.Index

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if (stream := _stream(obj)) is None:
            return None
        state = obj.__getstate__(), stream.value
        return copyreg.__newobj__, (type(obj),), state, None, None, _fill  # type: ignore[attr-defined]


ADAPTER = Hnswlib()
