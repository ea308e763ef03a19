"""Keeping a debugger out of afresh's own work.

It would slow that work down, stop at the errors that libraries raise and catch in it, and leave a
snapshot waiting for a thread that no fork has.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

switch: Callable[[bool], None] | None = None  # for the calling thread, while a debugger is on
_paused: set[int] = set()  # threads
paused_pdb: Any = None  # what a new context needs to go on with it


def attached_pdb() -> Any:
    """The one that is tracing this thread, if it is jupyter/terminal_debugger.py's."""
    owner = getattr(sys.gettrace(), "__self__", None)
    return owner if hasattr(type(owner), "is_afreshs") else None


@contextlib.contextmanager
def paused() -> Iterator[None]:
    with _pdb_paused(), _visual_paused():
        yield


@contextlib.contextmanager
def _pdb_paused() -> Iterator[None]:
    global paused_pdb
    if (debugger := attached_pdb()) is None:
        yield
        return
    sys.settrace(None)
    paused_pdb, pid = debugger.save(), os.getpid()
    try:
        yield
    finally:
        if os.getpid() == pid:
            paused_pdb = None
            sys.settrace(debugger.trace_dispatch)


@contextlib.contextmanager
def _visual_paused() -> Iterator[None]:
    if switch is None or threading.get_ident() in _paused:
        yield
        return
    switch(False)
    _paused.add(threading.get_ident())
    try:
        yield
    finally:
        _paused.discard(threading.get_ident())
        if switch is not None:  # this may be a fork by now
            switch(True)
