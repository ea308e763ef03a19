"""What can be seen, from outside, of an object that cannot be pickled."""

import contextlib
import ctypes
import gc
import hashlib
import io
import mmap
import threading
from types import CodeType, FrameType, GeneratorType
from typing import Any

from afresh.pickling import instances
from afresh.pickling.names import is_namespace
from afresh.pickling.native_fields import bytes_of
from afresh.util.layouts import python_base

LOCKS = type(threading.Lock()), type(threading.RLock())
_WORD = ctypes.sizeof(ctypes.c_void_p)
# By these one knows an iterator, a reader or writer, a connection, a hash, a queue or a codec.
_VERBS = (
    *("__next__", "__anext__", "read", "write", "recv", "send", "execute", "cursor"),
    *("digest", "finalize", "put", "compress", "decompress"),
)


def describe(obj: object) -> str:
    name = "lock" if type(obj) in LOCKS else type(obj).__name__
    name = "file open for reading" if isinstance(obj, io.IOBase) else name
    return f"{'an' if name.lstrip('_')[:1] in 'aeiouAEIOU' else 'a'} {name}"


def changes_with_use(cls: type) -> bool:
    return any(verb in vars(base) for base in cls.__mro__ for verb in _VERBS)


def own_bytes(obj: object) -> bytes:
    """A native object's fields, without the two that Python fills in on demand."""
    cls = type(obj)
    fields = bytearray(bytes_of(obj))
    for offset in (0, cls.__weakrefoffset__, cls.__dictoffset__):  # at 0 is the reference count
        if offset >= 0:
            fields[offset : offset + _WORD] = bytes(_WORD)
    return bytes(fields)


def _generator_state(generator: Any) -> list[object]:
    frame = generator.gi_frame
    if frame is None:
        return []
    held = gc.get_referents(generator)
    if held and frame in held[:2] and not hasattr(generator, "gi_suspended"):  # Python 3.10
        held = gc.get_referents(frame)
    frames = frame.f_globals, frame.f_builtins
    return [
        frame.f_lasti,
        *(
            x
            for x in held
            if type(x) not in (FrameType, CodeType) and all(x is not f for f in frames)
        ),
    ]


def _answer(obj: Any) -> object:
    """All of the object's state, for the kinds that will tell it. None for the others."""
    cls = type(obj)
    if cls is GeneratorType:
        return _generator_state(obj)
    if cls in LOCKS:
        return repr(obj)
    with contextlib.suppress(Exception):
        if cls is mmap.mmap:  # nothing says whether a writable one is private
            return repr(obj), "ACCESS_READ" in repr(obj) or hashlib.sha256(obj).digest()
        if isinstance(obj, io.IOBase) and (obj.closed or not obj.writable()):
            return obj.closed or [obj.tell()]
        if hasattr(cls, "digest") and not python_base(cls):
            copy = obj.copy()
            return copy.digest() if obj.digest_size else copy.digest(32)
    return None


def _held_by(obj: object) -> list[object]:
    """Native code's own lists and tuples may have empty slots, which only the collector skips."""
    held = (part for part in gc.get_referents(obj) if not is_namespace(part))
    return [gc.get_referents(part) if type(part) in (list, tuple) else part for part in held]


def _native_state(obj: Any) -> list[object]:
    cls, state = type(obj), list[object]()
    if cls is not FrameType:  # it leads to every variable of every caller
        state += _held_by(obj)
    with contextlib.suppress(Exception):
        state.append(len(obj))
    return [own_bytes(obj), *(part for part in state if type(part) is not dict or part)]


def visible_state(obj: Any) -> tuple[object, bool]:
    """Something to pickle that differs if the object has changed, and whether it always would."""
    if (answer := _answer(obj)) is not None:
        return answer, True
    if base := python_base(type(obj)):
        return instances.reduce_instance(obj, base)[1:3], True
    return _native_state(obj), type(obj).__module__ == "itertools"
