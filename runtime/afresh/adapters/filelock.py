"""filelock disowns its locks in a process with another id. afresh's are the same program."""

import functools
import os
import sys
from typing import Any, NoReturn

from filelock import BaseFileLock, UnixFileLock
from filelock._core import _fork
from filelock._core._shutdown import LIVE_LOCKS

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import blank, same
from afresh.process import forking

_arrived: list[Any] = []
_detach = _fork._detach_child_state
_, _NAMESPACE = _fork._FORK_STATE.process_identity


def _detach_unless_ours(*arguments: Any) -> None:
    """filelock's at-fork handler calls this, to wipe every lock."""
    forker = sys._getframe(1).f_back
    if forker is None or forker.f_code is not forking.fork_with_handlers.__code__:
        _detach(*arguments)


def _is_held(lock: Any) -> bool:
    """In a fork, asking `is_locked` would have filelock close the descriptor."""
    return lock._context.lock_file_fd is not None or bool(lock._thread_holds)


def _stays_held(lock: Any) -> bool:
    """A soft lock's file names the process that holds it. A crash takes the descriptor."""
    context = lock._context
    if not isinstance(lock, UnixFileLock) or context.soft_fallback or context.lock_file_fd is None:
        return False
    found = os.fstat(context.lock_file_fd)
    return bool(context.lock_file_fd_identity == (found.st_dev, found.st_ino))


def held() -> list[Any]:
    ours = (lock for lock in LIVE_LOCKS.values() if lock._creator_pid == os.getpid())
    return list(filter(_is_held, ours))


def _refuse(path: str, *_: object, **__: object) -> NoReturn:
    raise RuntimeError(f"cannot use the file lock {path} here: it is held outside this trial")


def _fill(lock: Any, attributes: dict[str, Any]) -> None:
    vars(lock).update(attributes)
    _arrived.append(lock)


def _adopt(lock: Any) -> None:
    lock._creator_pid = os.getpid()
    lock._thread_holds = {id(hold[0]): hold for hold in lock._thread_holds.values()}
    LIVE_LOCKS[id(lock)] = lock
    _fork.register_fork_object(lock)
    lock._context.lock_file_fd_token = None
    lock._register_context_descriptor()


class Filelock(Adapter):
    module = "filelock._core"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, BaseFileLock)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if _is_held(obj) and not (_stays_held(obj) and carry.reopens(obj)):
            carry.release("a file lock that is held")
        twin = carry.twin(obj)
        make = (blank, (type(obj),)) if twin is None else (same, (twin,))
        attributes = vars(obj) | {"_creator_pid": -1}  # or dropping a copy could unlock it
        return *make, attributes, None, None, _fill

    def revived(self) -> None:
        """One that is held here may since have been released, or be another process's."""
        _fork._FORK_STATE.process_identity = os.getpid(), _NAMESPACE
        for lock in list(LIVE_LOCKS.values()):
            if not _is_held(lock):
                _adopt(lock)

    def reseed(self) -> None:
        """A trial that released a lock from outside it would unlock it for all."""
        self.revived()
        for lock in filter(_is_held, LIVE_LOCKS.values()):
            lock._creator_pid = -1
            refuse = functools.partial(_refuse, lock.lock_file)
            vars(lock).update(acquire=refuse, release=refuse)

    def finish(self) -> list[str]:
        self.revived()
        while _arrived:
            _adopt(_arrived.pop())
        return []


# A version that lacks one of these private names must fail here, and not in every new context.
if not _is_held(_specimen := UnixFileLock(os.devnull)):
    _adopt(_specimen)
del _specimen
vars(_fork)["_detach_child_state"] = _detach_unless_ours
ADAPTER = Filelock()
