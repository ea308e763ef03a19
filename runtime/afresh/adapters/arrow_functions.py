"""The compute functions that have been registered with Arrow, whose native library holds them."""

from pyarrow import compute

from afresh.adapters.arrow_functions_calls import NOTE
from afresh.plugins.api import Renewing


class ArrowFunctions(Renewing):
    module = "pyarrow.compute"

    def revived(self) -> None:
        for name, (how, function, arguments, options) in vars(compute).get(NOTE, {}).items():
            if name not in compute.list_functions():
                getattr(compute, how)(function, name, *arguments, **options)


ADAPTER = ArrowFunctions()
