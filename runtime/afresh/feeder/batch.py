"""One array's part of a batch."""

from typing import Any

import numpy as np

from afresh import _native
from afresh.feeder.sources import TYPE_CODES, Array, Source

HOST = -1  # in place of a device's number
_DLPACK_CPU = 1
_KINDS = {code: name.rstrip("0123456789") for name, code in TYPE_CODES.items()}


class Batch(_native.Slice):
    """A dense DLPack array. Its memory is not reused while it, or any array made from it, lives."""

    __slots__ = ()

    @property
    def dtype(self) -> str:
        code, bits = self._type
        return "bool" if _KINDS[code] == "bool" else f"{_KINDS[code]}{bits}"

    @property
    def device(self) -> str:
        kind, number = self.__dlpack_device__()
        return "cpu" if kind == _DLPACK_CPU else f"cuda:{number}"

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<Batch {self.dtype}{list(self.shape)} on {self.device}: use from_dlpack>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.dtype == "bfloat16":
            raise TypeError("NumPy has no bfloat16: use torch.from_dlpack or jax.numpy.from_dlpack")
        if self.device == "cpu":
            array = np.from_dlpack(self)
        elif copy is False:
            raise ValueError(f"a batch on {self.device} cannot reach NumPy without a copy")
        else:
            array, copy = np.frombuffer(self.tobytes(), self.dtype).reshape(self.shape), True
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __reduce__(self) -> tuple[Any, ...]:
        """It comes back on the host."""
        return _rebuild, (self.tobytes(), self.shape, self.dtype, self._type[1] // 8)


def _rebuild(data: bytes, shape: tuple[int, ...], dtype: str, item_size: int) -> Batch:
    array = np.frombuffer(data, f"V{item_size}").reshape(shape)
    source = Source(array.ctypes.data, shape, array.strides, item_size, 0, TYPE_CODES[dtype], dtype)
    order = np.arange(len(array), dtype=np.int64)
    pipeline = _native.Pipeline(Batch, (source,), array, len(array), 1, 0, HOST)
    pipeline.start(order, order.ctypes.data, 0)
    batch: Batch = (pipeline.take(0) or ())[0]
    return batch
