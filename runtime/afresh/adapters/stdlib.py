"""The standard library: what must not be pickled, what pickle gets wrong, and its settings."""

import _tracemalloc
import copyreg
import functools
import gc
import random
import socket
import struct
import subprocess
import sys
import threading
import warnings
import weakref
from collections import OrderedDict, defaultdict
from types import CoroutineType, MappingProxyType
from typing import Any

from afresh.pickling.instances import reduce_instance
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import set_attributes
from afresh.process import snapshots

DICT_VIEWS: dict[type, Any] = {
    type(view(OrderedDict())): view
    for cls in (dict, OrderedDict)
    for view in (cls.keys, cls.values, cls.items)
}
DESCRIPTORS = property, classmethod, staticmethod


def _descriptor(cls: type, base: Any, *functions: Any) -> Any:
    descriptor = base.__new__(cls)
    base.__init__(descriptor, *functions)
    return descriptor


def _reduce_descriptor(obj: Any) -> Reduced:
    """Of a subclass of property, classmethod or staticmethod."""
    base = next(base for base in DESCRIPTORS if isinstance(obj, base))
    functions = (obj.fget, obj.fset, obj.fdel) if base is property else (obj.__func__,)
    attributes = getattr(obj, "__dict__", None) or None
    return _descriptor, (type(obj), base, *functions), attributes, None, None, set_attributes


def _read_only(mapping: Any) -> Any:
    return MappingProxyType(mapping)


def _reduce_view(view: Any) -> Reduced:
    """cloudpickle would detach these from what they show."""
    (mapping,) = gc.get_referents(view)
    if type(view) is MappingProxyType:
        return _read_only, (mapping,)
    return DICT_VIEWS[type(view)], (mapping,)


def _rearm(finalizer: Any, state: tuple[Any, ...]) -> None:
    (obj, function, arguments, keywords), at_exit = state
    weakref.finalize.__init__(finalizer, obj, function, *arguments, **keywords)
    finalizer.atexit = at_exit


def _finished_coroutine(name: str, qualified_name: str) -> Any:
    async def nothing() -> None: ...

    coroutine: Any = nothing()
    coroutine.close()
    coroutine.__name__, coroutine.__qualname__ = name, qualified_name
    return coroutine


def _live_resource(obj: Any) -> str | None:
    connections = sys.modules.get("multiprocessing.connection")
    if isinstance(obj, socket.socket):
        return "a socket"
    if isinstance(obj, subprocess.Popen) and obj.returncode is None:
        return "a child process"
    if isinstance(obj, threading.Thread) and obj.is_alive():
        return "a running thread"
    if connections and isinstance(obj, connections.Connection):
        return "a pipe"
    return None


def _with_timeout(twin: socket.socket, timeout: float | None) -> socket.socket:
    twin.settimeout(timeout)
    return twin


def _traced_frames() -> int:
    return _tracemalloc.get_traceback_limit() if _tracemalloc.is_tracing() else 0


class StandardLibrary(Adapter):
    def handles(self, cls: type) -> bool:
        kinds = socket.socket, subprocess.Popen, threading.Thread
        return (
            issubclass(cls, kinds)
            or cls in (weakref.finalize, functools.cached_property, MappingProxyType, *DICT_VIEWS)
            or (issubclass(cls, DESCRIPTORS) and cls not in DESCRIPTORS)
            or cls in (defaultdict, struct.Struct, random.SystemRandom, CoroutineType)
            or cls.__module__ == "multiprocessing.connection"
        )

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        cls = type(obj)
        if cls is MappingProxyType or cls in DICT_VIEWS:
            return _reduce_view(obj)
        if what := _live_resource(obj):
            is_shared = snapshots.host.is_parent and cls is socket.socket and obj.fileno() >= 0
            if is_shared and (twin := carry.twin(obj)) is not None:
                return _with_timeout, (twin, obj.gettimeout())
            carry.release(what)
        if issubclass(cls, DESCRIPTORS):
            return _reduce_descriptor(obj)
        if cls is random.SystemRandom:
            return cls, ()
        if cls is CoroutineType and obj.cr_frame is None:
            return _finished_coroutine, (obj.__name__, obj.__qualname__)
        if cls is struct.Struct:
            return cls, (obj.format,)
        if cls is defaultdict and getattr(obj.default_factory, "__self__", None) is obj:
            return reduce_instance(obj, dict)  # pickle would need the factory before the dict
        if cls is functools.cached_property:
            return cls, (obj.func,), {"attrname": obj.attrname}
        if cls is weakref.finalize and obj.alive:
            state = obj.peek(), obj.atexit
            return copyreg.__newobj__, (cls,), state, None, None, _rearm  # type: ignore[attr-defined]
        return None

    def entrusted(self) -> list[object]:
        return [sys.stdout, sys.stderr]  # either may be a buffer of the user's

    def save_settings(self) -> Any:
        return {
            "random": random.getstate(),
            "warnings": list(warnings.filters),
            "traced frames": _traced_frames(),
            "is frozen": gc.get_freeze_count() > 0,
        }

    def restore_settings(self, settings: Any) -> None:
        random.setstate(settings["random"])
        if warnings.filters != settings["warnings"]:  # a change has each warning shown again
            warnings.resetwarnings()
            warnings.filters.extend(settings["warnings"])  # type: ignore[attr-defined]
        if (frames := settings["traced frames"]) != _traced_frames():
            _tracemalloc.stop()
            if frames:
                _tracemalloc.start(frames)
        # Nothing is frozen anew: that would take in the objects made since, and never free them.
        if not settings["is frozen"]:
            gc.unfreeze()

    def reseed(self) -> None:
        random.seed()


ADAPTER = StandardLibrary()
