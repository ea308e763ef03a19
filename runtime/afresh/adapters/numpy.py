"""NumPy. An array is either a block of memory or a view of one, so views stay views."""

import copyreg
import mmap
import sys
from types import FunctionType
from typing import Any

import numpy as np

from afresh import _native
from afresh.adapters.buffers import CTYPES_DATA, plain_owner
from afresh.adapters.mappings import mapped_bytes, mapping_around
from afresh.plugins.api import Adapter, Carry, Contents, Reduced
from afresh.plugins.transfer import Pickled

Array = np.ndarray[Any, Any]


def _address(array: Array) -> int:
    return int(np.ndarray.__array_interface__.__get__(array)["data"][0])


def _extent(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """How far the array reaches below its first item, and its whole span, in bytes."""
    if 0 in shape:
        return 0, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + itemsize


def _layout(array: Array) -> tuple[Any, ...]:
    dtype = array.dtype
    # As text where that says it all: a shared dtype object would tie unrelated arrays together.
    simple = (
        dtype.kind in "biufcSUMm"
        and dtype.metadata is None
        and np.dtype(dtype.str).num == dtype.num
    )
    return array.shape, dtype.str if simple else dtype, array.strides, array.flags.writeable


def _view(cls: type[Array], buffer: Any, offset: int, layout: tuple[Any, ...]) -> Array:
    shape, dtype, strides, writeable = layout
    # Such an array exports no buffer, or only one that is read-only.
    if isinstance(buffer, np.ndarray) and not (
        buffer.flags.forc and buffer.flags.writeable >= writeable
    ):
        below, size = _extent(buffer.shape, buffer.strides, buffer.itemsize)
        buffer, offset = _lend(buffer, -below, (size,), np.dtype(np.uint8)), offset + below
    elif not isinstance(buffer, (np.ndarray, bytes, mmap.mmap, memoryview, CTYPES_DATA)):
        buffer = np.frombuffer(buffer, np.uint8)  # which stops it from being resized
    array = np.ndarray.__new__(cls, shape, dtype, buffer, offset, strides)
    if not writeable:
        array.flags.writeable = False
    return array


class _Memory:
    """Memory under an array, described as another."""

    def __init__(self, base: Array, interface: dict[str, Any]) -> None:
        self.base = base
        self.__array_interface__ = interface


def _lend(base: Array, offset: int, shape: Any, dtype: Any, strides: Any = None) -> Array:
    """A view that NumPy's constructor would refuse to make."""
    interface = {"shape": shape, "strides": strides, "data": (_address(base) + offset, False)}
    return np.asarray(_Memory(base, interface | {"typestr": dtype.str, "descr": dtype.descr}))


def _allocate(cls: type[Array], layout: tuple[Any, ...]) -> tuple[Array, int]:
    shape, dtype, strides, writeable = layout
    itemsize = np.dtype(dtype).itemsize
    below, size = _extent(shape, strides, itemsize)
    if below == 0 and size == itemsize * int(np.prod(shape)):
        array = np.ndarray.__new__(cls, shape, dtype, strides=strides if size else None)
        array.flags.writeable = writeable
    else:
        array = _view(cls, np.empty(size, np.uint8), below, layout)
    return array, _address(array) - below


def _object_view(cls: type[Array], base: Array, offset: int, layout: tuple[Any, ...]) -> Array:
    shape, dtype, strides, writeable = layout
    view = _lend(base, offset, shape, np.dtype(dtype), strides)
    if not writeable:
        view.flags.writeable = False
    return view if cls is np.ndarray else view.view(cls)


def _in_memory_order(array: Array) -> Array:
    return np.ndarray.transpose(array, np.argsort(array.strides, kind="stable")[::-1])


def _slice_of(whole: Array, offset: int, shape: Any, strides: Any) -> Array:
    """A view whose items are evenly spaced in memory."""
    order = np.argsort(-np.abs(strides), kind="stable").tolist()
    moving = [axis for axis in order if shape[axis] > 1]
    step = (strides[moving[-1]] if moving else 0) // whole.itemsize or 1
    items = np.asarray(whole).reshape(-1)[offset // whole.itemsize :: step][: int(np.prod(shape))]
    view = items.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    if any(view.strides[axis] != strides[axis] for axis in moving):
        raise TypeError("cannot pickle a view of strings that are unevenly spaced")
    return view


def _string_view(cls: type[Array], base: Array, offset: int, layout: tuple[Any, ...]) -> Array:
    """Its strings are kept by the very dtype object of its base."""
    shape, _, strides, writeable = layout
    whole = _in_memory_order(base)
    try:
        view = np.ndarray.__new__(cls, shape, base.dtype, whole, offset, strides)
    except TypeError:  # from NumPy 2.5
        view = _slice_of(whole, offset, shape, strides).view(type=cls)
    view.flags.writeable = writeable
    return view


def _blank_objects(cls: type[Array], layout: tuple[Any, ...]) -> Array:
    shape, dtype, strides, _ = layout
    return np.ndarray.__new__(cls, shape, dtype, strides=strides)


def _fill_objects(array: Array, state: tuple[Array, bool, Any]) -> None:
    items, writeable, attributes = state
    np.ndarray.view(array, np.ndarray)[...] = items
    array.flags.writeable = writeable
    _set_attributes(array, attributes)


def _reduce_objects(array: Array) -> Reduced | None:
    """Pickle would lose the order of its axes in memory, which its views depend on."""
    is_plain = type(array) is np.ndarray and array.flags.forc and array.flags.writeable
    if is_plain or not array.size or not _in_memory_order(array).flags.forc:
        return None
    state = np.array(array, order="C"), array.flags.writeable, _attributes(array)
    return _blank_objects, (type(array), _layout(array)), state, None, None, _fill_objects


def _reduce_object_view(view: Array, top: Array) -> Reduced | None:
    if not view.size:
        return None
    if not _in_memory_order(top).flags.forc:
        raise TypeError("cannot pickle a view of objects that are scattered in memory")
    make = _string_view if top.dtype.kind == "T" else _object_view
    recipe = type(view), top, _address(view) - _address(top), _layout(view)
    if make is _string_view:
        make(*recipe)  # so that a failure releases it, and does not stop the reset
    return make, recipe


def _top(array: Array) -> Array:
    """The last array in the chain of bases. as_strided puts a plain object into that chain."""
    while True:
        base = array.base
        if type(base).__name__ in ("DummyArray", "_Memory"):
            base = base.base  # type: ignore[union-attr]
        if not isinstance(base, np.ndarray):
            return array
        array = base


def _as_class(array: Array, cls: type[Array]) -> Array:
    return array if type(array) is cls else np.ndarray.view(array, cls)


def _reduce_block(array: Array, address: int, size: int, carry: Carry) -> Reduced:
    """Memory is made before anything is loaded, when the user's classes may not exist."""
    cls, borrowed = type(array), array.base is not None
    made = cls if cls.__module__.partition(".")[0] == "numpy" else np.ndarray
    block = carry.memory(array, address, size, _allocate, made, _layout(array), borrowed=borrowed)
    return block if made is cls else (_as_class, (Pickled(block), cls))


def _reduce_top(array: Array, carry: Carry) -> Reduced:
    cls, base, layout = type(array), array.base, _layout(array)
    below, size = _extent(array.shape, array.strides, array.itemsize)
    address = _address(array) - below
    if base is None or not size:
        return _reduce_block(array, address, size, carry)
    owner = plain_owner(base)
    if isinstance(owner, mmap.mmap):
        if owner.closed:
            carry.release("a closed memmap")
        if mapping_around(address, size, carry) is None:  # it is private, and on no file
            owner = None
    if owner is not None:
        return _view, (cls, owner, _address(array) - _native.buffer_address(owner), layout)
    lender = carry.lender(address, size)
    if lender is None and _may_be_on_a_file(base):
        lender = mapped_bytes(address, size, carry)
    if lender is not None:
        return _view, (cls, lender, below, layout)
    return _reduce_block(array, address, size, carry)


def _may_be_on_a_file(base: object) -> bool:
    """A framework's tensors are copied wherever they lie, and its arrays must follow them."""
    home = type(base).__module__.partition(".")[0]
    return home == "pyarrow" or isinstance(base, (memoryview, CTYPES_DATA))


def _record(cls: type, array: Array, offset: int, dtype: Any) -> Any:
    dtype = dtype if cls is np.void else np.dtype((cls, dtype))
    return _view(np.ndarray, array, offset, ((), dtype, (), True))[()]


def _read_only_record(cls: type, array: Array, offset: int, dtype: Any) -> Any:
    dtype = dtype if cls is np.void else np.dtype((cls, dtype))
    return _view(np.ndarray, array, offset, ((), dtype, (), False))[()]


def _reduce_record(record: Any) -> Reduced | None:
    """One row of a structured array. Unlike other scalars, it is a view."""
    if not isinstance(record.base, np.ndarray) or record.dtype.hasobject:
        return None
    top = _top(record.base)
    if _pickles_itself(type(top)):
        return None
    offset = _address(np.asarray(record)) - _address(top)
    if not 0 <= offset < top.nbytes:
        return None
    make = _record if record.flags.writeable else _read_only_record
    return make, (type(record), top, offset, record.dtype)


def _attributes(array: Array) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Those of a subclass: in its __dict__, and in its slots."""
    if type(array) is np.ndarray:
        return None
    names = copyreg._slotnames(type(array))  # type: ignore[attr-defined]
    slots = {name: getattr(array, name) for name in names if hasattr(array, name)}
    entries = getattr(array, "__dict__", {})
    return (entries, slots) if entries or slots else None


def _set_attributes(array: Array, attributes: Any) -> None:
    entries, slots = attributes or ({}, {})
    getattr(array, "__dict__", {}).update(entries)
    for name, value in slots.items():
        object.__setattr__(array, name, value)


def _pickles_itself(cls: type) -> bool:
    """It is a singleton, or has native fields that only its own pickling knows."""
    hooks = (vars(base).get("__reduce__") for base in cls.__mro__[: cls.__mro__.index(np.ndarray)])
    return cls.__name__ == "MaskedConstant" or any(
        hook and type(hook) is not FunctionType for hook in hooks
    )


class NumPy(Adapter):
    module = "numpy"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, np.void) or (
            issubclass(cls, np.ndarray) and not _pickles_itself(cls)
        )

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, np.void):
            return _reduce_record(obj)
        top, cls = _top(obj), type(obj)
        reduced: Reduced | None
        if obj.dtype.hasobject or top.dtype.hasobject or obj.dtype.kind == "T":
            if top is obj:
                return _reduce_objects(obj)
            reduced = _reduce_object_view(obj, top)
        elif top is obj:
            reduced = _reduce_top(obj, carry)
        elif not obj.size:
            return None
        elif type(top) is not np.ndarray and _pickles_itself(type(top)):
            carry.release(f"a view of a {type(top).__name__}")
        else:
            reduced = _view, (cls, top, _address(obj) - _address(top), _layout(obj))
        if reduced and (attributes := _attributes(obj)):
            return *reduced, attributes, None, None, _set_attributes
        return reduced

    def contents(self, obj: Any) -> Contents | None:
        if not issubclass(type(obj), np.ndarray):
            return None
        top, mask = _top(obj), [obj._mask] if type(obj).__name__ == "MaskedArray" else []
        if top is not obj:
            return Contents(parts=[top, *mask], state=mask)
        if isinstance(obj, np.memmap) and obj.mode != "c":  # its writes reach the file
            return Contents()
        below, size = _extent(obj.shape, obj.strides, obj.itemsize)
        return Contents(parts=mask, state=mask, memory=(_address(obj) - below, size))

    def save_settings(self) -> Any:
        printing: Any = np.get_printoptions()
        printing.pop("override_repr", None)
        # NumPy imports its random module on first use, and seeds it then.
        state = np.random.get_state(legacy=False) if "numpy.random" in sys.modules else None
        return state, np.geterr(), np.geterrcall(), printing, np.getbufsize()

    def restore_settings(self, settings: Any) -> None:
        state, errors, on_error, printing, buffer_size = settings
        if state:
            if np.random.get_state(legacy=False)["bit_generator"] != state["bit_generator"]:
                np.random.mtrand.set_bit_generator(getattr(np.random, state["bit_generator"])())
            np.random.set_state(state)
        np.seterr(**errors)
        np.seterrcall(on_error)
        np.set_printoptions(**printing)
        np.setbufsize(buffer_size)  # which decides how some sums are rounded

    def reseed(self) -> None:
        if "numpy.random" in sys.modules:
            np.random.seed()


ADAPTER = NumPy()
