"""%reset_gpu and %%on_reset. Each parses its line and calls the module that does the work."""

import functools

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class
from IPython.core.magic_arguments import argument

from afresh.jupyter.shell import ZMQInteractiveShell
from afresh.session.current import current_session
from afresh.worker.options import list_option, parse


@magics_class
class AfreshMagics(Magics):
    shell: ZMQInteractiveShell

    @list_option(
        "--keep", "NAME", "variables to put back on their device, such as a model and its optimizer"
    )
    @list_option(
        "--offload", "NAME", "variables to keep in RAM, off the card, until they are next used"
    )
    @list_option("--device", "N", "the cards that the next context sees, numbered as in %%%%gpu")
    @argument("--dry-run", action="store_true", help="say what would happen, and do nothing")
    @argument("--force", action="store_true", help="go on even if some variable cannot be loaded")
    @argument("--check", action="store_true", help="then prove each GPU healthy, on cuDNN")
    @argument("--quiet", action="store_true", help="print no report")
    @line_magic
    def reset_gpu(self, line: str) -> None:
        """Give all GPU memory back by replacing the process that runs cells. Data is kept."""
        from afresh.reset.messages import Then
        from afresh.sharing import resetting

        options = parse(self.reset_gpu, line)
        then = None
        if options.check:
            from afresh.compiled import health

            # Before the set-up, which may take the GPU.
            then = Then(before_set_up=functools.partial(health.check, quiet=options.quiet))
        resetting.run(
            current_session(),
            options.keep,
            options.offload,
            options.device,
            force=options.force,
            quiet=options.quiet,
            is_dry=options.dry_run,
            then=then,
        )

    @argument("--clear", action="store_true", help="forget the earlier %%%%on_reset cells first")
    @line_cell_magic
    def on_reset(self, line: str, cell: str | None = None) -> None:
        """Run this cell now, and again in every new context before its first statement."""
        set_up = current_session().on_reset
        if parse(self.on_reset, line).clear:
            set_up.clear()
        elif cell is None:
            raise UsageError("begin a cell with %%on_reset, or use %on_reset --clear")
        if cell is None:
            return
        if self.shell.run_quietly(cell) is not None:
            raise UsageError("this %%on_reset cell failed, so it will not be run again")
        if cell not in set_up:
            set_up.append(cell)
