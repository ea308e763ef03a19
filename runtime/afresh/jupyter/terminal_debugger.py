"""pdb, made to stop only in the user's code and in what that calls."""

import sys
from types import FrameType
from typing import Any

from IPython.core.debugger import InterruptiblePdb

from afresh.jupyter.stepper import Stepper
from afresh.util.modules import is_users_name, name_of

_SETTINGS = "lastcmd", "aliases", "commands", "commands_doprompt", "commands_silent"


def _is_afreshs_work(frame: FrameType | None) -> bool:
    while frame and not is_users_name(name := name_of(frame.f_globals)):
        if str(name).partition(".")[0] == "afresh":
            return True
        frame = frame.f_back
    return False


def _is_a_step(frame: FrameType) -> bool:
    """In a loop that resets, each statement has a frame, which the user has not called."""
    return frame.f_back is not None and frame.f_back.f_code is Stepper.evaluate.__code__


class CellPdb(InterruptiblePdb):
    """It holds frames, so a new context makes another. Breakpoints are bdb's, and are carried."""

    is_afreshs = True

    def stop_here(self, frame: FrameType) -> bool:
        return bool(super().stop_here(frame)) and not _is_afreshs_work(frame)

    def user_call(self, frame: FrameType, argument_list: Any) -> None:
        if not _is_a_step(frame):
            super().user_call(frame, argument_list)

    def user_return(self, frame: FrameType, return_value: Any) -> None:
        if not _is_a_step(frame):
            super().user_return(frame, return_value)

    def save(self) -> tuple[bool, dict[str, Any]]:
        settings = {name: value for name, value in vars(self).items() if name in _SETTINGS}
        return vars(self)["stoplineno"] != -1, settings

    @classmethod
    def resume(cls, is_stepping: bool, settings: dict[str, Any]) -> None:
        debugger = cls()
        vars(debugger).update(settings)
        # Since Python 3.13, set_trace would stop at once, in this frame.
        debugger.reset()
        debugger.botframe = sys._getframe()
        sys.settrace(debugger.trace_dispatch)
        if not is_stepping:
            debugger.set_continue()
