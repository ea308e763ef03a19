"""afresh.gpu_scope."""

import functools
import sys
from collections.abc import Iterable
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any

from afresh import _native
from afresh.scope import entry
from afresh.scope.entry import Options
from afresh.scope.frames import slot_names
from afresh.scope.inside import Inside
from afresh.scope.outside import Outside
from afresh.scope.run import Run
from afresh.session.current import current_session
from afresh.sharing.resetting import cards_in_option, names_in_option


def gpu_scope(
    keep: str | Iterable[str] = (),
    *,
    device: int | Iterable[int] | None = None,
    quiet: bool = False,
) -> "GpuScope":
    """`with afresh.gpu_scope():` runs a block whose GPU state ends with it, in any Python.

    What the block has assigned or changed is there afterwards, as after a reset. So its models are
    released, but for the variables named in `keep`, which wait in RAM until they are next used.
    `device` is the card or cards that the block sees. With `quiet`, only what is lost is reported,
    and only once. If the block crashes, ContextDied is raised, and all variables are as they were
    on entry. Where it cannot work, ResetError is raised before the block runs.
    """
    names = frozenset(names_in_option("keep", keep))
    return GpuScope(Options(names, cards_in_option(device), quiet))


class GpuScope:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._sides: list[Inside | Outside | None] = []  # a stack, since it may be entered again

    def __enter__(self) -> None:
        __tracebackhide__ = True
        return self._enter(sys._getframe(1))  # type: ignore[no-any-return]

    def _enter(self, frame: FrameType) -> Any:
        """Returns twice: in the fork at once, and here when the block has ended."""
        __tracebackhide__ = True
        session = current_session()
        block = entry.block_at(frame)
        sequel, session.sequel = session.sequel, None
        entry.check_keep(self._options, {*block.names, *slot_names(frame.f_code), *frame.f_globals})
        fixtures = [self, *session.surroundings.prepare()]
        if obstacle := entry.obstacle():
            is_ours = sequel is not None and sequel.code is frame.f_code
            entry.arrange_a_reset(session, self._options, obstacle, sequel if is_ours else None)
            self._sides.append(None)
            return None
        run = Run(session, frame, block, self._options)
        run.namespace.own_fixtures += fixtures
        outside = Outside(run)
        if outside.fork():
            self._sides.append(inside := Inside(run))
            inside.begin()
            return None
        given = outside.wait()
        self._sides.append(outside)
        return given

    def _exit(self, error: BaseException | None, interruption: BaseException | None) -> bool:
        __tracebackhide__ = True
        side = self._sides.pop()
        if side is not None:
            side.leave(error, interruption)
        if interruption is not None:
            raise interruption
        return False

    if TYPE_CHECKING:

        def __exit__(
            self,
            kind: type[BaseException] | None,
            error: BaseException | None,
            traceback: TracebackType | None,
        ) -> None: ...

    else:

        @property
        def __exit__(self):
            """If an interrupt escaped from here, the fork would run the rest of the program."""
            return functools.partial(_native.exit_undisturbed, self._exit)
