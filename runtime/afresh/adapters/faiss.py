"""Faiss. An index that is built on another points to it, but its own pickling makes a copy."""

import ctypes
import inspect
from typing import Any

import faiss

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes

_POINTERS = "quantizer", "index", "storage", "base_index", "refine_index"
_STRUCTS = "cp", "pq", "sq", "hnsw"
_BOOKKEEPING = "own", "this", "use_precomputed_table"  # they describe the memory of this very copy
_KEPT_ALIVE = "referenced_objects"
_STREAM_SIZE = 625 * 8  # a std::mt19937: its words, and its position among them


def _part(holder: Any, name: str) -> Any:
    part = getattr(holder, name)
    return faiss.downcast_index(part) if isinstance(part, faiss.Index) else part


def _fields(cls: type) -> list[str]:
    found = inspect.getmembers(cls, lambda member: type(member) is property)
    return [name for name, field in found if field.fset and not name.startswith(_BOOKKEEPING)]


def _options(holder: Any) -> dict[str, Any]:
    """Faiss's saved form leaves out many, such as `max_codes` and the seed for training."""
    options: dict[str, Any] = {}
    for name in _fields(type(holder)):
        if type(value := getattr(holder, name)) in (bool, int, float):
            options[name] = value
        elif name in (*_POINTERS, *_STRUCTS) and value is not None:
            options[name] = _options(_part(holder, name))
        elif type(value) is faiss.RandomGenerator:  # it gives an HNSW index its levels
            options[name] = ctypes.string_at(int(value.this), _STREAM_SIZE)
        elif type(value) is type(holder.this):  # SWIG would print that it cannot free it
            value.disown()
    return options


def _set_options(holder: Any, options: dict[str, Any]) -> None:
    for name in options.keys() & _fields(type(holder)):
        if type(options[name]) is dict:
            _set_options(_part(holder, name), options[name])
        elif type(options[name]) is bytes:
            ctypes.memmove(int(getattr(holder, name).this), options[name], _STREAM_SIZE)
        elif getattr(holder, name) != options[name]:
            setattr(holder, name, options[name])


def _fill(index: Any, state: tuple[Any, dict[str, Any], dict[str, Any]]) -> None:
    image, parts, attributes = state
    index.this = faiss.deserialize_index(image).this
    vars(index).update(attributes)
    for name, part in parts.items():
        getattr(index, name).thisown = True  # so the copy is freed
        setattr(index, name, part)
        setattr(index, "own_refine_index" if name == "refine_index" else "own_fields", False)
    if parts:
        vars(index)[_KEPT_ALIVE] = list(parts.values())


def _fill_with_options(index: Any, state: tuple[Any, dict[str, Any]]) -> None:
    _fill(index, state[0])
    _set_options(index, state[1])


class Faiss(Adapter):
    module = "faiss"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, faiss.Index)

    def reduce(self, obj: Any, carry: Carry) -> Reduced:
        if type(obj).__name__.startswith("Gpu"):
            carry.release("a Faiss index on a GPU")
        attributes = {name: value for name, value in vars(obj).items() if name != "this"}
        held = attributes.pop(_KEPT_ALIVE, ())
        indexes = {int(part.this): part for part in held if isinstance(part, faiss.Index)}
        pointers = {name: int(p.this) for name in _POINTERS if (p := getattr(obj, name, None))}
        parts = {name: indexes[at] for name, at in pointers.items() if at in indexes}
        if indexes.keys() - pointers.values():
            carry.release("a Faiss index that is made of others")
        state = faiss.serialize_index(obj), parts, attributes
        return by_attributes(obj, (state, _options(obj)), _fill_with_options)


ADAPTER = Faiss()
