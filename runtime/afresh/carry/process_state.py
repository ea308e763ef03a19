"""What a process has from its surroundings. Imports depend on it, so it comes first."""

import contextlib
import csv
import gc
import io
import locale
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from afresh import _native
from afresh.carry import journal
from afresh.pickling import walker
from afresh.pickling.names import SIMPLE
from afresh.plugins.state import Objects, StateProvider
from afresh.process import snapshots


def _stack_size() -> int:
    threading.stack_size(size := threading.stack_size())  # asking resets it
    return size


def _umask() -> int:
    """Asking Linux in the usual way sets it, and another thread may be making a file."""
    with contextlib.suppress(OSError, ValueError), open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"\nUmask:")[2].partition(b"\n")[0], 8)
    os.umask(umask := os.umask(0o077))
    return umask


def _set_priority(niceness: int) -> None:
    with contextlib.suppress(PermissionError):  # the host's has been lowered from outside
        os.setpriority(os.PRIO_PROCESS, 0, niceness)


def _encodings() -> dict[str, tuple[str, str | None]]:
    streams = {name: getattr(sys, name) for name in ("__stdout__", "__stderr__")}
    return {n: (s.encoding, s.errors) for n, s in streams.items() if type(s) is io.TextIOWrapper}


def _set_encodings(encodings: dict[str, tuple[str, str | None]]) -> None:
    for name, (encoding, errors) in encodings.items():
        with contextlib.suppress(AttributeError, ValueError):  # absent or closed
            getattr(sys, name).reconfigure(encoding=encoding, errors=errors)


# How each is read, and written.
_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "umask": (_umask, os.umask),
    "recursion limit": (sys.getrecursionlimit, sys.setrecursionlimit),
    "time zone": (lambda: (time.tzname, time.timezone, time.altzone), lambda _: time.tzset()),
    "locale": (
        lambda: locale.setlocale(locale.LC_ALL),
        lambda name: locale.setlocale(locale.LC_ALL, name),
    ),
    "socket timeout": (socket.getdefaulttimeout, socket.setdefaulttimeout),
    "gc thresholds": (gc.get_threshold, lambda counts: gc.set_threshold(*counts)),
    # It is cut down to whole microseconds.
    "switch interval": (sys.getswitchinterval, lambda s: sys.setswitchinterval(s + 1e-7)),
    "stack size": (_stack_size, threading.stack_size),
    "priority": (lambda: os.getpriority(os.PRIO_PROCESS, 0), _set_priority),
    "cores": (lambda: os.sched_getaffinity(0), lambda cores: os.sched_setaffinity(0, cores)),
    "encodings": (_encodings, _set_encodings),
    "dlopen flags": (sys.getdlopenflags, sys.setdlopenflags),
    "csv field size": (csv.field_size_limit, csv.field_size_limit),
}
if hasattr(sys, "get_int_max_str_digits"):  # since Python 3.10.7
    _SETTINGS["digits"] = sys.get_int_max_str_digits, sys.set_int_max_str_digits

_Limits = dict[int, tuple[int, int]]


def apply_settings(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        read, write = _SETTINGS[name]
        if read() != value:
            write(value)


def _own_limits() -> _Limits:
    return {which: resource.getrlimit(which) for which in journal.limits}


def _set_limit(which: int, limits: tuple[int, ...]) -> None:
    with contextlib.suppress(OSError, ValueError):  # a lower one has been imposed from outside
        resource.setrlimit(which, limits)  # type: ignore[arg-type]


def _sure_to_load(item: object) -> object:
    """Before anything has been imported. Imports ignore a Path, so it must not become a str."""
    is_path = type(item).__module__.partition(".")[0] == "pathlib"
    return item if is_path or type(item) in (*SIMPLE, bytes) else str(item)


def _higher(one: int, other: int) -> int:
    return resource.RLIM_INFINITY if resource.RLIM_INFINITY in (one, other) else max(one, other)


@dataclass
class ProcessState:
    environment: dict[bytes, bytes]
    directory: str
    path: list[Any]
    argv: list[Any]
    settings: dict[str, Any]
    put_directly: dict[bytes, bytes | None]  # where C sees another environment than os.environ
    limits: _Limits

    @classmethod
    def capture(cls) -> "ProcessState":
        try:
            directory = os.getcwd()
        except OSError:  # it has been removed, but can still be entered through this link
            directory = f"/proc/{os.getpid()}/cwd"
        return cls(
            environment=dict(os.environb),
            directory=directory,
            path=list(map(_sure_to_load, sys.path)),
            argv=list(map(_sure_to_load, sys.argv)),
            settings={name: read() for name, (read, _) in _SETTINGS.items()},
            put_directly=dict(journal.environment.items() - os.environb.items()),
            limits=_own_limits(),
        )

    def restore(self) -> None:
        for name in os.environb.keys() - self.environment.keys():
            del os.environb[name]
        os.environb.update(self.environment.items() - os.environb.items())
        self._restore_c_environment()
        os.chdir(self.directory)
        sys.path[:], sys.argv[:] = self.path, self.argv
        apply_settings(self.settings)
        for which, limits in self.limits.items():  # they are lowered once all is loaded
            _set_limit(which, tuple(map(_higher, limits, resource.getrlimit(which))))

    def _restore_c_environment(self) -> None:
        wanted = {name: self.environment.get(name) for name in journal.environment}
        for name, value in (wanted | self.put_directly).items() - journal.environment.items():
            if value is None:
                os.unsetenv(name)
            else:
                os.putenv(name, value)


class Restraints(StateProvider):
    """The settings that take effect only after loading: lower limits, and gc.disable()."""

    name = "restraints"
    _waiting: tuple[_Limits, bool] | None = None

    def save(self) -> Any:
        # Parking stops collections too, for as long as it lasts.
        return _own_limits(), walker.is_collecting() or bool(snapshots.device_blocked_in)

    def restore(self, saved: Any) -> None:
        self._waiting = saved

    def let_go(self) -> None:
        if self._waiting:
            (limits, is_collecting), self._waiting = self._waiting, None
            for which, pair in limits.items():
                _set_limit(which, pair)
            (gc.enable if is_collecting else gc.disable)()


class ThreadPools(StateProvider):
    """How many threads each OpenMP and OpenBLAS is to use. Setting that may start them."""

    name = "thread pools"

    def save(self) -> Any:
        return _native.pool_sizes()

    def restore(self, saved: Any) -> None:
        self._sizes = dict(saved)

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        for library, size in _native.pool_sizes() if is_final else ():
            if self._sizes.get(library, size) != size:
                _native.set_pool_size(library, self._sizes[library])
        return []


class CRandom(StateProvider):
    """Where C's rand() and drand48() have got to. An import may seed them, so this comes later."""

    name = "C's generators"

    def save(self) -> Any:
        return _native.c_random()

    def restore(self, saved: Any) -> None:
        self._saved = saved

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        _native.set_c_random(self._saved)
        return []


class Alarms(StateProvider):
    """The timers that are running, and the signals that are blocked."""

    name = "alarms"
    _TIMERS = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF

    def save(self) -> Any:
        if snapshots.is_lifeboat():  # a fork has no timers, and the watchdog's is not the user's
            return None
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ()) - {signal.SIGINT}
        return list(map(signal.getitimer, self._TIMERS)), blocked

    def restore(self, saved: Any) -> None:
        self._saved = saved

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        if is_final and self._saved:
            timers, blocked = self._saved
            for which, times in zip(self._TIMERS, timers, strict=True):
                signal.setitimer(which, *times)
            others = signal.pthread_sigmask(signal.SIG_BLOCK, blocked) - blocked - {signal.SIGINT}
            if not snapshots.host.is_parent:  # which holds some back until its block is over
                signal.pthread_sigmask(signal.SIG_UNBLOCK, others)
        return []
