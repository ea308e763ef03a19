"""A host for a program that has none, and cannot be forked: a new interpreter with its imports."""

import atexit
import contextlib
import os
import subprocess
import sys
import threading

from afresh.carry import modules
from afresh.carry.modules import Imports
from afresh.carry.process_state import ProcessState
from afresh.carry.retry import UNCLEAN_ATTEMPTS
from afresh.plugins import adapters
from afresh.process import channel, forking, snapshots, streams
from afresh.process.descriptors import out_of_the_way
from afresh.process.nursery import Nursling
from afresh.session.current import current_session
from afresh.util.modules import PACKAGE_FOLDER

# The empty entry would let the program's neighbour, say random.py, shadow the standard library.
_PROGRAM = """\
import importlib, sys
sys.path[:] = *filter(None, sys.path), sys.argv[1]
descriptors, module, *words = sys.argv[2:]
importlib.import_module(module).main(list(map(int, descriptors.split())), words)
"""


class _Unclean(BaseException):
    """No `except Exception` in an import must catch it."""


def _refuse() -> None:
    raise _Unclean


def _catch_up(words: list[str], process: ProcessState, imports: Imports) -> str | None:
    """In the interpreter. Returns the module that has made it unfit to be a host, if one has."""
    sys.modules[words[0]].adjust(words[1:])
    process.restore()
    for name in imports.missing():
        is_late = adapters.package_of(name) in imports.late_packages
        if name in sys.modules or is_late or imports.is_within_users(name):
            continue
        try:
            with streams.silenced(), imports.users_withheld(_refuse):
                has_imported = modules.import_library(name)
        except _Unclean:
            return name
        if has_imported and snapshots.obstacle():
            return name
    return None


def _inherited_if_open(stream: object) -> int | None:
    return subprocess.DEVNULL if stream is None else None


class _Interpreter:
    def __init__(self, words: list[str], others: list[int]) -> None:
        self.channel, theirs = map(out_of_the_way, channel.pair())
        descriptors = [theirs, *others]
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        arguments = os.path.dirname(PACKAGE_FOLDER), " ".join(map(str, descriptors)), *words
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, self.channel)
            try:
                command = [sys.executable, *flags, "-c", _PROGRAM, *arguments]
                self.process = subprocess.Popen(
                    command,
                    stdin=_inherited_if_open(sys.__stdin__),
                    stdout=_inherited_if_open(sys.__stdout__),
                    stderr=_inherited_if_open(sys.__stderr__),
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            finally:
                os.close(theirs)
            undo.pop_all()
        self.owner = os.getpid()
        forking.own_children.add(self.process.pid)

    def end(self) -> None:
        if self.owner == os.getpid():
            self.process.kill()
            self.process.wait()
            forking.own_children.discard(self.process.pid)
            os.close(self.channel)


_interpreter: _Interpreter | None = None
_lock = threading.Lock()


def _end() -> None:
    global _interpreter
    if _interpreter:
        ending, _interpreter = _interpreter, None
        ending.end()


def revive() -> Nursling:
    """A fork of it. It is started when first needed, and keeps its imports from call to call."""
    global _interpreter
    with _lock:
        words, descriptors = current_session().surroundings.for_interpreter()
        for _ in range(UNCLEAN_ATTEMPTS):
            if _interpreter is None or _interpreter.owner != os.getpid():
                _interpreter = _Interpreter(words, descriptors)
                atexit.unregister(_end)
                atexit.register(_end)
            try:
                culprit = channel.ask(
                    _interpreter.channel,
                    _catch_up,
                    words,
                    ProcessState.capture(),
                    Imports.capture(),
                )
            except (EOFError, ConnectionError):
                _end()
                continue
            except BaseException:
                _end()
                raise
            if culprit is None:
                return Nursling(_interpreter.channel)
            modules.late_packages.add(adapters.package_of(culprit))
            _end()
    raise OSError("no new interpreter could import the program's libraries and stay clean")
