"""Under %%capture or the like, a trial's output lands in its own memory, and must be sent back."""

import io
import sys
from typing import Any, NamedTuple

from afresh.session.current import current_session


def has_displays_captured() -> bool:
    return current_session().namespace.captured_displays() is not None


class Captured(NamedTuple):
    text: dict[str, str]  # by the name of a stream
    displays: list[Any]

    def hand_over(self) -> None:
        """In the process that started the trial."""
        for name, text in self.text.items():
            getattr(sys, name).write(text)
        if (displays := current_session().namespace.captured_displays()) is not None:
            displays += self.displays


class Captures:
    """In the trial, from when it is made."""

    def __init__(self, *, of_displays: bool) -> None:
        self._displays = current_session().namespace.capture_displays() if of_displays else []
        found = {id(getattr(sys, name)): name for name in ("stdout", "stderr")}  # they may be one
        self._buffers = {
            name: (buffer, buffer.tell())
            for name in found.values()
            if isinstance(buffer := getattr(sys, name), io.StringIO) and not buffer.closed
        }

    def added(self) -> Captured:
        text = {
            name: buffer.getvalue()[start : buffer.tell()]
            for name, (buffer, start) in self._buffers.items()
            if not buffer.closed
        }
        return Captured(text, self._displays)
