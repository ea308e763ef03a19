"""Where the rest of the worker meets the debugger. It costs nothing until a client wants it."""

import contextlib
import os
from typing import TYPE_CHECKING, Any

from afresh.jupyter.debugger import set_up
from afresh.process.channel import Json
from afresh.process.loop import loop

if TYPE_CHECKING:
    from afresh.jupyter.debugger.requests import Debugger


class OnDemand:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._debugger: Debugger | None = None
        self._context = 0  # the pid that has taken the debugger over

    def _load(self) -> "Debugger":
        from afresh.jupyter.debugger.requests import Debugger

        self._debugger = self._debugger or Debugger(self._shell)
        return self._debugger

    @property
    def is_on(self) -> bool:
        return self._debugger is not None and self._debugger.session is not None

    def respond(self, message: Json) -> Json:
        try:
            return self._load().respond(message)
        except ImportError as error:
            return {"type": "response", "success": False, "message": str(error)}

    def take_over(self) -> None:
        """In a new context: goes on with the debugger if the last one had it on."""
        if self._context == os.getpid():
            return
        self._context = os.getpid()
        with loop.interrupts(allowed=False), contextlib.suppress(OSError):
            if kept := set_up.get():
                self._load().resume(kept)
            else:
                set_up.put(None)

    def before_cell(self) -> None:
        if self._debugger:
            self._debugger.before_cell()

    def after_cell(self) -> None:
        if self._debugger and self._debugger.session:
            self._debugger.session.after_cell()
