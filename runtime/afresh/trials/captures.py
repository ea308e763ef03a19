"""Under %%capture or the like, a trial's output lands in its own memory, and must be sent back."""

import contextlib
import io
import sys
import warnings
from typing import Any, NamedTuple

from afresh.pickling.parcel import Parcel
from afresh.session import bundle
from afresh.session.current import current_session
from afresh.util.errors import summarise


def has_displays_captured() -> bool:
    return current_session().namespace.captured_displays() is not None


def has_warnings_recorded() -> bool:
    """As under catch_warnings(record=True), which has a list's `append` show them."""
    show = vars(warnings).get("_showwarnmsg_impl")
    return isinstance(getattr(show, "__self__", None), list)


class _Warning(NamedTuple):
    parcel: Parcel | str
    summary: str  # which has to do if the warning itself cannot come back
    filename: str
    lineno: int

    def show(self, shared_classes: list[type]) -> None:
        message = UserWarning(self.summary)
        if isinstance(self.parcel, Parcel):
            with contextlib.suppress(Exception):
                self.parcel.address_to(shared_classes)
                message = self.parcel.unpack()[0]
        warnings.showwarning(message, type(message), self.filename, self.lineno)


class Captured(NamedTuple):
    text: dict[str, str]  # by the name of a stream
    displays: list[Any]
    warnings: list[_Warning]

    def hand_over(self, shared_classes: list[type]) -> None:
        """In the process that started the trial."""
        for name, text in self.text.items():
            getattr(sys, name).write(text)
        if (displays := current_session().namespace.captured_displays()) is not None:
            displays += self.displays
        for warning in self.warnings:
            warning.show(shared_classes)


class Captures:
    """In the trial, from when it is made."""

    def __init__(self, *, of_displays: bool, of_warnings: bool) -> None:
        self._warnings = warnings.catch_warnings(record=True).__enter__() if of_warnings else []
        self._displays = current_session().namespace.capture_displays() if of_displays else []
        found = {id(getattr(sys, name)): name for name in ("stdout", "stderr")}  # they may be one
        self._buffers = {
            name: (buffer, buffer.tell())
            for name in found.values()
            if isinstance(buffer := getattr(sys, name), io.StringIO) and not buffer.closed
        }

    def added(self, shared_classes: list[type]) -> Captured:
        text = {
            name: buffer.getvalue()[start : buffer.tell()]
            for name, (buffer, start) in self._buffers.items()
            if not buffer.closed
        }
        raised: list[Any] = self._warnings.copy()  # packing may add to them
        packed = [
            _Warning(
                bundle.attempt(w.message, shared_classes),
                summarise(w.message),
                w.filename,
                w.lineno,
            )
            for w in raised
        ]
        return Captured(text, self._displays, packed)
