"""Where a running cell has got to, as data. Python cannot move a frame to another process."""

import ast
import gc
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, NamedTuple


@dataclass(eq=False, repr=False)
class Step:
    """A position in one block of statements."""

    index: int = 0
    inside: str | int | None = None  # "reset", a field such as "orelse", or a handler's number
    held: Any = None  # a loop's iterator, or the exception or jump that a `try` is dealing with


def _processor_time(sign: int = 1) -> tuple[float, float]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return sign * usage.ru_utime, sign * usage.ru_stime


class Stopwatch(NamedTuple):
    """It adds up the processor time of all the contexts that a cell runs in."""

    started: float
    offsets: tuple[float, float]

    @classmethod
    def start(cls) -> "Stopwatch":
        return cls(time.monotonic(), _processor_time(-1))

    def read(self) -> tuple[float, float, float]:
        """User, system and wall time."""
        user, system = _processor_time()
        return user + self.offsets[0], system + self.offsets[1], time.monotonic() - self.started

    def for_a_fork(self) -> "Stopwatch":
        """Linux counts a new process's time from zero."""
        return Stopwatch(self.started, self.read()[:2])


@dataclass(eq=False, repr=False)
class Cell:
    """With `steps`, outermost first, it is all that another context needs to go on."""

    statements: list[ast.stmt]
    filename: str
    interactivity: str
    steps: list[Step] = field(default_factory=lambda: [Step()])
    used_up: list[str] = field(default_factory=list)  # variables whose items were drawn ahead
    stopwatch: Stopwatch | None = None  # if these are the statements under %%time

    def at_reset(self) -> bool:
        return self.steps[-1].inside == "reset"

    def position(self) -> "Cell":
        """A copy without what its blocks hold. Those are the user's objects, and need a carry."""
        steps = [Step(step.index, step.inside) for step in self.steps]
        return replace(self, steps=steps, stopwatch=self.stopwatch and self.stopwatch.for_a_fork())

    def statement_at(self, depth: int) -> ast.stmt:
        node: Any = self.statements[self.steps[0].index]
        for outer, inner in zip(self.steps[:depth], self.steps[1:], strict=False):
            if isinstance(outer.inside, int):
                block = node.handlers[outer.inside].body
            else:
                block = getattr(node, str(outer.inside))
            node = block[inner.index]
        assert isinstance(node, ast.stmt)
        return node


@dataclass(eq=False, repr=False)
class Sequel:
    """What is to follow a `with afresh.gpu_scope():` that a reset could go on from."""

    code: CodeType  # of that statement
    reset: Callable[[], None] | None = None  # if its block had to run in the context itself


def inner_iterators(iterator: object) -> list[Iterator[Any]]:
    """Those that the likes of zip() and enumerate() draw on."""
    held = gc.get_referents(iterator)
    held += [item for part in held if type(part) is tuple for item in part[:100]]
    return [part for part in held if isinstance(part, Iterator)]
