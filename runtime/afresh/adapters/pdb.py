"""pdb, made to end at an interrupt. Python's own only shows its prompt again."""

import sys
from typing import Any

from afresh.process import channel


def install(_module: object) -> None:
    """For each of the two modules. IPython's imports the other, so either may end first."""
    if not channel.has_kernel:  # a script keeps Python's own
        return
    if "IPython.core.debugger" not in sys.modules:
        import IPython.core.debugger  # noqa: F401
    ipythons: Any = sys.modules["IPython.core.debugger"]
    pythons: Any = sys.modules.get("pdb")
    if hasattr(ipythons, "set_trace") and pythons:
        from afresh.jupyter.terminal_debugger import CellPdb

        pythons.Pdb = ipythons.Pdb = CellPdb
        pythons.set_trace = ipythons.set_trace
