"""Getting buffered writes onto disk before a context ends without finalising anything."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable
from types import GeneratorType
from typing import Any

from afresh import _native, snapshots


def _depth(obj: Any) -> int:
    """A wrapper writes its last bytes into what it wraps, so it must be closed first."""
    if isinstance(obj, io.TextIOBase):
        return 0
    if isinstance(obj, io.BufferedWriter | io.BufferedRandom | io.RawIOBase):
        return 3
    return 1 if isinstance(obj, io.IOBase) else 2


def _is_writer(obj: Any) -> bool:
    """An open file for writing, or an archive or database that writes through one."""
    if isinstance(obj, io.IOBase):
        return not isinstance(obj, io.StringIO | io.BytesIO) and not obj.closed and obj.writable()
    if isinstance(obj, type | GeneratorType) or not callable(getattr(type(obj), "close", None)):
        return False
    home = type(obj).__module__.partition(".")[0]
    return home in _WRITING_LIBRARIES or "Writer" in type(obj).__name__


# Closing anything at all could delete a temporary file, or wait for a pool of processes.
_WRITING_LIBRARIES = {
    *("zipfile", "tarfile", "shelve", "dbm", "_dbm", "_gdbm", "sqlite3", "wave", "logging"),
    *("h5py", "tables", "netCDF4", "pandas", "imageio", "soundfile"),
}


def close_writers(objects: Iterable[Any]) -> list[str]:
    """Returns a sentence for each that could not be closed."""
    writers, problems = [], []
    for obj in objects:
        with contextlib.suppress(Exception):
            if _is_writer(obj):
                writers.append(obj)
    for writer in sorted(writers, key=_depth):
        try:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                os.set_blocking(writer.fileno(), False)  # a pipe's reader may never read again
            writer.close()
        except (BlockingIOError, BrokenPipeError):
            continue
        except Exception as error:
            problems.append(f"{writer!r} could not be closed: {error}")
    return problems


def flush_all() -> None:
    """For the files that no variable holds, such as a library's log."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    _native.flush_c_files()
    writing = _native.written_files()
    files = snapshots.open_files() if writing else {}
    for descriptor in writing:
        for file in sorted(files.get(descriptor, ()), key=_depth):
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                file.flush()
