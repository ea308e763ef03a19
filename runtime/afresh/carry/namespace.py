"""What a carry needs from whoever runs the user's code."""

import builtins
import itertools
import math
import sys
from collections.abc import Hashable
from typing import Any, Protocol

from afresh.pickling.names import Names
from afresh.process import streams
from afresh.process.loop import loop
from afresh.util.modules import globals_of

NOTEBOOK = "notebook"  # the scope of the user's variables
Key = tuple[str, Hashable]  # a scope's name, and a name in it

_MODULE_MACHINERY = {"__builtins__", "__builtin__", "__spec__", "__loader__", "__warningregistry__"}


class Scope:
    """A dict that a carry brings up to date in place.

    Reports name its entries with `prefix`, or not at all if that is None.
    """

    holder: object = None  # the module or class that it stands for
    is_resident = False  # its open files go on, because no cell would open them again
    is_ordered = False  # a program may go through its names, as with vars()

    def __init__(self, entries: dict[Any, Any], prefix: str | None = None) -> None:
        self.entries = entries
        self.prefix = prefix

    def read(self) -> dict[Any, Any]:
        return {k: v for k, v in self.entries.copy().items() if self.covers(k, v)}

    def covers(self, name: Any, value: Any) -> bool:
        return name not in _MODULE_MACHINERY

    def label(self, name: Any) -> str | None:
        return None if self.prefix is None else f"{self.prefix}{name}"

    def bind(self, name: Any, value: Any) -> None:
        self.entries[name] = value

    def unbind(self, name: Any) -> None:
        self.entries.pop(name, None)

    def table(self) -> dict[Any, Any]:
        return self.entries

    def put_in_order(self, names: dict[Hashable, Any]) -> None:
        """New names are bound as their values are loaded, which is in another order."""
        table = self.table()
        wanted = [name for name in names if name in table]
        pairs = zip(wanted, [name for name in list(table) if name in names], strict=False)
        for name, _ in itertools.dropwhile(lambda pair: pair[0] == pair[1], pairs):
            table[name] = table.pop(name)


class PlainVariables(Scope):
    """The user's own, with no shell's among them."""

    is_ordered = True

    def label(self, name: Any) -> str | None:
        return None if str(name).startswith("__") and str(name).endswith("__") else str(name)


class Namespace(Protocol):
    @property
    def entries(self) -> dict[str, Any]:
        """The globals of the user's code."""

    def notebook(self) -> Scope:
        """`entries`, with labels for those that are the user's own."""

    def other_scopes(self, names: Names) -> dict[str, Scope]:
        """Further tables that hold the user's objects, such as IPython's magics."""

    def results(self) -> dict[str, Any]:
        """Values that are kept for the user in no variable, by what to call them: "Out[3]"."""

    def captured_displays(self) -> list[Any] | None:
        """Where displays go in place of being shown, as under %%capture."""

    def capture_displays(self) -> list[Any]:
        """For good, into a new list."""

    def fixtures(self) -> list[object]:
        """Objects that each worker has its own of. A carry refers to them, and never looks inside.

        The list has the same order in every worker, and includes process_fixtures().
        """


def process_fixtures() -> list[object]:
    return [
        *(streams.stdout, streams.stderr, streams.stdout.pipe_file, streams.stderr.pipe_file),
        *(loop, loop.cell_task),
        *(sys.__stdin__, sys.__stdout__, sys.__stderr__, sys.argv, sys.path, sys.modules),
        vars(builtins),
        # `x is np.nan` and `np.nan in items` go by identity.
        *(math.nan, globals_of(sys.modules.get("numpy")).get("nan", float("nan"))),
    ]


def variables_of(namespace: Namespace) -> dict[str, Any]:
    """The user's own."""
    scope = namespace.notebook()
    return {name: value for name, value in scope.read().items() if scope.label(name)}
