"""The little of CuPy that its adapter uses, on host memory. FAKE_CUPY_FULL makes uploads fail."""

import contextlib
import os
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np


@dataclass
class Device(contextlib.AbstractContextManager):
    id: int = 0

    def __exit__(self, *_):
        return None


class PooledMemory:
    device_id = 0

    def __init__(self, size):
        self.bytes = np.empty(size, np.uint8)
        self.ptr, self.size = self.bytes.ctypes.data, size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class ndarray:
    def __init__(self, shape, dtype, memptr, strides=None):
        memory = memptr.mem
        self._values = np.ndarray(shape, dtype, memory.bytes, memptr.ptr - memory.ptr, strides)
        self.data, self.device = memptr, Device()
        for name in ("shape", "dtype", "strides", "nbytes", "size"):
            setattr(self, name, getattr(self._values, name))

    def __reduce__(self):
        raise AssertionError("CuPy's own pickling would go back to the device")

    def __getitem__(self, index):
        view = self._values[index]
        start = self.data + (view.ctypes.data - self.data.ptr)
        return ndarray(view.shape, view.dtype, start, view.strides)

    def __setitem__(self, index, value):
        self._values[index] = value

    def get(self):
        return self._values.copy()


def asarray(values):
    if os.environ.get("FAKE_CUPY_FULL"):
        raise MemoryError("out of memory")
    values = np.array(values)
    start = MemoryPointer(PooledMemory(values.nbytes), 0)
    array = ndarray(values.shape, values.dtype, start, values.strides)
    array[...] = values
    return array


cuda = SimpleNamespace(
    Device=Device, MemoryPointer=MemoryPointer, memory=SimpleNamespace(PooledMemory=PooledMemory)
)
