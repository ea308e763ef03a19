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


@dataclass
class MemoryPointer:
    owner: np.ndarray
    ptr: int

    def __add__(self, offset):
        return MemoryPointer(self.owner, self.ptr + offset)


class ndarray:
    def __init__(self, shape, dtype, memptr, strides):
        offset = memptr.ptr - memptr.owner.ctypes.data
        self._values = np.ndarray(shape, dtype, memptr.owner, offset, strides)
        self.data, self.base, self.device = memptr, None, Device()
        for name in ("shape", "dtype", "strides", "nbytes", "flags"):
            setattr(self, name, getattr(self._values, name))

    def __reduce__(self):
        raise AssertionError("CuPy's own pickling would go back to the device")

    def _view(self, values):
        view = _wrap(values, self.data.owner)
        view.base = self.base or self
        return view

    def __getitem__(self, index):
        return self._view(self._values[index])

    def __setitem__(self, index, value):
        self._values[index] = value

    @property
    def T(self):
        return self._view(self._values.T)

    def get(self):
        return self._values.copy()


def _wrap(values, owner):
    return ndarray(
        values.shape, values.dtype, MemoryPointer(owner, values.ctypes.data), values.strides
    )


def asarray(values):
    if os.environ.get("FAKE_CUPY_FULL"):
        raise MemoryError("out of memory")
    values = np.array(values)
    return _wrap(values, values)


cuda = SimpleNamespace(Device=Device)
