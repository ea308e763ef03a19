"""Importing late libraries while the user thinks. kernel/supervise/standby.h is the kernel's side.

The standby is a fork of the host that does a receiver's imports, and then becomes a snapshot. While
a receiver would still do those very imports in the same surroundings, receivers are forks of it.
"""

import contextlib
import gc
import importlib.machinery
import importlib.util
import os
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from afresh import _native
from afresh.carry import importing
from afresh.carry.modules import Imports, late_packages
from afresh.carry.process_state import ProcessState
from afresh.pickling import import_record
from afresh.pickling.walker import no_collections
from afresh.plugins import adapters
from afresh.plugins.held_back import DEBUGGER
from afresh.process import channel, snapshots, streams, tracing
from afresh.process.descriptors import out_of_the_way
from afresh.process.link import Helper
from afresh.util.modules import user_file


@dataclass(frozen=True)
class Errand:
    process: ProcessState
    imports: Imports
    driver: str | None  # the file of the GPU's, if the context has loaded it

    @classmethod
    def capture(cls) -> "Errand":
        return cls(ProcessState.capture(), Imports.capture(), _native.driver_path())

    def is_part_of(self, later: "Errand") -> bool:
        """Whether whoever has done it can go on to the later one."""
        ours, theirs = self.imports.stubs, later.imports.stubs
        blocked = {alias for alias, name in theirs.aliases.items() if name is None}
        return (
            self.process == later.process
            and ours.modules == theirs.modules
            and ours.aliases.items() <= theirs.aliases.items()
            and blocked <= ours.aliases.keys()
            and later.imports.has_libraries_of(self.imports)
        )

    def send(self, *, extends: bool) -> None:
        with open(_native.memory_file(), "wb") as file:
            pickle.dump(self, file, pickle.HIGHEST_PROTOCOL)
            file.seek(0)
            channel.send(_native.FRAME_STANDBY, number=extends, descriptor=file.fileno())


# The context's side.

# Tracebacks, completion and debugging import these in any notebook.
_SHELLS = ("afresh", "IPython", "pygments", "stack_data", "jedi", "parso", *DEBUGGER)


@dataclass(frozen=True)
class _Order:
    errand: Errand
    pair: tuple[int, str]  # a standby ends with its context, and with its host
    module_count: int


_order: _Order | None = None


def _pair() -> tuple[int, str]:
    return os.getpid(), snapshots.host.token


def _standing_order() -> _Order | None:
    return _order if _order and _order.pair == _pair() else None


def _is_worth_a_process(name: str) -> bool:
    package = adapters.package_of(name)
    if package in (*_SHELLS, *late_packages) or package in sys.stdlib_module_names:
        return False
    return name in sys.modules and _native.age(sys.modules[name]) != _native.AGE_HOST


def _review() -> None:
    global _order
    order, count = _standing_order(), len(sys.modules)
    if order and order.module_count == count and order.errand.process == ProcessState.capture():
        return
    if not any(map(_is_worth_a_process, list(import_record.outermost))):
        dismiss()
        return
    errand = Errand.capture()
    errand.send(extends=bool(order and order.errand.is_part_of(errand)))
    _order = _Order(errand, _pair(), count)


def review() -> None:
    """In an idle context: orders a standby, if there is something new for one to do."""
    # Something may have run out, or a thread may be importing. There will be another chance.
    with contextlib.suppress(Exception), tracing.paused(), no_collections():
        _review()


def dismiss() -> None:
    global _order
    order, _order = _standing_order(), None
    if order:
        with contextlib.suppress(OSError):
            channel.send(_native.FRAME_STANDBY)


class FromStandby(Helper):
    """It waits for one that is still importing. If there is none after all, the host is forked."""

    def __init__(self) -> None:
        super().__init__(_native.FROM_STANDBY)

    def await_greeting(self) -> None:
        try:
            super().await_greeting()
        except KeyboardInterrupt:  # it may never finish
            dismiss()
            raise


def revive() -> Helper:
    """A receiver: a fork of the standby if that will do, and otherwise of the host."""
    order = _standing_order()
    return FromStandby() if order and order.errand.is_part_of(Errand.capture()) else Helper()


# The standby's side.


@dataclass
class _UsersBarred:
    """A finder. One of the user's files may have come to shadow a library since its import."""

    known: dict[str, str]  # the Importer looks after these

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if path is None and name not in self.known:
            spec = importlib.machinery.PathFinder.find_spec(name)
            is_source = spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader)
            if spec and is_source and user_file(importlib.util.module_from_spec(spec)):
                os._exit(0)


@contextlib.contextmanager
def _unnoticed(errand: Errand) -> Iterator[None]:
    """Keeps imports from the cards, the user's modules, the notebook's output and its logs."""
    if errand.driver and not _native.hide_cards(errand.driver):
        os._exit(0)
    logs = {log: out_of_the_way(os.dup(log)) for log in _native.written_files()}
    with open(os.devnull, "ab") as nothing:
        for log in logs:
            os.dup2(nothing.fileno(), log, os.get_inheritable(log))
    sys.meta_path.insert(0, finder := _UsersBarred(errand.imports.users))
    with streams.silenced():
        yield
        _native.flush_c_files()
    sys.meta_path.remove(finder)
    for log, original in logs.items():
        os.dup2(original, log, os.get_inheritable(log))
        os.close(original)
    _native.show_cards()


def _import(errand: Errand) -> None:
    def start_again_without(name: str) -> NoReturn:
        late = errand.imports.late_packages | {adapters.package_of(name)}
        replace(errand, imports=replace(errand.imports, late_packages=late)).send(extends=True)
        os._exit(0)

    def check_clean(name: str) -> None:
        if snapshots.obstacle():
            start_again_without(name)

    _native.keep_recorded(True)
    errand.process.restore()
    with _unnoticed(errand):
        importing.Importer(errand.imports, check_clean, start_again_without).import_ahead()
    _native.unshare_readers()  # which lets go of any lock that an import has taken on one


def serve(descriptor: int) -> NoReturn:
    """Its forks leave by snapshots.Woken."""
    try:
        with no_collections():
            with open(descriptor, "rb") as file:
                errand = pickle.load(file)
            _import(errand)
            if not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()  # into the oldest generation, or each fork would go through it all
    except BaseException:  # it must not be taken for the context's last words
        os._exit(1)
    snapshots.become_one()
