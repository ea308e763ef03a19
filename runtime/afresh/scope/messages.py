"""What the fork that runs a block says to the process that waits for it.

    inside.py                                   outside.py
    FRAME_INPUT, a call     ---------------->   reads the user's input for it
    the block ends
    FRAME_LINK              ---------------->   once for each attempt. On that link:
      HandBack, and a carry ---------------->   in_place.py sets it aside, and rehearses it
      closes its writers
      Farewell              ---------------->   ends the fork and its family, loads the carry,
                                                and goes on where the block has left off
    or FRAME_EXIT           ---------------->   no attempt has worked. Part: why

Until the Farewell, the fork's death leaves all variables as they were on entry.
"""

from dataclasses import dataclass

from afresh.carry.namespace import Key
from afresh.process.link import Job
from afresh.session.report import Report

ERROR, INTERRUPT_HANDLER = "error", "SIGINT's handler"  # among the carry's extras
RAISED_AT = "the instruction that raised"  # likewise: a carried traceback has lines alone
RETURNED = "the returned value"  # among its variables


class HandBack(Job):
    """in_place.py does it, since this receiver is no helper."""


@dataclass(frozen=True)
class Farewell:
    report: Report
    exit_call: int | None  # where in the code the block was left. None for an exception.
    released: list[Key]
    fault: str | None  # why the program must not go on as if all were well
    redirected: list[int]  # the standard descriptors that it has put elsewhere. They follow.
    blocked: set[int]  # signals
    has_used_cuda: bool
    family: list[int]  # the fork, and its children
    left_at: float
