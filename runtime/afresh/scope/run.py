"""What both sides know of one run of a block. It is all made before the fork."""

from types import FrameType

from afresh.gpu import monitor
from afresh.reset import device_option
from afresh.scope.bytecode import Block
from afresh.scope.entry import Options, refusal
from afresh.scope.event_loop import OuterLoop
from afresh.scope.namespace import BlockNamespace
from afresh.scope.signals import Signals
from afresh.session.current import Session


class Run:
    signals: Signals
    channel: int  # this side's end
    crash_log: int

    def __init__(self, session: Session, frame: FrameType, block: Block, options: Options) -> None:
        self.session = session
        self.frame = frame
        self.block = block
        self.options = options
        self.title = f"gpu_scope at {session.surroundings.describe_line(frame)}"
        try:
            self.namespace = BlockNamespace(session, frame, block)
        except (TypeError, NotImplementedError) as error:
            raise refusal(f"{error}.") from None
        self.bound_on_entry = set(self.namespace.variables.read())
        self.outer_loop = OuterLoop()
        self._check_keep()
        self.environment = self._choose_cards()

    def _check_keep(self) -> None:
        variables = self.namespace.variables
        for name in sorted(self.options.keep):
            if name not in variables.nearest and variables.farthest is None:
                raise refusal(
                    f"keep names {name!r}, a module's global. Keep a local variable instead."
                )

    def _choose_cards(self) -> dict[str, str]:
        if not self.options.cards:
            return {}
        try:
            with monitor.running():
                return device_option.settings_for(self.options.cards)
        except ValueError as error:
            raise refusal(str(error)) from None
