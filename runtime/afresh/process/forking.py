"""Forks that run beside this process, with no kernel to supervise them. os/family.h has the C."""

import contextlib
import os
import random
import signal
import sys
import threading
from array import array
from types import FrameType

from afresh import _native
from afresh.plugins import adapters, library
from afresh.plugins.held_back import KERNELS_MACHINERY
from afresh.process import litter, snapshots, tracing, writers
from afresh.process.ending import Ending
from afresh.util.errors import ignoring_warnings

ANY_CHILD = 0x40000000  # __WALL, which also waits for one that sends no SIGCHLD

_JOIN_S = 2.0

own_children: set[int] = set()  # afresh's, which outlast a fork
_HARMLESS = tuple(f"{package}." for package in ("afresh", *KERNELS_MACHINERY))  # by their threads


def _origins(thread: threading.Thread | None, frame: FrameType) -> list[object]:
    if thread is not None and type(thread).__name__ != "_DummyThread":
        return [
            type(thread).__module__,
            getattr(getattr(thread, "_target", None), "__module__", ""),
        ]
    while frame.f_back:
        frame = frame.f_back
    return [frame.f_globals.get("__name__")]


def other_frames() -> dict[int, FrameType]:
    """By thread. With its own, the caller would be in a cycle that holds all its callers' data."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return frames


def other_threads() -> list[str]:
    """The names of Python's, but for those that only run a kernel."""
    threads, names = {thread.ident: thread for thread in threading.enumerate()}, []
    for ident, frame in other_frames().items():
        thread = threads.get(ident)
        is_harmless = any(f"{module}.".startswith(_HARMLESS) for module in _origins(thread, frame))
        if not is_harmless:
            origins = (str(module).partition(".")[0] for module in _origins(thread, frame))
            home = next((name for name in origins if name not in ("threading", "", "None")), "")
            names.append(f"{thread.name if thread else ident}" + f" of {home}" * bool(home))
    return names


def _awaited_child() -> str | None:
    """A fork could not wait for it, and Python would say that it had ended well."""
    children = set(_native.children()) - own_children
    if not children:
        return None
    subprocess = sys.modules.get("subprocess")
    forgotten = set(map(id, getattr(subprocess, "_active", None) or ()))
    kinds = tuple(_native.classes_named("Popen"))  # subprocess's, and multiprocessing's
    for obj in _native.tracked(kinds):
        if id(obj) not in forgotten and (pid := vars(obj).get("pid")) in children:
            return f"it has a child, {describe(pid)}"
    return None


def _is_harmless(library: bytes) -> bool:
    """Arrow's at-fork handlers start its pools anew. ZeroMQ's are ipykernel's, if that runs."""
    is_ipykernel = "ipykernel.heartbeat" in sys.modules
    is_arrows_pool = library.startswith(b"libarrow") and b"std::thread" in library  # not S3's
    return is_arrows_pool or (is_ipykernel and library.startswith(b"libzmq"))


def _stop_joblibs_workers() -> None:
    """They start again when they are needed."""
    pool = litter.joblibs_pool()
    if pool is not None and not pool._pending_work_items:
        feeder = getattr(pool._call_queue, "_thread", None)
        threads = [thread for thread in (pool._executor_manager_thread, feeder) if thread]
        pool.shutdown()
        for thread in threads:
            thread.join(_JOIN_S)
            snapshots.await_exit(thread)


def obstacle() -> str | None:
    """What a fork would miss, or could damage."""
    if _native.cuda_is_initialised():
        return "CUDA is initialised"
    if tracing.switch:  # a fork would pass its breakpoints
        return "the debugger is on"
    if held := library.named("filelock").obstacle():
        return held
    _stop_joblibs_workers()
    if not (child := _awaited_child()):  # which may be feeding such a thread
        snapshots.stop_idle_threads(for_good=True)
    snapshots.stop_idle_threads()
    if threads := other_threads():
        return f"the thread {threads[0]} is running"
    return _native.fork_obstacle(_is_harmless) or child or writers.unshareable()


def fork_with_handlers() -> int:
    """As os.fork, with no warning of threads that are known of."""
    with ignoring_warnings():
        return os.fork()


def _fork_quietly() -> int:
    if threading.active_count() == len(sys._current_frames()) == 1:
        if (pid := _native.fork_unnoticed(len(os.listdir("/proc/self/task")) > 1)) == 0:
            threading.current_thread()._native_id = os.getpid()  # type: ignore[attr-defined]
        return pid
    state = random.getstate()
    if (pid := fork_with_handlers()) == 0:
        random.setstate(state)
    return pid


def fork() -> int:
    """As os.fork, but the fork is the same program going on, and so need not be noticed."""
    saved = [(a, a.save_settings()) for a in adapters.active() if a.forks_lose_settings]
    if (pid := _fork_quietly()) == 0:
        for adapter, settings in saved:
            adapter.restore_settings(settings)
    return pid


def describe(pid: int) -> str:
    command = "ended"
    with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", errors="replace") as file:
        command = file.read().strip()
    return f"process {pid} ({command})"


def has_ended(pid: int) -> bool:
    try:
        return (
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT | ANY_CHILD) is not None
        )
    except ChildProcessError:
        return True


def end(pid: int, spared: set[int]) -> Ending:
    """Ends a child, and then every other that is not spared, since those are its orphans."""
    try:
        os.kill(pid, signal.SIGKILL)
        ending = Ending.of_status(os.waitpid(pid, ANY_CHILD)[1])
    except (ProcessLookupError, ChildProcessError):  # SIGCHLD is ignored
        ending = Ending(circumstance="ended")
    _native.end_children(array("i", spared | own_children).tobytes())
    return ending


class Fork:
    """Making one returns twice. It ends with the thread that made it, and so does all it starts."""

    def __init__(self) -> None:
        parent = os.getpid()
        self._ending: Ending | None = None
        self._spared = set(_native.children())
        self._was_adopting = _native.adopt_orphans(True)
        try:
            self.pid = fork()
        except OSError:
            _native.adopt_orphans(self._was_adopting)
            raise
        if self.pid == 0:
            _native.join_family(parent)
            own_children.clear()

    def end(self) -> Ending:
        if self._ending is None:
            self._ending = end(self.pid, self._spared)
            _native.adopt_orphans(self._was_adopting)
        return self._ending
