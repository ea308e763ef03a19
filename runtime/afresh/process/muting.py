"""Discarding what this thread writes to the program's own streams and files, for a while."""

import contextlib
import io
import threading
from collections.abc import Iterator
from typing import Any

from afresh.process import writers


@contextlib.contextmanager
def muted(stream: Any) -> Iterator[None]:
    """Other threads are still heard. An import may keep the `write` that it finds."""
    own, usual, threads = vars(stream).get("write"), stream.write, {threading.get_ident()}
    stream.write = lambda data: len(data) if threading.get_ident() in threads else usual(data)
    try:
        yield
    finally:
        threads.clear()
        if own:
            stream.write = own
        else:
            del stream.write


@contextlib.contextmanager
def files_muted() -> Iterator[None]:
    """For an import that is repeated: what it prints or logs is in the program's logs already.

    Their descriptors stay as they are, since replacing one would drop the locks on its file.
    """
    files = writers.written_files()
    writers.flush(files)
    with contextlib.ExitStack() as stack:
        for file in files:
            if type(file) is io.FileIO:
                stack.enter_context(muted(file))
        stack.callback(writers.flush, files)
        yield
