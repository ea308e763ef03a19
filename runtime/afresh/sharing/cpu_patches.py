"""Changing the live context's dicts, arrays and tensors in place, as a %%cpu cell changed its own.

NumPy and PyTorch are used only through their objects, so neither is imported here.
"""

import array
import contextlib
import ctypes
import sys
from collections.abc import Iterator
from typing import Any

from afresh import _native
from afresh.pickling.patches import Patch
from afresh.process.link import pack_spans
from afresh.trials.watch import is_same
from afresh.util.errors import ignoring_warnings


def is_a(cls: type, module: str, name: str) -> bool:
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


def _edit_dict(table: dict[Any, Any], edits: tuple[list[Any], list[Any]]) -> None:
    for key in edits[0]:
        table.pop(key, None)
    table.update(edits[1])


def of_dict(table: dict[Any, Any], old: list[Any], replaced: dict[int, Any]) -> Patch | None:
    """`old` has its keys and values by turns. None if nothing has changed.

    The other entries are left alone, since the live context's may hold what could not cross.
    """
    before = dict(zip(old[::2], old[1::2], strict=True))
    removed = [key for key in before if key not in table]
    staying = [key for key in before if key in table]
    in_order = (old is new or is_same(old, new) for old, new in zip(staying, table, strict=False))
    moved = next((n for n, is_kept in enumerate(in_order) if not is_kept), len(staying))
    removed += staying[moved:]
    changed = [
        (key, value)
        for position, (key, value) in enumerate(table.items())
        if position >= moved or id(value) in replaced or not is_same(before[key], value)
    ]
    return ((removed, changed), _edit_dict) if removed or changed else None


def _plain(obj: Any) -> Any:
    ndarray = sys.modules["numpy"].ndarray
    return ndarray.view(obj, ndarray)


def _is_shared_with_a_file(obj: Any) -> bool:
    """Writes to it have reached the live context already."""
    return is_a(type(obj), "numpy", "memmap") and obj.mode not in ("c", None)


def _array_state(obj: Any) -> object:
    if _is_shared_with_a_file(obj):
        return None
    plain = _plain(obj)
    if plain.dtype.hasobject:
        return plain.tolist()
    dense = plain if plain.flags.forc else plain.copy()
    return _native.hash_spans(pack_spans([(dense.ctypes.data, dense.nbytes)]))


def frame_of(obj: Any) -> tuple[Any, ...]:
    """What must be as it was, for an array to be changed in place."""
    return obj.dtype, obj.size


@contextlib.contextmanager
def _writeable(obj: Any, afterwards: bool) -> Iterator[None]:
    obj.flags.writeable = True
    try:
        yield
    finally:
        obj.flags.writeable = afterwards


def _fill_array(obj: Any, state: tuple[Any, tuple[int, ...], bool]) -> None:
    values, shape, is_writeable = state
    if obj.shape != shape and not obj.flags.forc:
        with ignoring_warnings():  # it is deprecated, but nothing else reshapes a view with gaps
            obj.shape = shape
    elif obj.shape != shape:
        sys.modules["numpy"].ndarray.resize(obj, shape, refcheck=False)  # of the same size
    # A view may refuse, if what it shows is read-only. That has a patch of its own.
    with contextlib.suppress(ValueError), _writeable(obj, is_writeable):
        if values is not None:
            _plain(obj)[...] = values


def of_array(obj: Any) -> Patch:
    values = None if _is_shared_with_a_file(obj) else _plain(obj).copy()
    return (values, obj.shape, obj.flags.writeable), _fill_array


def is_dense(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    is_unusual = is_wrapper or tensor.is_quantized or tensor.is_nested
    is_lazy = torch.nn.parameter.is_lazy(tensor)
    return tensor.layout is torch.strided and tensor.is_cpu and not (is_unusual or is_lazy)


def storage_of(tensor: Any) -> Any:
    return tensor.untyped_storage()


def gradient_of(tensor: Any) -> Any:
    return tensor.grad if tensor.is_leaf else None


_TENSOR_FIELDS = "grad", "_backward_hooks", "_post_accumulate_grad_hooks"


def _tensor_state(tensor: Any) -> tuple[Any, ...]:
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    names = _TENSOR_FIELDS if tensor.is_leaf else ()
    fields = {name: getattr(tensor, name, None) for name in names}
    return storage_of(tensor), tensor.dtype, place, tensor.requires_grad and tensor.is_leaf, fields


def _fill_tensor(tensor: Any, state: tuple[Any, ...]) -> None:
    storage, dtype, place, requires_grad, fields = state
    is_leaf = tensor.is_leaf
    if is_leaf and not requires_grad:
        tensor.requires_grad = False
    if (storage._cdata, dtype, place) != (storage_of(tensor)._cdata, *_tensor_state(tensor)[1:3]):
        tensor.data = sys.modules["torch"].empty(0, dtype=dtype, device="cpu").set_(storage, *place)
    if is_leaf:
        tensor.requires_grad = requires_grad
        for name, value in fields.items():
            if getattr(tensor, name, None) is not value:
                setattr(tensor, name, value)


def _fill_storage(storage: Any, data: bytes) -> None:
    if storage.nbytes() != len(data):
        storage.resize_(len(data))
    ctypes.memmove(storage.data_ptr(), data, len(data))


def _fill_generator(generator: Any, state: Any) -> None:
    generator.set_state(state)


def _fill_items(items: Any, values: Any) -> None:
    array.array.__setitem__(items, slice(None), values)


def own_state(obj: Any) -> tuple[object, object] | None:
    """For what `patch_by_hand` knows: what must not change for that to work, and the rest."""
    cls = type(obj)
    if is_a(cls, "numpy", "ndarray"):
        return (str(obj.dtype), obj.size), (obj.shape, obj.flags.writeable, _array_state(obj))
    if is_a(cls, "torch", "Tensor") and is_dense(obj):
        return (cls,), _tensor_state(obj)
    if is_a(cls, "torch", "UntypedStorage") and obj.device.type == "cpu":
        return (), _native.hash_spans(pack_spans([(obj.data_ptr(), obj.nbytes())]))
    if is_a(cls, "torch", "Generator") and obj.device.type == "cpu":
        return (), obj.get_state().tolist()
    return ((), _native.digest(obj)) if issubclass(cls, array.array) else None


def patch_by_hand(obj: Any) -> Patch:
    cls = type(obj)
    if is_a(cls, "numpy", "ndarray"):
        return of_array(obj)
    if is_a(cls, "torch", "Tensor"):
        return _tensor_state(obj), _fill_tensor
    if is_a(cls, "torch", "UntypedStorage"):
        return bytes((ctypes.c_char * obj.nbytes()).from_address(obj.data_ptr())), _fill_storage
    if is_a(cls, "torch", "Generator"):
        return obj.get_state(), _fill_generator
    return array.array(obj.typecode, obj), _fill_items
