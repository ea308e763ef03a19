"""Getting buffered writes onto disk before a context ends without finalising anything."""

import contextlib
import fcntl
import gc
import io
import os
import stat
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from types import GeneratorType
from typing import Any

from afresh import _native
from afresh.plugins import adapters, library
from afresh.process import snapshots, streams
from afresh.process.descriptors import identity
from afresh.util.layouts import python_base

# The host's twins of objects that a carry has replaced. Nothing can free a file without closing it,
# which would have a compressed one write its ending again.
never_freed: list[object] = []


class StillWritten(OSError):
    """In a rehearsal this is no failure: the file will be free once the old context has gone."""


_is_heir = ContextVar("is_heir", default=False)


@contextlib.contextmanager
def inherited() -> Iterator[None]:
    """Around the loading that follows the old context's end."""
    token = _is_heir.set(True)
    try:
        yield
    finally:
        _is_heir.reset(token)


def claim(path: str) -> None:
    """Call before opening again what only one process may write. Its own lock may be off."""
    if not _is_heir.get():
        raise StillWritten(f"{path} is open for writing in another process")


def layers(wrapper: object, depth: int = 6) -> list[Any]:
    """The file objects beneath one, or beneath an archive."""
    held = gc.get_referents(wrapper)
    held += [value for part in held if type(part) is dict for value in part.values()]
    inner = [part for part in held if issubclass(type(part), io.IOBase)] if depth else []
    return inner + [deeper for part in inner for deeper in layers(part, depth - 1)]


def _depth(obj: Any) -> int:
    """A wrapper writes its last bytes into what it wraps, so it must be closed first."""
    if isinstance(obj, io.TextIOBase):
        return 0
    if isinstance(obj, io.BufferedWriter | io.BufferedRandom | io.RawIOBase):
        return 5 if isinstance(obj, io.RawIOBase) else 4
    if isinstance(obj, io.IOBase):  # an archive's member, or the compressed file under an archive
        return 1 if type(obj).__module__ == "zipfile" else 3
    return 2


def _home(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _closer(cls: type) -> str:
    return _WRITING_LIBRARIES.get(_home(cls), "close")


def is_writer(obj: Any) -> bool:
    """An open file for writing, or an archive or database that writes through one."""
    cls = type(obj)
    if issubclass(cls, io.IOBase):
        try:
            return not issubclass(cls, io.StringIO | io.BytesIO) and obj.writable()
        except Exception:  # closed, or detached
            return False
    if issubclass(cls, type | GeneratorType) or not callable(getattr(cls, _closer(cls), None)):
        return False
    if cls.__name__ == "Cursor":  # its connection does the writing
        return False
    return _home(cls) in _WRITING_LIBRARIES or "Writer" in cls.__name__


# Closing anything at all could delete a temporary file, or wait for a pool of processes.
# Each is with the method that finishes its writers.
_WRITING_LIBRARIES = {
    **dict.fromkeys(("zipfile", "tarfile", "shelve", "dbm", "_dbm", "_gdbm", "sqlite3"), "close"),
    **dict.fromkeys(("wave", "logging", "tables", "netCDF4", "pandas", "imageio"), "close"),
    "soundfile": "close",
    "cv2": "release",
}
_CLOCK_REALTIME_COARSE = 5
_SQLITE_MARK = b"SQLite format 3"
_NEED_AN_ENDING = (
    *(("io", "TextIOWrapper"), ("sqlite3", "Connection")),
    *(("zipfile", "ZipFile"), ("tarfile", "TarFile")),
)
# The base of the files of gzip, bz2, xz, Zstandard, LZ4 and others, wherever it may live.
_COMPRESSED_FILE = tuple(
    (module, "BaseStream")
    for module in ("_compression", "compression._common._streams", "backports.zstd._streams")
)


def _programs(descriptors: Iterable[int]) -> list[int]:
    """Finding the objects behind these means looking at every object, so the fewer the better."""
    others = {0, 1, 2, *streams.descriptors(), *snapshots.own_descriptors}
    return [descriptor for descriptor in descriptors if descriptor not in others]


def _classes(names: Iterable[tuple[str, str]]) -> tuple[type, ...]:
    found = (getattr(sys.modules.get(module), name, None) for module, name in names)
    return tuple(cls for cls in found if issubclass(type(cls), type))  # type: ignore[misc]


def _is_idle_archive(obj: Any) -> bool:
    """One that is closed, or only read, as np.load's is."""
    if type(obj).__name__ not in ("ZipFile", "TarFile"):
        return False
    attributes = vars(obj)  # its constructor may have failed
    is_closed = attributes.get("closed", attributes.get("fp") is None)
    return bool(is_closed or attributes.get("mode") == "r")


def _unfinished_files() -> list[Any]:
    """Files that are corrupt until closed, whatever holds them: a csv writer, an HDF5 dataset."""
    if not _programs(_native.written_files()):
        return []
    kinds = _classes(_NEED_AN_ENDING)
    for base in _classes(_COMPRESSED_FILE):
        kinds += tuple(base.__subclasses__())
    twins = {id(layer) for twin in never_freed for layer in (twin, *layers(twin))}
    found = [obj for obj in _native.tracked(kinds) if type(obj) in kinds and id(obj) not in twins]
    texts = [text for text in found if type(text) is io.TextIOWrapper]
    found = [obj for obj in found if type(obj) is not io.TextIOWrapper]
    for text in texts:
        with contextlib.suppress(ValueError):  # detached
            if type(text.buffer) in kinds:
                found.append(text)
    found = [obj for obj in found if is_writer(obj) and not _is_idle_archive(obj)]
    for known in library.imported().values():
        found += known.open_writers()
    return found


def _natively_written(descriptor: int) -> str | None:
    """Its path, unless it is a log, shared memory, or SQLite's, which reads its state anew."""
    try:
        path, flags = (
            os.readlink(f"/proc/self/fd/{descriptor}"),
            fcntl.fcntl(descriptor, fcntl.F_GETFL),
        )
        if (
            flags & os.O_APPEND
            or path.startswith("/dev/shm/")
            or path.endswith((" (deleted)", "-wal", "-shm", "-journal"))
        ):
            return None
        start = os.pread(descriptor, len(_SQLITE_MARK), 0) if flags & os.O_RDWR else None
    except OSError:  # another thread has closed it
        return None
    return None if start in (_SQLITE_MARK, b"") else path


def _plain_files() -> set[tuple[int, int]]:
    """Python's own, at whose shared offsets two processes can take turns."""
    found = _native.tracked(_classes([("io", "FileIO"), ("ipykernel.iostream", "OutStream")]))
    noted = (number for number, _, _ in _native.noted_numbers())
    numbers = {0, 1, 2, *streams.descriptors(), *noted}
    for file in sys.stdout, sys.stderr, *found:
        with contextlib.suppress(Exception):
            numbers.add(file.fileno())
    return set(filter(None, map(identity, numbers)))


def _all_objects() -> list[Any]:
    """The collector's own searches skip what gc.freeze() has set aside."""
    return _native.tracked((object,))


def _held_unseen(files: list[Any]) -> list[Any]:
    """By native code, or by a running function."""
    files = [[], *files]  # the first shows how many references the counting itself takes
    counts = list(map(sys.getrefcount, files))
    holders = _all_objects() if gc.get_freeze_count() else gc.get_referrers(*files)
    wanted = set(map(id, files))
    seen = Counter(filter(wanted.__contains__, map(id, gc.get_referents(*holders))))
    unseen = [count - seen[id(file)] for file, count in zip(files, counts, strict=True)]
    return [file for file, count in zip(files, unseen, strict=True) if count > unseen[0]]


def _is_named_a_writer(obj: object) -> bool:
    return "Writer" in type(obj).__name__ and is_writer(obj)


def _native_writer() -> str | None:
    """The class of one that may be open. Only a Python object around it would say."""
    for writer in filter(_is_named_a_writer, _all_objects()):
        own = getattr(writer, "__dict__", {})
        parts = (writer, *own.values()) if own.get("is_open", True) else ()
        for part in filter(_is_named_a_writer, parts):
            if not (python_base(type(part)) or isinstance(part, io.IOBase)):
                return type(part).__name__
    return None


def _hidden_writer() -> str | None:
    """A native one on a Python file, as in `ParquetWriter(open(path, "wb"), schema)`.

    Neither tells of the other, so all that shows is a reference that nothing accounts for.
    """
    binary = [file for file in written_files() if not isinstance(file, io.TextIOBase)]
    if binary and (held := _held_unseen(binary)) and (writer := _native_writer()):
        return f"{held[0].name} is open for writing, and may be a {writer}'s"
    return None


def unshareable() -> str | None:
    """Names a writer that has some of its file's state in memory, which a fork would outdate."""
    written = _programs(_native.written_files())
    if not written:
        return None
    for writer in _unfinished_files():
        if type(writer).__module__ != "sqlite3":
            return f"{writer!r} is open for writing"
        with contextlib.suppress(Exception):  # closed, or another thread's
            if writer.in_transaction and writer.cursor():
                return "an SQLite transaction is open"
    plain = _plain_files()
    mapped = {path for *_, access, path in _native.file_mappings() if access.endswith("s")}
    paths = (_natively_written(number) for number in written if identity(number) not in plain)
    paths = (path for path in paths if path not in mapped)  # as a memmap is: both see each write
    path = next(filter(None, paths), None)
    return f"native code has {path} open for writing" if path else _hidden_writer()


def _is_compressed(file: object) -> bool:
    """If it goes on, its state has been read, and nothing more may be written through it here."""
    return type(file).__module__ == "gzip"


def _abort_transactions(objects: list[Any]) -> list[str]:
    known = library.imported().values()
    return [problem for obj in objects for each in known if (problem := each.abort(obj))]


def close_writers(objects: Iterable[Any], is_carried: Callable[[object], bool]) -> list[str]:
    """Returns a sentence for each that could not be closed, or that lost something."""
    objects = list(objects)
    writers, problems = {}, _abort_transactions(objects)
    for obj in (*filter(is_writer, objects), *_unfinished_files()):
        with contextlib.suppress(Exception):
            # Nothing more can be written through a file that its owner has closed.
            if not any(layer.closed for layer in layers(obj)) and not is_carried(obj):
                writers[id(obj)] = obj
    for writer in sorted(writers.values(), key=_depth):
        if any(_is_compressed(layer) and is_carried(layer) for layer in layers(writer)):
            if not isinstance(writer, io.TextIOWrapper):  # which has been flushed
                problems.append(f"{writer!r} was not finished, since the file beneath it goes on.")
            continue
        with contextlib.suppress(Exception):
            if type(writer).__module__ == "sqlite3" and writer.in_transaction:
                problems.append("An SQLite transaction was not committed, and was rolled back.")
        try:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                os.set_blocking(writer.fileno(), False)  # a pipe's reader may never read again
            getattr(writer, _closer(type(writer)))()
        except (BlockingIOError, BrokenPipeError):
            continue
        except Exception as error:
            problems.append(f"{writer!r} could not be closed: {error}")
    return problems


def _new_writers() -> list[Any]:
    """Libraries' own, as Arrow's are, that have been made since the last snapshot."""
    new = (obj for obj in _all_objects() if _native.age(obj) != _native.AGE_HOST)
    return [obj for obj in new if not issubclass(type(obj), io.IOBase) and is_writer(obj)]


def _is_a_log(descriptor: int) -> bool:
    with contextlib.suppress(OSError):  # another thread has closed it
        return bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)
    return True


@contextlib.contextmanager
def closed_afterwards() -> Iterator[None]:
    """In a trial. What it has opened is finished, as it would be when a program ends."""
    earlier = {id(writer): writer for writer in _unfinished_files()}
    numbers = set(_native.written_files())
    try:
        yield
    finally:
        if opened := _programs(set(_native.written_files()) - numbers):
            found = [] if all(map(_is_a_log, opened)) else _new_writers()
            close_writers(found, lambda writer: id(writer) in earlier)


def _written_pipes() -> list[int]:
    """Without those that the program was started with, which Python's files seldom lie on."""
    found = []
    for number in _programs(map(int, os.listdir("/proc/self/fd"))):
        with contextlib.suppress(OSError):
            is_written = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
            is_written &= not os.get_inheritable(number)
            found += [number] * (
                is_written and (os.isatty(number) or stat.S_ISFIFO(os.fstat(number).st_mode))
            )
    return found


def written_files(*, pipes_too: bool = False) -> list[io.IOBase]:
    """Python's objects for the files that the program is writing, each before those beneath it."""
    writing = _programs(_native.written_files())
    writing += _written_pipes() if pipes_too else []
    files = snapshots.open_files() if writing else {}
    return sorted((file for number in writing for file in files.get(number, ())), key=_depth)


def flush(files: Iterable[io.IOBase]) -> None:
    for file in files:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            file.flush()


def flush_all(*, pipes_too: bool = False) -> None:
    """For the files that no variable holds, such as a library's log. A pipe may make it wait."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    for adapter in adapters.active():
        with contextlib.suppress(Exception):
            adapter.flush()
    _native.flush_c_files()
    flush(written_files(pipes_too=pipes_too))


def file_time() -> float:
    """Now, by the clock that stamps files, which lags behind time.time()."""
    return time.clock_gettime(_CLOCK_REALTIME_COARSE)


def rejoin(since: float) -> None:
    for adapter in adapters.active():
        adapter.rejoin(since)
