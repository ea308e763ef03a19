"""Finding out, before a block runs, whether it can."""

import functools
import threading
from collections.abc import Collection
from dataclasses import dataclass
from types import FrameType

from afresh import _native
from afresh.gpu import vendor
from afresh.process import forking, tracing
from afresh.reset.errors import ResetError
from afresh.scope.bytecode import Block, is_entering_a_block
from afresh.session.cell import Sequel
from afresh.session.current import Session
from afresh.sharing import resetting


def refusal(reason: str) -> ResetError:
    return ResetError(f"the gpu_scope's block was not run, because {reason}")


@dataclass(frozen=True)
class Options:
    keep: frozenset[str]
    cards: list[str]
    quiet: bool


def block_at(frame: FrameType) -> Block:
    if not is_entering_a_block(frame.f_code, frame.f_lasti):
        raise refusal(
            "it was entered by a call, as ExitStack does, and so has no block that afresh can see. "
            "Write `with afresh.gpu_scope():` around the statements themselves."
        )
    block = Block(frame.f_code, frame.f_lasti)
    if block.suspends:
        raise refusal(
            "it holds a `yield` or an `await`, so other code would run while it is under way. "
            "Store the value in a variable, and yield or await after the block."
        )
    return block


def obstacle() -> str | None:
    _native.note_births()
    if threading.current_thread() is not threading.main_thread():
        return "this is not the main thread"
    if not _native.is_noting_births():
        return "a memory profiler has taken afresh's hook off Python's allocator"
    return forking.obstacle()


def _reset(session: Session, options: Options) -> None:
    kept = sorted(options.keep & session.namespace.entries.keys())
    resetting.run(session, [], kept, [], force=True, quiet=options.quiet)


def arrange_a_reset(
    session: Session, options: Options, obstacle: str, sequel: Sequel | None
) -> None:
    """For a process that cannot be forked. Raises unless a reset can follow the block."""
    if sequel and not options.cards:
        sequel.reset = functools.partial(_reset, session, options)
        return
    remedy = (
        "End or close that first, or move what causes it into a gpu_scope. A file or a connection "
        "outlasts the block that opens it, so close it there."
    )
    if vendor.is_initialised():
        remedy += " A call such as torch.cuda.is_available() is harmless below `import afresh`."
    if session.surroundings.can_reset:
        remedy = "Run %reset_gpu first, and start CUDA and threads only within a gpu_scope."
    if tracing.switch:
        remedy = "Turn it off, or move the block to the top level of a cell."
    raise refusal(
        f"this process cannot be forked: {obstacle}. {remedy} Or put the block in a function with "
        "@afresh.isolated, which works in any process."
    )


def check_keep(options: Options, known: Collection[str]) -> None:
    if unknown := options.keep.difference(known):
        raise refusal(f"keep names {min(unknown)!r}, which is no variable here or in the block.")
