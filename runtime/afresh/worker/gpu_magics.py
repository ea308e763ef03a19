"""%gpu, %%cpu and %park_gpu. The work is imported only when it is needed."""

import math
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument
from IPython.display import display
from traitlets import Bool, Float

from afresh.gpu import history
from afresh.jupyter.shell import ZMQInteractiveShell
from afresh.session.current import current_session
from afresh.sharing.state import state
from afresh.worker.options import parse


@magics_class
class GpuMagics(Magics):
    shell: ZMQInteractiveShell

    hints = Bool(True, help="Explain failures, and note a GPU that sat idle.").tag(config=True)
    long_cell_seconds = Float(30.0, help="Shorter cells get no note on load.").tag(config=True)

    @argument("--plot", action="store_true", help="draw memory and load over time")
    @line_magic
    def gpu(self, line: str) -> None:
        """Show who holds each GPU's memory, and the largest variables."""
        from afresh.diagnostics import plot, status, summary
        from afresh.gpu import devices

        wants_plot = parse(self.gpu, line).plot
        if wants_plot and (found := devices.reading().devices):
            display(plot.bundle(history.read(), found), raw=True)
        else:
            display(summary.bundle(status.status()), raw=True)

    @no_var_expand
    @cell_magic
    def cpu(self, line: str, cell: str) -> Any:
        """Run this cell in a fresh context that sees no GPU, and take its changes back."""
        from afresh.sharing import cpu_cell

        if line.partition("#")[0].strip():
            raise UsageError("%%cpu takes no arguments; the code starts on the next line")
        return cpu_cell.run(self.shell, cell)

    @argument(
        "--idle", type=float, metavar="MINUTES", help="park whenever idle this long; 0: never"
    )
    @argument("--reset", action="store_true", help="do not try the driver's checkpoint")
    @argument("--force", action="store_true", help="go on even if some model would be lost")
    @line_magic
    def park_gpu(self, line: str) -> None:
        """Give the GPU back. The models return when they are next needed."""
        from afresh.sharing import parking

        options = parse(self.park_gpu, line)
        if options.idle is None:
            parking.park(current_session(), by_reset=options.reset, force=options.force)
            return
        if not 0 <= options.idle < math.inf or options.reset or options.force:
            raise UsageError(
                "--idle takes a number of minutes, or 0 for never, and no other option"
            )
        state.idle_minutes = options.idle or None
        when = f"after {options.idle:g} minutes without a cell" if options.idle else "only if asked"
        print(f"The GPU will be parked {when}.")
