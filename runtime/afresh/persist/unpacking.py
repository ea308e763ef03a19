"""Blobs into variables. One that fails costs only what holds it."""

import contextlib
import functools
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from afresh.persist import fixtures, groups, helpers
from afresh.persist.container import Blob, Contents
from afresh.persist.description import Description
from afresh.persist.guard import LoadGuard, unpickling
from afresh.pickling.at_hand import buffer_on
from afresh.pickling.loaders import PatientLoader
from afresh.plugins import waiting
from afresh.util.errors import error_text, in_brief

_OLD_PANDAS = "1.", "2."
_UNBOUND = object()


class _Stream(io.RawIOBase):
    """The pickle blobs end to end, without joining them."""

    def __init__(self, blobs: list[Blob], start: int = 0) -> None:
        views = (memoryview(buffer_on(*blob[:3])).cast("B") for blob in blobs if blob.is_pickle)
        self._left = list(views)[::-1]
        self.position = 0
        while self.position < start:
            self._take(start - self.position)

    def _take(self, limit: int) -> memoryview:
        view = self._left.pop()
        self._left += [view[limit:]] * (len(view) > limit)
        self.position += min(len(view), limit)
        return view[:limit]

    def readall(self) -> bytes:
        return b"".join(self._take(sys.maxsize) for _ in range(len(self._left)))

    def readinto(self, buffer: Any) -> int:
        target, filled = memoryview(buffer).cast("B"), 0
        while self._left and filled < len(target):
            part = self._take(len(target) - filled)
            target[filled : filled + len(part)] = part
            filled += len(part)
        return filled


class _Receiver:
    """What the pickles find here."""

    def __init__(self, contents: Contents, entries: dict[str, Any], may_wait: bool) -> None:
        self.blobs, self.entries, self.may_wait = contents.blobs, entries, may_wait
        self.description = contents.description

    def _helper(self, identifier: str) -> Any:
        found = helpers.named(identifier)
        return groups.made_now if found is waiting.for_ and not self.may_wait else found

    def fixture(self, reference: int) -> object:
        found = fixtures.resolve(reference, self.entries, self.blobs)
        return self._helper if found is helpers.named else found

    def _check(self, package: str) -> None:
        """For the differences that would give wrong values rather than errors."""
        if package == "keras" and (backend := self.description.keras_backend):
            if (present := sys.modules[package].backend.backend()) != backend:
                raise ImportError(f"it needs Keras on {backend}, and not on {present}")
        elif package == "pandas" and (then := self.description.libraries.get(package)):
            now = sys.modules[package].__version__
            if now.startswith(_OLD_PANDAS) and not then.startswith(_OLD_PANDAS):
                raise ImportError("it needs pandas 3, whose frames may share memory until written")

    def find_class(self, module: str, name: str) -> Any:
        __import__(module)
        self._check(module.partition(".")[0])
        return functools.reduce(getattr, name.split("."), sys.modules[module])


class _Quick(pickle.Unpickler):
    def __init__(self, stream: _Stream, receiver: _Receiver) -> None:
        self.receiver = receiver
        super().__init__(stream)

    def persistent_load(self, reference: int) -> object:
        return self.receiver.fixture(reference)

    def find_class(self, module: str, name: str) -> Any:
        return self.receiver.find_class(module, name)


class _Patient(PatientLoader):
    def __init__(self, rest: Any, memo: dict[int, Any], guard: LoadGuard, receiver: _Receiver):
        earlier: Any = SimpleNamespace(memo=memo, buffers=())
        super().__init__(rest, earlier, guard)
        self.receiver = receiver
        self.has_lost_its_place = False
        self._stop = self.dispatch[pickle.STOP[0]]
        self.dispatch[pickle.STOP[0]] = _Patient._reach_the_end

    def persistent_load(self, reference: int) -> object:
        return self.receiver.fixture(reference)

    def find_class(self, module: str, name: str) -> Any:
        return self.receiver.find_class(module, name)

    def _reach_the_end(self: Any) -> None:
        self.has_lost_its_place = False
        self._stop(self)

    def load(self) -> Any:
        if self.has_lost_its_place:  # the memo's numbers would be off, and give wrong values
            raise pickle.UnpicklingError("it follows a value that could not be read to its end")
        self.has_lost_its_place = True
        return super().load()


def _memo_through(root: object, quick: _Quick) -> dict[int, Any]:
    """A root is a tuple, which is the last thing that its pickle puts in the memo."""
    memo = quick.memo.copy()
    last = next((number for number, obj in memo.items() if root and obj is root), -1)
    return {number: obj for number, obj in memo.items() if number <= last}


def _reason(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"it needs {error.name}, which is not installed"
    text = error_text(error)
    return text if text.startswith("it ") and "\n" not in text else in_brief(error)


@contextlib.contextmanager
def _set_up_for_imports(description: Description) -> Iterator[None]:
    """As the cells that made the state had it. It stays so unless the load fails."""
    searched = {os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)}
    with contextlib.ExitStack() as undo:
        for folder in description.folders:
            if folder not in searched and os.path.isdir(folder):
                sys.path.append(folder)
                undo.callback(sys.path.remove, folder)
        is_chosen = "keras" in sys.modules or "KERAS_BACKEND" in os.environ
        if description.keras_backend and not is_chosen:
            os.environ["KERAS_BACKEND"] = description.keras_backend
            undo.callback(os.environ.pop, "KERAS_BACKEND", None)
        yield
        undo.pop_all()


class Bindings(contextlib.AbstractContextManager["Bindings"]):
    """Each value is bound as it is loaded, since a later one's `__setstate__` or `__hash__` may
    use it. An exception undoes them all."""

    def __init__(self, entries: dict[str, Any]) -> None:
        self.entries = entries
        self.replaced: list[str] = []
        self._changes: list[tuple[dict[str, Any], str, object, object]] = []  # before, and after

    def bind(self, name: str, value: object, module: object = None) -> None:
        table = self.entries if module is None else vars(module)
        self._changes.append((table, name, table.get(name, _UNBOUND), value))
        if table.get(name, value) is not value:
            if module is None:
                self.replaced.append(name)
            elif table.get("__spec__"):  # a script's are listed as the notebook's
                self.replaced.append(f"{table['__name__']}.{name}")
        table[name] = value

    def confirm(self) -> None:
        """Such code may have bound some anew, as a constructor that counts its calls does."""
        for table, name, _, value in self._changes:
            table[name] = value

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        while failure and self._changes:
            table, name, before, _after = self._changes.pop()
            table[name] = before
            if before is _UNBOUND:
                del table[name]
        self._changes.clear()


def unpack(
    contents: Contents, bindings: Bindings, may_wait: bool, tell: Callable[[str], object]
) -> tuple[list[str], dict[str, str]]:
    """Returns the names that it has bound, and why each of the others failed."""
    receiver, stream = _Receiver(contents, bindings.entries, may_wait), _Stream(contents.blobs)
    quick, root = _Quick(stream, receiver), None
    patient: _Patient | None = None
    names: list[str] = []
    failures: dict[str, str] = {}
    with _set_up_for_imports(contents.description), unpickling() as guard:
        waiting_roots = contents.description.roots[::-1]
        while waiting_roots:
            tell(name := waiting_roots[-1].name)
            start = stream.position
            try:
                with guard.one_value():
                    loaded = (patient or quick).load()
                root, (_, value, *home) = loaded, loaded
                if home:
                    bindings.bind(home[1], value, home[0])
                elif waiting_roots[-1].kind != "registry":
                    bindings.bind(name, value)
                    names.append(name)
            except MemoryError:
                raise
            except (Exception, SystemExit) as error:
                if patient is None:  # this root is read again
                    rest = _Stream(contents.blobs, start).readall()
                    patient = _Patient(rest, _memo_through(root, quick), guard, receiver)
                    continue
                failures[name] = _reason(error)
            waiting_roots.pop()
    if patient:
        patient.close()
    bindings.confirm()
    return names, failures
