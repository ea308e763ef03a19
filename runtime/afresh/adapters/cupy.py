"""CuPy. All of its arrays are on a device."""

from typing import Any

import cupy
import numpy as np

from afresh.adapters import Adapter, Carry, Reduced
from afresh.adapters.transfer import Homecoming, Pickled, as_numpy, same

_homecoming = Homecoming("CuPy", "Those that did not are NumPy or SciPy arrays.")


def _place(device: int, upload: Any, values: Any) -> Any:
    def on_device() -> Any:
        with cupy.cuda.Device(device):
            return upload(values)

    return _homecoming.attempt(f"GPU {device}", on_device, lambda: values)


def _array(values: Any, transposed: bool, device: int) -> Any:
    return _place(device, cupy.asarray, np.asarray(values).T if transposed else np.asarray(values))


def _view(base: Any, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    if isinstance(base, np.ndarray):
        return np.ndarray(shape, dtype, base, offset, strides)
    with base.device:
        return cupy.ndarray(shape, dtype, base.data + offset, strides)


def _reduce_array(array: Any, carry: Carry) -> Reduced:
    if not carry.keeps(array):
        carry.move(array.nbytes, on_device=True, to="NumPy")
        return as_numpy(array, array.get(), carry)
    base = array.base
    if isinstance(base, cupy.ndarray) and (base.flags.c_contiguous or base.flags.f_contiguous):
        offset = array.data.ptr - base.data.ptr
        return _view, (base, offset, array.shape, array.dtype, array.strides)
    transposed = array.flags.f_contiguous and not array.flags.c_contiguous
    values = as_numpy(array, (array.T if transposed else array).get(), carry)
    return _array, (Pickled(values), transposed, array.device.id)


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
        return issubclass(cls, cupy.ndarray) or is_sparse or home.startswith("cupy.random")

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, cupy.ndarray):
            return _reduce_array(obj, carry)
        if type(obj).__module__.startswith("cupy.random"):
            carry.release("a CuPy random generator")  # its state is behind a raw device pointer
        return _reduce_sparse(obj, carry)

    def finish(self) -> list[str]:
        return _homecoming.problems()


ADAPTER = CuPy()
