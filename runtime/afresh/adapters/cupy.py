"""CuPy. All of its arrays are on a device."""

from typing import Any

import cupy
import numpy as np

from afresh.adapters import Adapter, Carry, Reduced
from afresh.adapters.transfer import Homecoming, Pickled, as_numpy, same

PooledMemory = cupy.cuda.memory.PooledMemory

_homecoming = Homecoming("CuPy", "Those that did not are NumPy or SciPy arrays.")


def _place(device: int, upload: Any, values: Any) -> Any:
    def on_device() -> Any:
        with cupy.cuda.Device(device):
            return upload(values)

    return _homecoming.attempt(f"GPU {device}", on_device, lambda: values)


def _view(block: Any, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    if isinstance(block, np.ndarray):
        return np.ndarray(shape, dtype, block, offset, strides)
    with block.device:
        return cupy.ndarray(shape, dtype, block.data + offset, strides)


def _reduce_memory(memory: Any, carry: Carry) -> Reduced:
    """An allocation comes back as an array of bytes, for the arrays that are views of it."""
    if not carry.keeps(memory):
        carry.release("CuPy device memory")
    with cupy.cuda.Device(memory.device_id):
        values = cupy.ndarray((memory.size,), "uint8", cupy.cuda.MemoryPointer(memory, 0)).get()
    return _place, (memory.device_id, _upload, Pickled(as_numpy(memory, values, carry)))


def _upload(values: Any) -> Any:
    return cupy.asarray(values)


def _reduce_array(array: Any, carry: Carry) -> Reduced:
    if not carry.keeps(array):
        carry.move(array.nbytes, on_device=True, to="NumPy")
        return as_numpy(array, array.get(), carry)
    memory = array.data.mem
    if array.size and isinstance(memory, PooledMemory):
        offset = array.data.ptr - memory.ptr
        return _view, (memory, offset, array.shape, array.dtype, array.strides)
    # Borrowed memory may not know its size.
    return _place, (array.device.id, _upload, Pickled(as_numpy(array, array.get(), carry)))


def _reduce_sparse(matrix: Any, carry: Carry) -> Reduced:
    if carry.keeps(matrix):
        return _place, (matrix.data.device.id, type(matrix), matrix.get())
    size = sum(part.nbytes for part in vars(matrix).values() if isinstance(part, cupy.ndarray))
    carry.move(size, on_device=True, to="SciPy")
    return same, (matrix.get(),)


class CuPy(Adapter):
    module = "cupy"

    def handles(self, cls: type) -> bool:
        home = str(cls.__module__)
        is_sparse = home.startswith("cupyx.scipy.sparse") and hasattr(cls, "get")
        return (
            issubclass(cls, (cupy.ndarray, PooledMemory))
            or is_sparse
            or home.startswith("cupy.random")
        )

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, cupy.ndarray):
            return _reduce_array(obj, carry)
        if isinstance(obj, PooledMemory):
            return _reduce_memory(obj, carry)
        if type(obj).__module__.startswith("cupy.random"):
            carry.release("a CuPy random generator")  # its state is behind a raw device pointer
        return _reduce_sparse(obj, carry)

    def finish(self) -> list[str]:
        return _homecoming.problems()


ADAPTER = CuPy()
