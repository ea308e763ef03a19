"""Keeping the code that a carry calls from changing files.

Pickling hooks reopen files in the mode that they were made with, and imports start logs anew. The
guard hears of Python's own calls through audit events. rehearsal.py brings it those of native code.
"""

import enum
import os
import stat
import sys
import tempfile
from types import FrameType
from typing import Any

from afresh import _native
from afresh.util.modules import is_among_packages

_WRITING = os.O_WRONLY | os.O_RDWR
# For each audit event: its verb, and the places among its arguments of each path and its folder.
_EVENTS: dict[str, tuple[str, list[tuple[int, int | None]]]] = {
    "open": ("open", [(0, None)]),
    "os.mkdir": ("make", [(0, 2)]),
    "os.link": ("make", [(1, 3)]),
    "os.symlink": ("make", [(1, 2)]),
    "os.remove": ("remove", [(0, 1)]),
    "os.rmdir": ("remove", [(0, 1)]),
    "os.rename": ("rename", [(0, 2), (1, 3)]),
    "os.truncate": ("alter", [(0, None)]),
    "os.chmod": ("alter", [(0, 2)]),
    "os.chown": ("alter", [(0, 3)]),
    "os.utime": ("alter", [(0, 3)]),
}
_STARTS_A_PROGRAM = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec"}


class Work(enum.Enum):
    SAVING = enum.auto()  # cannot be rehearsed, so it may not even begin what could end in a change
    LOADING = enum.auto()  # may open a file to go on with it
    IMPORTING = enum.auto()  # may keep caches, but harms nothing in the working directory


class FileChangeError(PermissionError):
    def __init__(self, change: str, suspects: set[str]) -> None:
        super().__init__(f"it would {change}, and afresh changes no file to carry a value")
        self.change = change
        self.suspects = suspects  # the names of the classes whose methods were running

    def culprits(self, classes: set[type]) -> set[type]:
        """Those of `classes` that were seen at it, or else all of them."""
        return {cls for cls in classes if cls.__qualname__ in self.suspects} or classes

    def __reduce__(self) -> tuple[Any, ...]:
        return FileChangeError, (self.change, self.suspects)


def _locate(path: Any, folder: int | None) -> str:
    if isinstance(path, int):
        return f"/proc/self/fd/{path}"
    start = "" if folder is None or folder < 0 else f"/proc/self/fd/{folder}"
    return os.path.join(start, os.fsdecode(path))


def _temporary_folders() -> set[str]:
    """Not gettempdir(), which writes a file to find one."""
    chosen = tempfile.tempdir, *map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))
    return {os.path.realpath(folder) for folder in (*chosen, "/tmp", "/dev/shm") if folder}


def _classes_at_work(frame: FrameType | None) -> set[str]:
    found = set()
    while frame:
        if "self" in frame.f_code.co_varnames[:1] and "self" in frame.f_locals:
            found.add(type(frame.f_locals["self"]).__qualname__)
        frame = frame.f_back
    return found


class FileGuard:
    """A context manager, for one thread. Temporary files that were made under it are fair game."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self._refusal: FileChangeError | None = None
        self._scratch: set[str] = set()
        self._outer: list[Any] = []

    def __enter__(self) -> "FileGuard":
        self._outer.append(_native.swap_auditor(self._audit))
        return self

    def __exit__(self, *exception: object) -> None:
        _native.swap_auditor(self._outer.pop())

    def take_refusal(self) -> FileChangeError | None:
        """The first since the last call. The code that was refused may have caught it."""
        refusal, self._refusal = self._refusal, None
        return refusal

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        change = None
        if event in _STARTS_A_PROGRAM and self.work is Work.SAVING:
            change = "run a program"
        elif event in _EVENTS and not (event == "open" and isinstance(arguments[0], int)):
            verb, places = _EVENTS[event]
            paths = [_locate(arguments[p], None if f is None else arguments[f]) for p, f in places]
            change = self.objection(verb, arguments[2] if verb == "open" else 0, *paths)
        if change:
            suspects = _classes_at_work(sys._getframe(1))
            self._refusal = self._refusal or FileChangeError(change, suspects)
            raise FileChangeError(change, suspects)  # another, since this one will hold frames

    def objection(self, verb: str, flags: int, path: str, target: str = "") -> str | None:
        """What harm a call would do, as in "empty results.csv". file_trap.h has the verbs."""
        if verb == "rename":
            return (
                self.objection("remove", 0, path)
                or self.objection("remove", 0, target)
                or self.objection("make", 0, target)
            )
        if verb == "open" and not flags & (_WRITING | os.O_CREAT | os.O_TRUNC):
            return None
        if verb in ("remove", "make"):  # these act on a link itself
            folder, name = os.path.split(path.rstrip("/"))
            path = os.path.join(os.path.realpath(folder), name)
        else:
            path = os.path.realpath(path)
        if not self._protects(path):
            return None
        try:
            found = os.lstat(path)
        except OSError:
            creates = verb == "make" or (verb == "open" and flags & os.O_CREAT)
            return self._objection_to_making(path) if creates else None
        if verb == "open":
            return self._objection_to_opening(path, flags, found)
        if verb == "make" or (verb == "alter" and stat.S_ISCHR(found.st_mode)):
            return None
        return f"{verb} {path}"

    def _objection_to_making(self, path: str) -> str | None:
        if self.work is Work.IMPORTING or os.path.dirname(path) in _temporary_folders():
            self._scratch.add(path)
            return None
        return f"create {path}"

    def _objection_to_opening(self, path: str, flags: int, found: os.stat_result) -> str | None:
        if not stat.S_ISREG(found.st_mode) or flags & os.O_EXCL:
            return None
        if flags & os.O_TRUNC and found.st_size:
            return f"empty {path}"
        return f"write to {path}" if self.work is Work.SAVING else None

    def _protects(self, path: str) -> bool:
        is_scratch = any(f"{path}/".startswith(f"{made}/") for made in self._scratch)
        if is_scratch or path.startswith(("/proc/", "/sys/")) or "/__pycache__" in path:
            return False
        if self.work is not Work.IMPORTING:
            return True
        here = os.path.join(os.path.realpath("/proc/self/cwd"), "")
        within = "/" + path.removeprefix(here)
        return path.startswith(here) and "/." not in within and not is_among_packages(within)
