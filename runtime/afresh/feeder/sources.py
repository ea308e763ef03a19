"""Checking the user's arrays, and describing their memory to the pipeline."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]

MAX_RANK = 32
# DLPack's type codes, by the names that NumPy and PyTorch share.
TYPE_CODES = {
    **dict.fromkeys(("int8", "int16", "int32", "int64"), 0),
    **dict.fromkeys(("uint8", "uint16", "uint32", "uint64"), 1),
    **dict.fromkeys(("float16", "float32", "float64"), 2),
    "bfloat16": 4,
    **dict.fromkeys(("complex64", "complex128"), 5),
    "bool": 6,
}


class Source(NamedTuple):
    """In the order that the native pipeline reads."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    item_size: int
    swap_size: int
    type_code: int
    type_name: str

    @property
    def row_size(self) -> int:
        return self.item_size * math.prod(self.shape[1:])


def _is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def type_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.") if _is_tensor(array) else str(array.dtype.name)


def accept(value: Any, name: str) -> Any:
    """A NumPy array or a CPU tensor. One that is already either is returned as it is."""
    if _is_tensor(value):
        if value.device.type != "cpu":
            raise ValueError(f"{name} is on {value.device}: feed reads host memory, so use .cpu()")
        if value.layout != sys.modules["torch"].strided:
            raise TypeError(f"{name} is a sparse tensor: use .to_dense()")
        return value.resolve_conj().resolve_neg()
    if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError(f"{name} is a masked array, and batches have no mask: use .filled()")
    if isinstance(value, tuple) and any(getattr(item, "ndim", 0) for item in value):
        raise TypeError(f"{name} is a tuple of arrays: give them as separate arguments")
    try:
        array = value if isinstance(value, np.ndarray) else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} cannot be read as an array: {error}") from None
    if array.ndim == 0 and array is not value:
        hint = ": give batch_size by name" if isinstance(value, int) else ""
        raise TypeError(f"{name} is of type {type(value).__name__}, not an array of rows{hint}")
    return array


def view(array: Any) -> Array:
    """A plain NumPy view, which keeps the memory where it is. bfloat16 tensors appear as int16."""
    if not _is_tensor(array):
        return np.asarray(array)[...]
    tensor = array.detach()
    if type_name(tensor) == "bfloat16":
        tensor = tensor.view(sys.modules["torch"].int16)
    return np.asarray(tensor.numpy())


def _check(array: Any, name: str) -> None:
    if getattr(array.dtype, "kind", None) == "O":
        raise TypeError(
            f"{name} is an object array: feed needs numbers in rows of one shape, "
            "such as np.stack(rows) or .astype('float32') gives"
        )
    if type_name(array) not in TYPE_CODES:
        raise TypeError(f"{name} has dtype {array.dtype}, but feed takes only numbers and bool")
    if not 1 <= array.ndim <= MAX_RANK:
        raise ValueError(f"{name} has {array.ndim} dimensions, but feed needs 1 to {MAX_RANK}")


def describe(arrays: tuple[Any, ...]) -> tuple[tuple[Source, ...], list[Array]]:
    """Where the arrays are now, and the views to hold for as long as that is relied on."""
    sources, views = [], []
    for number, array in enumerate(arrays, 1):
        _check(array, f"array {number}")
        plain, name = view(array), type_name(array)
        number_size = plain.itemsize // 2 if plain.dtype.kind == "c" else plain.itemsize
        swap_size = 0 if plain.dtype.isnative else number_size
        layout = plain.shape, plain.strides, plain.itemsize, swap_size
        sources.append(Source(plain.ctypes.data, *layout, TYPE_CODES[name], name))
        views.append(plain)
    lengths = [source.shape[0] for source in sources]
    if len(set(lengths)) > 1:
        listed = ", ".join(f"array {n} has {rows:,}" for n, rows in enumerate(lengths, 1))
        raise ValueError(f"the arrays must have the same number of rows, but {listed}")
    return tuple(sources), views
