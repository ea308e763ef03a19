"""Taking snapshots, and waking up in one. runtime/snapshot/snapshot.c does the forking."""

import _imp
import _signal  # type: ignore[import-not-found]  # as in loop.py
import contextlib
import io
import os
import random
import sys
import threading
import time
import weakref
from typing import NamedTuple, NoReturn

from afresh import _native
from afresh.plugins import adapters
from afresh.process import tracing
from afresh.process.loop import loop

ENABLED = os.environ.get("AFRESH_SNAPSHOTS", "").strip().lower() not in ("0", "off", "no", "false")


class Woken(BaseException):
    """Unwinds a fork of a snapshot, from wherever that was taken, to await its job."""


class Snapshot(NamedTuple):
    token: str  # two processes that share a host's token share its addresses
    moment: str  # "cell 3", for reports
    is_parent: bool = False  # it is no copy but a gpu_scope's parent, with all its descriptors


host = latest = Snapshot(os.urandom(16).hex(), "start-up")
own_descriptors: set[int] = set()
_worker_pid = os.getpid()
_is_lifeboat = False
device_blocked_in = 0  # the process that the driver holds in a checkpoint, if there is one
_log_owners: dict[tuple[int, int], list[weakref.ref[io.IOBase]]] = {}


def is_users_fork() -> bool:
    """True in a child that a cell made with os.fork(), which must never act as the context."""
    return os.getpid() != _worker_pid


def is_lifeboat() -> bool:
    return _is_lifeboat


def _own() -> tuple[int, ...]:
    return (*loop.descriptors(), *own_descriptors)


def open_files() -> dict[int, list[io.IOBase]]:
    """Python's file objects by descriptor. It looks at every object, so use it sparingly."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
    files: dict[int, list[io.IOBase]] = {}
    for file in [obj for obj in _native.tracked(kinds) if type(obj) in kinds]:
        try:
            files.setdefault(file.fileno(), []).append(file)
        except (ValueError, OSError, AttributeError):  # closed, or not on a descriptor
            continue
    return files


def _flush_logs(descriptors: tuple[int, ...]) -> None:
    """What a log has buffered when the host is taken would be written again by each revival."""
    for descriptor in descriptors:
        key = descriptor, os.fstat(descriptor).st_ino
        owners = [owner() for owner in _log_owners.get(key, ())]
        if key not in _log_owners or any(file is None or file.closed for file in owners):
            found = open_files().get(descriptor, [])
            _log_owners[key] = [weakref.ref(file) for file in found]
            owners = [*found]
        for file in owners:
            assert file is not None
            file.flush()


def await_exit(thread: threading.Thread) -> None:
    """join() returns a moment before Linux has let the thread go."""
    deadline = time.monotonic() + 0.2
    while os.path.exists(f"/proc/self/task/{thread.native_id}") and time.monotonic() < deadline:
        time.sleep(0.0001)


def _close_idle_connections() -> bool:
    if threading.active_count() > 1:  # another may be about to use one
        return False
    closed = [adapter.close_idle_connections() for adapter in adapters.active()]
    return any(closed)


def stop_idle_threads(*, for_good: bool = False) -> None:
    if threading.active_count() > 1:
        for adapter in adapters.active():
            for thread in adapter.retire_threads() if for_good else adapter.stop_threads():
                await_exit(thread)


def obstacle() -> str | None:
    """What would stop a fork from taking over from this process. None if it is clean."""
    stop_idle_threads()
    if loop.has_background_work():
        return "an asyncio task is running"
    found, logs = _native.inspect(_own())
    if found and _close_idle_connections():
        found, logs = _native.inspect(_own())
    if found:
        return found
    try:
        _flush_logs(logs)
    except (OSError, RuntimeError) as error:
        return f"a log could not be flushed ({error})"
    return None


def _wake() -> NoReturn:
    global _worker_pid
    _worker_pid = os.getpid()
    loop.carry_on_in_fork()
    threading.main_thread()._native_id = os.getpid()  # type: ignore[attr-defined]
    raise Woken


def can_use_device() -> bool:
    """Whether CUDA has started, and a call to it would neither block nor crash."""
    is_blocked = _is_lifeboat or device_blocked_in == os.getpid()
    return not is_blocked and _native.cuda_is_initialised()


def read_device_settings() -> None:
    if can_use_device():
        for adapter in adapters.active():
            with contextlib.suppress(Exception):  # after a sticky error, the last reading stands
                adapter.read_device_settings()


def _take_lifeboat() -> bool:
    global _is_lifeboat
    read_device_settings()
    # A lifeboat has to run Python's at-fork code, which expects this lock, and reseeds.
    state, unraisable_hook = random.getstate(), sys.unraisablehook
    _imp.acquire_lock()
    woken = False
    try:
        woken = _native.snapshot(False, _own())
    finally:
        if woken:
            _is_lifeboat = True
            random.setstate(state)
            sys.unraisablehook = unraisable_hook  # it was silenced for that code
        else:
            _imp.release_lock()
    return woken


@tracing.paused()
def take(moment: str, *, only_if_clean: bool = False) -> bool:
    """Leaves a sleeping copy of this process. Returns whether it became the host."""
    global host, latest
    if is_users_fork():
        return False
    clean = obstacle() is None
    if only_if_clean and not clean:
        return False
    before, mask = (host, latest), _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        # Blocked, an interrupt stays pending in this process alone, and is not lost. One that came
        # just before is raised by this very call, after it has changed the mask.
        _signal.pthread_sigmask(_signal.SIG_BLOCK, {_signal.SIGINT})
        latest = Snapshot(os.urandom(16).hex(), moment)
        host = latest if clean else host
        woken = _native.snapshot(True, _own()) if clean else _take_lifeboat()
    except OSError:  # best effort: the earlier snapshots still stand
        host, latest = before
        return False
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    if woken:
        _wake()
    return clean


def retake() -> None:
    """For when a snapshot has been killed, since it may have been the only one."""
    if ENABLED:
        take(latest.moment)


def become_one() -> NoReturn:
    """Makes this very process a snapshot, for the kernel to fork."""
    _native.note_births()
    _native.become_snapshot()
    _wake()
