"""Receiving a carry in a process that cannot be thrown away if that fails.

So whatever may fail is first tried in a fork, and no object changes until the sender has committed.
"""

import contextlib
import ctypes
import gc
import mmap
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

from afresh import _native
from afresh.carry import messages
from afresh.carry.finalizers import unfinalised
from afresh.carry.messages import Opening, Setback
from afresh.carry.namespace import Key, Namespace
from afresh.carry.receiver import Receiver, setback_for
from afresh.pickling.rehearsal import Stage, rehearse
from afresh.pickling.walker import no_collections
from afresh.plugins import adapters
from afresh.process import forking, streams
from afresh.process.link import Link, pack_spans
from afresh.process.writers import never_freed
from afresh.scope.understudy import Understudy
from afresh.session.current import current_session
from afresh.util.errors import in_brief

# Importing one here would start CUDA or a thread, and no later block could run.
unwelcome_packages: set[str] = set()


class Declined(BaseException):
    """No `except Exception` in an import must catch it."""

    def __init__(self, setback: Setback) -> None:
        super().__init__(setback.error)
        self.setback = setback


def _is_welcome(module: str) -> bool:
    return adapters.package_of(module) not in unwelcome_packages


@contextlib.contextmanager
def _unheard() -> Iterator[None]:
    """A script's streams have buffers. They were flushed on entry, so all in them is repeated."""
    with streams.silenced(), current_session().surroundings.muted():
        try:
            yield
        finally:
            _native.flush_c_files()
            for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
                with contextlib.suppress(ValueError):  # closed
                    stream.flush()


def _count_as_finalised(objects: list[object]) -> None:
    """Python calls an object's finaliser only once."""
    with unfinalised(set(map(type, objects))):
        for obj in objects:
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(obj))


class InPlace(Receiver):
    def __init__(self, namespace: Namespace, link: Link) -> None:
        super().__init__(namespace, link)
        self._patches: mmap.mmap | None = None
        self._is_rehearsal = False
        # Where it has put a module that is empty until the commit: what was there, if anything.
        self.displaced: dict[str, object] = {}

    def _give_up(self, setback: Setback) -> NoReturn:
        raise Declined(setback)

    def _check_clean(self, **step: Any) -> None:
        if self._is_rehearsal and "module" in step and forking.obstacle():
            self._give_up(Setback(None, **step))

    def prepare(self) -> bool:
        """Returns whether all is ready for `commit`. Otherwise the sender has been told why not."""
        try:
            with _unheard(), no_collections():
                self._exchange({})
                self._take_delivery_and_rehearse()
            self.link.send(messages.Loaded())
            return True
        except (EOFError, ConnectionError):  # it starts over, or has died
            pass
        except Declined as declined:
            self.link.send(declined.setback)
        except Exception as error:
            self.link.send(Setback(in_brief(error)))
        return False

    def _import(self, opening: Opening) -> None:
        while missing := self._missing(opening):
            outcome = rehearse(lambda stage: self._rehearse_imports(opening, stage))
            if outcome.ending is None and outcome.result is None:
                break
            culprits = [outcome.result] if outcome.result in missing else missing
            unwelcome_packages.update(map(adapters.package_of, culprits))
        made = opening.imports.renewed.union(opening.imports.users.keys() - sys.modules.keys())
        self.displaced |= {name: sys.modules.get(name) for name in made}
        self._import_welcome(opening)

    def _missing(self, opening: Opening) -> list[str]:
        return list(filter(_is_welcome, opening.imports.missing()))

    def _import_welcome(self, opening: Opening) -> None:
        unwelcome = {name for name in opening.imports.missing() if not _is_welcome(name)}
        self.theirs.missing_modules |= unwelcome
        left_out = opening.imports.not_libraries | unwelcome
        imports = replace(opening.imports, not_libraries=left_out, late_packages=set())
        super()._import(replace(opening, imports=imports))

    def _rehearse_imports(self, opening: Opening, stage: Stage) -> str | None:
        current_session().surroundings.silence_fork()
        stage.begin(watch_files=False)
        self._is_rehearsal = True
        try:
            self._import_welcome(opening)
        except Declined as declined:
            return declined.setback.module
        return None

    def _room_for_patches(self, spans: bytes) -> bytes:
        if not (size := _native.spans_size(spans)):
            return spans
        self._patches = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        return pack_spans([(_native.buffer_address(self._patches), size)])

    def _load_first_roots(self, announce: Callable[[int], object]) -> Setback | None:
        if self._patches is not None:
            with self._patches as patches:
                _native.scatter(_native.buffer_address(patches), self.manifest.patches)
        self._begin_loading()
        for number in self.manifest.first:
            announce(number)
            if error := self._load_root(number, self.loader):
                return setback_for(number, error)
        announce(0)
        self._end_loading()
        return None

    def _rehearse_all(self, stage: Stage) -> list[Setback]:
        current_session().surroundings.silence_fork()
        _native.unshare_readers()
        stage.begin(watch_files=bool(self.manifest.watched))
        if setback := self._load_first_roots(stage.reach):
            return [setback]
        return self._rehearse_last(stage) if self.manifest.last else []

    def _take_delivery_from(self, link: Link) -> None:
        self.link = link
        self._take_delivery()

    def _take_delivery_and_rehearse(self) -> None:
        understudy = Understudy(self._take_delivery_from, self._rehearse_all)
        try:
            cargo = self._take_delivery()
            outcome = understudy.rehearse(self.manifest, cargo)
        finally:
            understudy.end()
        if outcome.refusal:
            self._give_up(setback_for(outcome.position, outcome.refusal))
        if outcome.ending:
            error, was_killed = f"its process {outcome.ending}", outcome.ending.was_killed
            self._give_up(Setback(error, root=outcome.position, may_be_chance=was_killed))
        if outcome.result:
            self._give_up(outcome.result[0])

    def commit(self) -> dict[Key, str]:
        """Call once the sender has gone. Returns the names that could not be loaded after all."""
        earlier = len(never_freed)
        with _unheard(), no_collections():
            if setback := self._load_first_roots(id):
                raise RuntimeError(
                    "some of the block's changes have been made, but the rest could not be, though "
                    f"a rehearsal had passed: {setback.error}"
                )
        superseded = self.superseded.ids_with_finalisers()
        self._let_go()
        failures = self.load_last()
        # What frames held is freed only at exit, where a stale writer would write again.
        set_aside = never_freed[earlier:]
        set_aside += gc.get_referents(*set_aside)  # a stack has only a manager's __exit__
        _count_as_finalised([obj for obj in set_aside if id(obj) in superseded])
        return failures

    def discard(self) -> None:
        """In place of `commit`."""
        if hasattr(self, "heap"):
            self.heap.census.clear()
        if self._patches is not None:
            self._patches.close()
        self._close_descriptors()
