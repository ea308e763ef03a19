"""Telling descriptors apart, and keeping afresh's own off the numbers that a program may want."""

import fcntl
import os
import posix
import resource

from afresh import _native

_OUT_OF_THE_WAY = 900  # above what programs usually have open, and below select()'s limit


def watch_numbers() -> None:
    """From now on, the functions of os that give out a descriptor note it."""
    _native.watch_numbers(posix)
    # That has changed their hashes, and shutil.rmtree asks this set whether it can work safely.
    members = list(os.supports_dir_fd)
    os.supports_dir_fd.clear()
    os.supports_dir_fd.update(members)


def limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def identity(descriptor: int) -> tuple[int, int] | None:
    try:
        found = os.fstat(descriptor)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def out_of_the_way(descriptor: int) -> int:
    """Moves it from the lowest free number, which the other end of a carry may be using."""
    floor = min(_OUT_OF_THE_WAY, limit() - 1)
    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, floor)
    except OSError:
        return descriptor
    os.close(descriptor)
    return moved
