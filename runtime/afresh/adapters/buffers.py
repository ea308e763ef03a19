"""memoryviews, and what the adapters of other views share: finding whose memory a view is on."""

import array
import bisect
import ctypes
import gc
import io
import math
import mmap
import weakref
from typing import Any

from afresh import _native
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled

CTYPES_DATA: Any = ctypes.Array.__base__
_BYTES_IO_BUFFER = type(io.BytesIO().getbuffer().obj)
_OWNERS = bytes, bytearray, array.array, mmap.mmap, _BYTES_IO_BUFFER
_Layout = tuple[str, tuple[int, ...], tuple[int, ...], bool]  # format, shape, strides, read-only


def exporter_beneath(view: Any) -> Any:
    """The object that a memoryview or a ctypes object was made on. None for anything else."""
    if type(view) is memoryview:
        return view.obj
    if not isinstance(view, CTYPES_DATA) or view._b_needsfree_:
        return None
    if view._b_base_ is not None:  # what a pointer leads to is not inside it
        return None if isinstance(view._b_base_, ctypes._Pointer) else view._b_base_
    held = view._objects.values() if type(view._objects) is dict else [view._objects]
    return next((part.obj for part in held if type(part) is memoryview), None)


def plain_owner(view: Any) -> Any:
    """The object of Python's own that has the memory, if there is one. It crosses by value."""
    while (beneath := exporter_beneath(view)) is not None:
        view = beneath
    is_owner = isinstance(view, _OWNERS) or (isinstance(view, CTYPES_DATA) and view._b_needsfree_)
    return view if is_owner else None


_exporters: weakref.WeakKeyDictionary[Carry, list[Any]] = weakref.WeakKeyDictionary()


def _part(exporter: Any, offset: int, size: int) -> memoryview:
    return memoryview(exporter).cast("B")[offset : offset + size]


def _part_of_exporter(address: int, size: int, carry: Carry) -> object | None:
    if carry not in _exporters:
        found = *carry.instances(bytearray), *carry.instances(array.array)
        _exporters[carry] = sorted(found, key=_native.buffer_address)
    if not (index := bisect.bisect(_exporters[carry], address, key=_native.buffer_address)):
        return None
    exporter = _exporters[carry][index - 1]
    offset = address - _native.buffer_address(exporter)
    is_inside = offset + size <= memoryview(exporter).nbytes
    return Pickled((_part, (exporter, offset, size))) if is_inside else None


def lent_bytes(address: int, size: int, carry: Carry) -> object | None:
    """For a native view that hides its exporter: what unpickles as a buffer on the carried one."""
    return _part_of_exporter(address, size, carry) or carry.lender(address, size)


def _layout(view: memoryview) -> _Layout:
    return view.format, view.shape or (), view.strides or (), view.readonly


def _rows(whole: memoryview, first: int, step: int, count: int) -> memoryview:
    return whole[first::step][:count]


def _memory_view(exporter: Any, offset: int, layout: _Layout) -> memoryview:
    """One can only be sliced along its first axis, and cast only while it is contiguous."""
    form: Any
    form, shape, strides, readonly = layout
    view = memoryview(exporter)
    own_form, own_shape, own_strides, _ = _layout(view)
    if (own_form, own_shape, own_strides, offset) == (form, shape, strides, 0):
        pass
    elif 0 in shape and len(shape) == 1 and own_form != form:
        view = memoryview(b"" if readonly else bytearray()).cast(form)
    elif not shape:
        view = view.cast("B")[offset:][: memoryview(b"").cast(form).itemsize].cast(form, ())
    elif (
        own_shape
        and (own_form, own_shape[1:], own_strides[1:]) == (form, shape[1:], strides[1:])
        and not (offset % own_strides[0] or strides[0] % own_strides[0])
    ):
        first = offset // own_strides[0] if shape[0] else 0
        view = _rows(view, first, strides[0] // own_strides[0], shape[0])
    else:
        row = memoryview(b"").cast(form).itemsize * math.prod(shape[1:])
        reach = (shape[0] - 1) * strides[0]
        span = view.cast("B")[offset + min(reach, 0) :][: abs(reach) + row]
        view = span.cast(form, (len(span) // row, *shape[1:]))[:: strides[0] // row]
    return view.toreadonly() if readonly else view


def _released_view() -> memoryview:
    with memoryview(b"") as view:
        return view


def _reduce_memory_view(view: memoryview) -> Reduced:
    try:
        exporter, layout = view.obj, _layout(view)
    except ValueError:
        return _released_view, ()
    address = _native.buffer_address(view)
    recipe = exporter, address - _native.buffer_address(exporter), layout
    again = _memory_view(*recipe)
    if view.nbytes and (_native.buffer_address(again), _layout(again)) != (address, layout):
        raise TypeError("cannot pickle a view that its buffer would no longer give")
    return _memory_view, recipe


def _buffer_of(stream: io.BytesIO) -> object:
    return stream.getbuffer().obj


class Buffers(Adapter):
    module = "array"

    def handles(self, cls: type) -> bool:
        return cls in (memoryview, _BYTES_IO_BUFFER)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if type(obj) is memoryview:
            return _reduce_memory_view(obj)
        return _buffer_of, (next(s for s in gc.get_referents(obj) if isinstance(s, io.BytesIO)),)


ADAPTER = Buffers()
