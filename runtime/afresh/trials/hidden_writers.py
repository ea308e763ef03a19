"""Native writers on Python's files, as in `ParquetWriter(open(path, "wb"), schema)`.

The file looks plain, but its writer would never learn what a fork has added, and leave that out of
its index. Neither tells of the other, so all that shows is a reference that nothing accounts for.
"""

import gc
import io
import sys
from collections import Counter
from typing import Any

from afresh.pickling.instances import python_base
from afresh.process import writers


def _held_unseen(files: list[Any]) -> list[Any]:
    """By native code, or by a running function."""
    files = [[], *files]  # the first shows how many references the counting itself takes
    counts = list(map(sys.getrefcount, files))
    seen = Counter(map(id, gc.get_referents(*gc.get_referrers(*files))))
    unseen = [count - seen[id(file)] for file, count in zip(files, counts, strict=True)]
    return [file for file, count in zip(files, unseen, strict=True) if count > unseen[0]]


def _is_writer(obj: object) -> bool:
    return "Writer" in type(obj).__name__ and writers.is_writer(obj)


def _native_writer() -> str | None:
    """The class of one that may be open. Only a Python object around it would say."""
    for writer in filter(_is_writer, gc.get_objects()):
        own = getattr(writer, "__dict__", {})
        for part in filter(_is_writer, (writer, *own.values())) if own.get("is_open", True) else ():
            if not (python_base(type(part)) or isinstance(part, io.IOBase)):
                return type(part).__name__
    return None


def obstacle() -> str | None:
    binary = [file for file in writers.written_files() if not isinstance(file, io.TextIOBase)]
    if binary and (held := _held_unseen(binary)) and (writer := _native_writer()):
        return f"{held[0].name} is open for writing, and may be a {writer}'s"
    return None
