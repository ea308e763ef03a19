"""What forks need from the program around them. In the kernel that is next to nothing.

standalone/ has the versions for a script, and for other kernels.
"""

import contextlib
from types import FrameType


class Surroundings:
    can_reset = True
    can_update_output = True

    def describe_line(self, frame: FrameType) -> str:
        return f"line {frame.f_lineno}"

    def prepare(self, *, is_one_way: bool = False) -> list[object]:
        """Before a fork. Returns objects that it is to have its own of, as Namespace.fixtures.

        `is_one_way` says that its changes will not be carried back.
        """
        return []

    def serving(self) -> contextlib.AbstractContextManager[object]:
        """Around the life of forks, to show their output."""
        return contextlib.nullcontext()

    def enter_fork(self, questions: int | None) -> None:
        """First in a fork. If it may ask for input, its parent answers on that channel."""

    def leave_fork(self) -> None:
        """Before a fork's changes are carried back, to undo those that `enter_fork` has made."""

    def muted(self) -> contextlib.AbstractContextManager[object]:
        """Discards what this thread writes to those streams that have no descriptor under them."""
        return contextlib.nullcontext()

    def silence_fork(self) -> None:
        """First in a rehearsal, which has a copy of the output that is waiting to be sent."""

    def explain_errors(self) -> None:
        """From now on, a NameError for a released variable must say what has happened."""

    def for_interpreter(self) -> tuple[list[str], list[int]]:
        """The module that makes a like session in a new interpreter, its words and descriptors."""
        raise RuntimeError("the kernel starts its own hosts")
