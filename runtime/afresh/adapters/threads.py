"""Locks, queues, idle pools, and variables that belong to a thread or a context."""

import contextvars
import gc
import itertools
import queue
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from afresh import _native
from afresh.pickling.opaque import LOCKS
from afresh.plugins.api import Adapter, Carry, Contents, Reduced
from afresh.plugins.transfer import by_attributes, same

BRIEFLY_HELD_S = 0.1
_POOLS_THREADS = (
    ("concurrent.futures.thread", "_threads_queues"),
    ("concurrent.futures.process", "_threads_wakeups"),
)
_RECURSIVE = 0  # among the kinds of multiprocessing's semaphores


def _is_free(lock: Any) -> bool:
    """Another thread may be in the middle of a call that takes it."""
    if getattr(lock, "_is_owned", bool)() or not lock.acquire(timeout=BRIEFLY_HELD_S):
        return False
    lock.release()
    return True


def _lock(twin: Any, is_reentrant: bool) -> Any:
    if twin is not None and _is_free(twin):
        return twin
    return threading.RLock() if is_reentrant else threading.Lock()


def _process_lock(twin: Any, name: str, start_method: str) -> Any:
    import multiprocessing

    return twin or getattr(multiprocessing.get_context(start_method), name)()


def _reduce_process_lock(lock: Any, carry: Carry) -> Reduced | None:
    """The processes that shared it end with the reset."""
    twin, has_name = carry.twin(lock), lock._semlock.name is not None
    if twin is None and lock._semlock._is_zero():  # it is held
        return None
    if twin is None and has_name:
        if not carry.reopens(lock):
            carry.release("a named semaphore")
        carry.load_last()  # making one starts a tracker
    return _process_lock, (twin, type(lock).__name__, "spawn" if has_name else "fork")


def _reduce_semaphore(semaphore: Any, carry: Carry) -> Reduced | None:
    """Its count is in memory that forks share. Only a recursive lock keeps more to itself."""
    is_owned = semaphore.kind == _RECURSIVE and semaphore._is_mine()
    return None if is_owned or (twin := carry.twin(semaphore)) is None else (same, (twin,))


def _items(waiting: queue.SimpleQueue[Any]) -> list[Any]:
    """Takes each item out and puts it back, in one call that no other thread can break into."""
    taken = itertools.starmap(waiting.get_nowait, itertools.repeat((), waiting.qsize()))
    kept, returned = itertools.tee(taken)
    return [item for item, _ in list(zip(kept, map(waiting.put, returned), strict=False))]


def _queue(cls: type, twin: Any) -> Any:
    if twin is None:
        return queue.SimpleQueue.__new__(cls)
    while not twin.empty():
        twin.get_nowait()
    return twin


def _fill_queue(waiting: queue.SimpleQueue[Any], items: list[Any]) -> None:
    for item in items:
        waiting.put(item)


def _local(cls: type, twin: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return threading.local.__new__(cls, *arguments, **keywords) if twin is None else twin


def _fill_local(local: Any, attributes: Any) -> None:
    if type(attributes) is tuple:
        attributes, slots = attributes
        _native.set_slots(local, slots)
    entries = threading.local.__getattribute__(local, "__dict__")
    entries.clear()
    entries.update(attributes)


def _reduce_local(local: Any, carry: Carry) -> Reduced:
    """With this thread's attributes, and the arguments for those of later threads."""
    held = gc.get_referents(local)
    arguments = next((part for part in held if type(part) is tuple), ())
    named = (part for part in held if type(part) is dict and part and type(next(iter(part))) is str)
    attributes = dict(threading.local.__getattribute__(local, "__dict__"))
    recipe = type(local), carry.twin(local), arguments, next(named, {})
    has_slots = any(vars(base).get("__slots__") for base in type(local).__mro__)
    state = (attributes, _native.slots_of(local)) if has_slots else attributes
    return _local, recipe, state, None, None, _fill_local


def _is_set(variable: contextvars.ContextVar[Any]) -> bool:
    return variable in contextvars.copy_context()


def _variable(twin: Any, name: str, default: dict[str, Any], is_set: bool) -> Any:
    if twin is not None and (is_set or not _is_set(twin)):  # nothing can unset one
        return twin
    return contextvars.ContextVar(name, **default)


def _set_variable(variable: contextvars.ContextVar[Any], value: list[Any]) -> None:
    variable.set(*value)


def _reduce_variable(variable: contextvars.ContextVar[Any], carry: Carry) -> Reduced:
    try:
        default = {"default": contextvars.Context().run(variable.get)}
    except LookupError:
        default = {}
    recipe = carry.twin(variable), variable.name, default, _is_set(variable)
    value = [variable.get()] if _is_set(variable) else None
    return _variable, recipe, value, None, None, _set_variable


def _reduce_pool(pool: Any) -> Reduced | None:
    """An idle one starts new threads when it is next given work."""
    if pool._idle_semaphore._value < len(pool._threads) or not pool._work_queue.empty():
        return None
    unstarted = {"_threads": set(), "_idle_semaphore": threading.Semaphore(0)}
    return by_attributes(pool, vars(pool) | unstarted)


def _awaits_a_pool(future: Any) -> bool:
    """One that the program itself is to complete can go on."""
    if future._state not in ("PENDING", "RUNNING") or _native.age(future) == _native.AGE_HOST:
        return False
    return any(getattr(sys.modules.get(module), name, None) for module, name in _POOLS_THREADS)


class Threads(Adapter):
    module = "threading"

    def contents(self, obj: Any) -> Contents | None:
        return Contents(state=[obj.qsize()]) if type(obj) is queue.SimpleQueue else None

    def handles(self, cls: type) -> bool:
        if cls.__module__ == "multiprocessing.synchronize":
            return cls.__name__ in ("Lock", "RLock")
        if cls.__module__ == "_multiprocessing":
            return cls.__name__ == "SemLock"
        kinds = *LOCKS, queue.SimpleQueue, contextvars.ContextVar, ThreadPoolExecutor, Future
        return cls in kinds or issubclass(cls, threading.local)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        cls = type(obj)
        if cls in LOCKS:
            return (_lock, (carry.twin(obj), cls is LOCKS[1])) if _is_free(obj) else None
        if cls is queue.SimpleQueue:
            return _queue, (cls, carry.twin(obj)), _items(obj), None, None, _fill_queue
        if cls is contextvars.ContextVar:
            return _reduce_variable(obj, carry)
        if cls is ThreadPoolExecutor:
            return _reduce_pool(obj)
        if cls is Future:
            if _awaits_a_pool(obj):
                carry.release("a future that is not done")
            return None
        if issubclass(cls, threading.local):
            return _reduce_local(obj, carry)
        if cls.__name__ == "SemLock":
            return _reduce_semaphore(obj, carry)
        return _reduce_process_lock(obj, carry)

    def revived(self) -> None:
        """Only the parent of a fork server can use it, so this process must start its own."""
        if module := sys.modules.get("multiprocessing.forkserver"):
            module._forkserver._forkserver_pid = None


ADAPTER = Threads()
