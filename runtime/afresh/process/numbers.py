"""Descriptors that code holds as numbers. In a new context each is the same file, or is unusable.

The numbers go ahead of the variables and are reserved, so that nothing that loads can take one.
Regular files and folders then take their places. A pipe's other end does not outlive its context.
"""

import fcntl
import functools
import io
import os
import socket
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from afresh import _native
from afresh.plugins.state import Objects, StateProvider
from afresh.process import snapshots
from afresh.process.descriptors import identity, limit, out_of_the_way, watch_numbers
from afresh.util.modules import is_librarys_file

_SELECT_LIMIT = 1024
_ROOM = 32  # the highest numbers are left free, or a full context could not be loaded
_MEMORY_DEVICES = 1  # the major number of /dev/null and /dev/urandom


@dataclass(frozen=True)
class Number:
    """adapters/descriptors.py has it unpickle as a new descriptor for its file."""

    descriptor: int


def _libraries_share() -> int:
    """A library may open a pipe in every context, and close none. That must not use up all."""
    return min(limit(), _SELECT_LIMIT) // 2


def _noting(method: Callable[[socket.socket], int]) -> Callable[[socket.socket], int]:
    @functools.wraps(method)
    def give(self: socket.socket) -> int:
        number, caller = method(self), sys._getframe().f_back
        if caller and not is_librarys_file(caller.f_code.co_filename):
            _native.note_number(number, True, False)
        return number

    return give


def _watch_sockets() -> None:
    """A library keeps a socket's number beside the socket, so the two are released together."""
    for name in "fileno", "detach":
        setattr(socket.socket, name, _noting(getattr(socket.socket, name)))


def _file_objects() -> dict[int, io.FileIO]:
    files = (obj for obj in _native.tracked((io.FileIO,)) if type(obj) is io.FileIO)
    return {file.fileno(): file for file in files if not file.closed and file.closefd}


def _can_cross(descriptor: int) -> bool:
    found = os.fstat(descriptor)
    if stat.S_ISCHR(found.st_mode):
        return os.major(found.st_rdev) == _MEMORY_DEVICES
    is_file = stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)
    return is_file and os.readlink(f"/proc/self/fd/{descriptor}").startswith("/")


def _is_shared(descriptor: int) -> bool:
    """With a parent that has it too. A fork reads each file at an offset of its own."""
    is_read = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    return not (is_read and _can_cross(descriptor))


def _open_files() -> dict[int, tuple[int, int] | None]:
    listed = (int(name) for name in os.listdir("/proc/self/fd"))
    return {n: identity(n) for n in listed if os.path.isfile(f"/proc/self/fd/{n}")}


def _move_aside(file: io.FileIO) -> None:
    """The host's copy of a file that has since been closed, and whose number is in use again."""
    name, mode, copy = file.name, file.mode, out_of_the_way(os.dup(file.fileno()))
    io.FileIO.__init__(file, copy, mode)
    file.name = name


class _Note(NamedTuple):
    is_users: bool
    identity: tuple[int, int] | None  # of the file that is to cross
    is_bare: bool  # or else a file object owns it, and brings the file
    is_inheritable: bool


class NumberState(StateProvider):
    name = "descriptors"
    is_resident = True

    def __init__(self) -> None:
        self._as_on_entry: dict[int, tuple[int, int] | None] = {}
        self._sent: dict[int, _Note] = {}
        self._notes: dict[int, _Note] = {}  # in the order in which they came
        self._reserved: set[int] = set()
        self._unguarded: list[int] = []
        self._shared: set[int] = set()  # a gpu_scope's parent has these as its fork does
        self._offered: dict[int, tuple[int, int] | None] = {}  # to file objects that had them
        watch_numbers()
        _watch_sockets()

    def note_entry(self) -> None:
        """In a gpu_scope's fork. What is shared must not cross: closing a copy would drop locks."""
        self._as_on_entry = {n: identity(n) for n, _, _ in _native.noted_numbers() if _is_shared(n)}

    def save(self) -> Any:
        noted = _native.noted_numbers()
        on_entry = self._as_on_entry if snapshots.host.is_parent else {}
        shared = {n for n, file in on_entry.items() if identity(n) == file}
        noted = [entry for entry in noted if entry[0] not in shared]
        files = {n for n, _, is_placeholder in noted if not is_placeholder and _can_cross(n)}
        # Each takes a second number on its way.
        files = set(sorted(files)[: max(0, limit() - 2 * _ROOM - len(noted))])
        owned = _file_objects() if files else {}
        notes = {}
        for n, is_users, _ in noted:
            file, is_bare = identity(n) if n in files else None, n not in owned
            # If its owner is released, nothing is left that would close it.
            notes[n] = _Note(is_users and is_bare, file, is_bare, os.get_inheritable(n))
        notes = {n: notes[n] for n in (*self._notes, *notes) if n in notes}
        idle = [n for n, note in notes.items() if not (note.is_users or note.identity)]
        for number in (given_up := idle[: -_libraries_share()]):
            del notes[number]
        self._sent = notes
        others = {n: file for n, file in _open_files().items() if n not in notes}
        return notes, others, given_up, shared

    def restore(self, saved: Any) -> None:
        notes, others, given_up, self._shared = saved
        top = limit() - _ROOM
        self._unguarded = [*given_up, *(n for n in notes if n >= top)]
        notes, others = ({n: it for n, it in d.items() if n < top} for d in (notes, others))
        self._withdraw_offers()
        self._reserve(notes)
        free = {n: file for n, file in others.items() if identity(n) is None}
        self._offered = {n: file for n, file in free.items() if _native.reserve_number(n)}

    def _withdraw_offers(self) -> None:
        while self._offered:
            os.close(self._offered.popitem()[0])

    def _reserve(self, saved: dict[int, _Note]) -> None:
        self._notes, self._reserved = saved, set()
        ours = {number: is_placeholder for number, _, is_placeholder in _native.noted_numbers()}
        ours = {n: is_placeholder for n, is_placeholder in ours.items() if n not in self._shared}
        stale = {n for n in ours if n not in saved or saved[n].identity != identity(n)}
        refused = {n for n in saved if n not in ours and not _native.reserve_number(n)}
        owned = _file_objects() if refused or not all(ours[n] for n in stale) else {}
        for number in stale | refused:
            if number in owned and number in saved:
                _move_aside(owned[number])
            elif number in stale and number not in owned:
                os.close(number)
        for number, note in saved.items():
            if _native.reserve_number(number):
                self._reserved.add(number)
                _native.note_number(number, note.is_users, False)

    def objects(self) -> Objects:
        return {n: Number(n) for n, note in self._sent.items() if note.identity and note.is_bare}

    def place(self, descriptor: int, number: int) -> int:
        """Moves a descriptor that has just arrived to its old number, if that is kept for it."""
        if self._offered.get(number) == identity(descriptor):
            del self._offered[number]
            os.dup2(descriptor, number, False)
            os.close(descriptor)
            return number
        note = self._notes.get(number)
        if note is None or note.identity != identity(descriptor):
            return descriptor
        is_hosts = note.is_bare and identity(number) == note.identity
        if number not in self._reserved and not is_hosts and not _native.reserve_number(number):
            return descriptor
        self._reserved.discard(number)
        os.dup2(descriptor, number, note.is_inheritable)
        os.close(descriptor)
        _native.note_number(number, note.is_users, note.is_bare)
        return number

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        objects.clear()  # each was put in its place as it loaded
        if not is_final:
            return []
        self._withdraw_offers()
        lost = list(self._unguarded)
        for number, note in self._notes.items():
            if number not in self._reserved and identity(number) != note.identity:
                if _native.reserve_number(number):
                    _native.note_number(number, note.is_users, False)
                else:
                    lost.append(number)
        listed = ", ".join(map(str, sorted(lost)))
        return (
            [f"These descriptors are gone, and may now be other files: {listed}."] if lost else []
        )


state = NumberState()
