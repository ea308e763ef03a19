"""Arrow. Its buffers go as bulk memory or as parts of a mapped file, so what they share stays so.

Each look at a table makes new Python objects for its columns and buffers. So it is taken apart
here all the way down, and only the outermost object can show that the host has the memory.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from afresh import _native
from afresh.adapters.buffers import lent_bytes
from afresh.adapters.mappings import mapped_bytes, mapping_around
from afresh.pickling.names import Names
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled, by_attributes, same

_HOLDERS = pa.Buffer, pa.Array, pa.ChunkedArray, pa.RecordBatch, pa.Table


def _allocate(size: int) -> tuple[Any, int]:
    buffer = pa.allocate_buffer(size)
    return buffer, buffer.address


def _buffer(memory: Any, size: int, is_mutable: bool) -> Any:
    if isinstance(memory, pa.Buffer) and memory.is_mutable == is_mutable:
        return memory
    if is_mutable:
        return pa.py_buffer(memory)
    return pa.foreign_buffer(_native.buffer_address(memory), size, memory)


def _reduce_buffer(buffer: Any, holder: Any, carry: Carry) -> Reduced:
    if not buffer.is_cpu:
        carry.release("Arrow data on a device")
    address, size = buffer.address, buffer.size
    if not size:
        return pa.allocate_buffer, (0,)
    memory = lent_bytes(address, size, carry)
    mapping = mapping_around(address, size, carry)
    if mapping and mapping.shows_the_file:
        if not mapping.is_writable and (twin := carry.twin(holder)) is not None:
            return pa.foreign_buffer, (address, size, twin)
        memory = memory or mapped_bytes(address, size, carry)
        if memory is None and mapping.is_writable:
            carry.release("Arrow data in memory that is shared with a file that has gone")
    if memory is None:
        carry.vouch(buffer, holder)
        memory = Pickled(carry.memory(buffer, address, size, _allocate, size, borrowed=True))
    return _buffer, (memory, size, buffer.is_mutable)


def _taken_apart(part: Any, holder: Any, carry: Carry) -> Any:
    if type(part) in (tuple, list):
        return type(part)(_taken_apart(item, holder, carry) for item in part)
    return Pickled(_reduce(part, holder, carry)) if isinstance(part, _HOLDERS) else part


def _reduce(obj: Any, holder: Any, carry: Carry) -> Reduced:
    if isinstance(obj, pa.Buffer):
        return _reduce_buffer(obj, holder, carry)
    make, arguments = obj.__reduce__()
    return make, _taken_apart(arguments, holder, carry)


def _buffers(obj: Any) -> Iterator[Any]:
    """Without those of dictionaries."""
    if isinstance(obj, pa.Buffer):
        yield obj
    elif isinstance(obj, pa.Array):
        yield from (buffer for buffer in obj.buffers() if buffer is not None)
    else:
        for part in obj.chunks if isinstance(obj, pa.ChunkedArray) else obj.columns:
            yield from _buffers(part)


def _cannot_change(obj: Any, carry: Carry) -> bool:
    """Whether it is all in read-only files. Asking is much quicker than taking it apart."""
    types = obj.schema.types if hasattr(obj, "schema") else [getattr(obj, "type", None)]
    if any("dictionary" in str(kind) or "extension" in str(kind) for kind in types):
        return False
    start = end = 0
    for buffer in _buffers(obj):
        if buffer.size and not start <= buffer.address < end:
            mapping = mapping_around(buffer.address, buffer.size, carry)
            if mapping is None or mapping.is_writable:
                return False
            start, end = mapping.start, mapping.end
    return True


def _is_registered(extension: Any) -> bool:
    """Arrow says so only by reading a column back as that type."""
    schema = pa.schema({"column": extension})
    return type(pa.ipc.read_schema(schema.serialize())[0].type) is type(extension)


def _users_extensions() -> list[tuple[Any, bool]]:
    """All that were ever registered, each with whether it still is. Libraries see to their own."""
    if not (types := getattr(pa.lib, "_python_extension_types_registry", ())):
        return []
    names = Names()
    return [(each, _is_registered(each)) for each in types if names.is_users(type(each))]


def _register(extensions: list[tuple[Any, bool]]) -> None:
    for extension, is_wanted in extensions:
        if _is_registered(extension) != is_wanted:
            with contextlib.suppress(KeyError):
                pa.unregister_extension_type(extension.extension_name)
            if is_wanted:
                pa.register_extension_type(extension)


class Arrow(Adapter):
    module = "pyarrow"

    def handles(self, cls: type) -> bool:
        is_column = any(base.__name__ == "ArrowExtensionArray" for base in cls.__mro__)
        return is_column or (issubclass(cls, _HOLDERS) and cls is not pa.ResizableBuffer)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, _HOLDERS):
            if (twin := carry.twin(obj)) is not None and _cannot_change(obj, carry):
                return same, (twin,)
            return _reduce(obj, obj, carry)
        # pandas would join its chunks into a copy.
        return by_attributes(obj, {k: {} if k == "_cache" else v for k, v in vars(obj).items()})

    def save_settings(self) -> Any:
        pool = pa.default_memory_pool().backend_name
        return pa.cpu_count(), pa.io_thread_count(), _users_extensions(), pool

    def restore_settings(self, settings: Any) -> None:
        pa.set_cpu_count(settings[0])  # the threads start only when they have work
        pa.set_io_thread_count(settings[1])
        _register(settings[2])
        if pa.default_memory_pool().backend_name != settings[3]:
            pa.set_memory_pool(getattr(pa, f"{settings[3]}_memory_pool")())


ADAPTER = Arrow()
