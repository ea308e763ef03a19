"""%save_state and %load_state. The work is imported only when it is needed."""

from IPython.core.magic import Magics, line_magic, magics_class
from IPython.core.magic_arguments import argument

from afresh.jupyter.shell import ZMQInteractiveShell
from afresh.worker.options import list_option, parse

_PATH_HELP = "the state's folder; by default NOTEBOOK.afresh, beside the notebook"


@magics_class
class StateMagics(Magics):
    shell: ZMQInteractiveShell

    @argument("path", nargs="?", metavar="PATH", help=_PATH_HELP)
    @list_option("--keep", "NAME", "models to save too, such as one on a device and its optimizer")
    @argument("--quiet", action="store_true", help="say only what was left out")
    @line_magic
    def save_state(self, line: str) -> None:
        """Save the notebook's variables, functions, classes and imports on disk."""
        from afresh.persist import api

        options = parse(self.save_state, line)
        api.save(self.shell.user_ns, options.path, " ".join(options.keep), options.quiet)

    @argument("path", nargs="?", metavar="PATH", help=_PATH_HELP)
    @argument("--trust", action="store_true", help="load someone else's state, and run its code")
    @argument("--missing-ok", action="store_true", help="do nothing if there is no state yet")
    @argument("--quiet", action="store_true", help="say only what could not be loaded")
    @line_magic
    def load_state(self, line: str) -> None:
        """Bring back what %save_state saved."""
        from afresh.persist import api

        options = parse(self.load_state, line)
        api.load(self.shell.user_ns, options.path, options.trust, options.missing_ok, options.quiet)
