"""Noticing that a function, traced again in a new context, is no longer what its lost trace was.

A trace freezes whatever the function has read, so Python would have gone on with the old values.
Only a digest of each trace crosses. It is of the computation, so other changes do not count.
"""

import re
import sys
import weakref
from collections.abc import Callable
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from afresh import _native
from afresh.adapters import keras_steps
from afresh.pickling import instances
from afresh.plugins.api import Adapter
from afresh.process.link import pack_spans
from afresh.util.errors import TraceChanged
from afresh.util.layouts import python_base
from afresh.util.modules import is_users_name

PLAIN = bool, int, float, complex, str, bytes, type(None)
_CACHED_HASH = re.compile(r"^_(\w*_)?hash(_\w*)?$|^hash$")  # it may be of an address
_MOST_PARTS = 100_000  # of a call's description


def digest_of_bytes(data: bytes) -> str:
    return _native.digest(data).hex()


def digest(*parts: object) -> str:
    return digest_of_bytes(repr(parts).encode())


def digest_of_array(array: Any) -> str:
    """Of one of NumPy's."""
    kind = array.shape, array.dtype
    if array.dtype.hasobject or not array.size:
        return digest(kind, array.tolist())
    array = array[(*(slice(None if step else 1) for step in array.strides), ...)]  # as broadcast
    array = array if array.flags.forc else array.copy()
    spans = pack_spans([(array.ctypes.data, array.nbytes)])
    return digest(kind, _native.hash_spans(spans), array.flags.c_contiguous)


class Call:
    """What a framework looks a trace up by. It must tell apart all that the framework does."""

    def __init__(self, framework: str, function: Any, owners: list[Any], arguments: object) -> None:
        """The `owners` are what the framework keeps the function's traces under."""
        self._step = keras_steps.name_of(function)
        self.objects = [] if self._step else list(map(weakref.ref, owners))  # these go by identity
        self._words: list[object] = [self._step]
        self._add(arguments)
        self.text = f"{framework} {digest(self._words)}"

    def refusal(self, name: str, remedy: str) -> TraceChanged:
        if self._step:
            name, remedy = "this Keras model's step", "compile() the model again"
        return TraceChanged(
            f"{name} was traced before a reset or in a gpu_scope, and something that it reads has "
            "changed since, such as a global or an attribute. The trace would have gone on with "
            f"the old value, but it ended with that process. To use the new value, {remedy}."
        )

    def _add(self, value: Any) -> None:
        cls = type(value)
        if len(self._words) > _MOST_PARTS:
            raise OverflowError
        if cls in PLAIN:
            return self._words.append(value)
        if isinstance(value, type) and not is_users_name(value.__module__):
            return self._words.append((value.__module__, value.__qualname__))
        if (parts := _parts_of(value)) is None:
            self.objects.append(weakref.ref(value() if cls is weakref.ref else value))
        self._words.append([len(parts or ())])
        for part in parts or ():
            self._add(part)
        return None


def _is_numpys_number(cls: type) -> bool:
    return "numpy" in sys.modules and issubclass(cls, sys.modules["numpy"].number)


def _is_a_cache(cls: type, field: str) -> bool:
    """Equal objects may differ in it, and so may one object from call to call."""
    return bool(_CACHED_HASH.search(field)) or type(getattr(cls, field, None)) is cached_property


def _parts_of(value: Any) -> Any:
    """Those that decide what it equals. None if only its identity is sure to."""
    cls = type(value)
    if issubclass(cls, tuple | list):
        return cls, *value
    if issubclass(cls, dict):
        return cls, *value.items()
    if cls is MethodType:
        return weakref.ref(value.__self__), value.__func__
    if cls.__name__ == "PyTreeDef":
        return value.node_data(), *value.children()
    if cls.__name__ == "DType" or cls.__module__ == "numpy.dtypes" or _is_numpys_number(cls):
        return cls.__name__, repr(value)
    if type(cls.__eq__) is FunctionType and python_base(cls) is object:
        attributes, slots = instances.fields(value)
        named = {**(attributes or {}), **slots}
        return cls, *(item for item in named.items() if not _is_a_cache(cls, str(item[0])))
    return None


class _Note(NamedTuple):
    text: str
    objects: list[weakref.ref[Any]]  # one that does not cross is dead in the new context
    digest: str
    is_lost: bool


_notes: dict[tuple[object, ...], _Note] = {}
_sweep_at = 0


def _key(text: str, objects: list[weakref.ref[Any]]) -> tuple[object, ...]:
    return text, *(id(reference()) for reference in objects)


def _is_alive(note: _Note) -> bool:
    """If not, its key may be that of a newer object."""
    return all(reference() is not None for reference in note.objects)


def _drop(is_unwanted: Callable[[_Note], bool]) -> None:
    for key, note in _notes.copy().items():  # other threads may be tracing
        if is_unwanted(note):
            _notes.pop(key, None)


def admit(call: Call, trace: str, *, may_differ: bool = False) -> bool:
    """Notes a new trace, unless a lost one would have been used and was another computation."""
    global _sweep_at
    last = _notes.get(key := _key(call.text, call.objects))
    if last and _is_alive(last) and last.digest != trace:
        if not (last.is_lost and last.digest):
            trace = ""  # the framework has traced it again by itself, so nothing is sure
        elif not may_differ:
            return False
    _notes[key] = _Note(call.text, call.objects, trace, False)
    if len(_notes) > _sweep_at:
        _drop(lambda note: not _is_alive(note))
        _sweep_at = 2 * len(_notes)
    return True


def supersede(call: Call) -> None:
    """The framework is replacing a trace that it has made in this context."""
    last = _notes.get(key := _key(call.text, call.objects))
    if last and not last.is_lost:
        _notes.pop(key, None)


def forget(owner: object) -> None:
    _drop(lambda note: any(reference() is owner for reference in note.objects[:1]))


def forget_all(framework: str) -> None:
    _drop(lambda note: note.text.startswith(framework))


class Traces(Adapter):
    module = __name__

    def save_settings(self) -> Any:
        living = filter(_is_alive, _notes.copy().values())
        return [(note.text, list(note.objects), note.digest) for note in living]

    def restore_settings(self, settings: Any) -> None:
        _notes.clear()
        for text, objects, trace in settings:
            _notes[_key(text, objects)] = _Note(text, objects, trace, True)


ADAPTER = Traces()
