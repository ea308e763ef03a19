"""The frames around a block, as tables that a carry can bring up to date."""

import inspect
from collections.abc import Iterator
from types import AsyncGeneratorType, CellType, CodeType, CoroutineType, FrameType, GeneratorType
from typing import Any

from afresh import _native
from afresh.carry.namespace import Scope
from afresh.process.writers import never_freed
from afresh.util.modules import is_librarys_file

EMPTY = object()
_SUSPENDABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_IS_RUNNING = {
    GeneratorType: "gi_running",
    CoroutineType: "cr_running",
    AsyncGeneratorType: "ag_running",
}


def slot_names(code: CodeType) -> list[str]:
    """Since Python 3.11 an argument and its cell have one slot."""
    cells = code.co_cellvars
    if hasattr(code, "co_exceptiontable"):
        cells = tuple(name for name in cells if name not in code.co_varnames)
    return [*code.co_varnames, *cells, *code.co_freevars]


def stack_of(frame: FrameType, height: int) -> list[Any]:
    start = len(slot_names(frame.f_code))
    return _native.read_slots(frame, start + height, EMPTY)[start:]


def callers_of(frame: FrameType | None) -> Iterator[FrameType]:
    while frame and (frame := frame.f_back):
        yield frame


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (is_librarys_file(file) or file.startswith("<frozen "))


def running_generators(frames: list[FrameType]) -> list[object]:
    """They differ between the two processes, and yet each must keep its own."""
    if not any(frame.f_code.co_flags & _SUSPENDABLE for frame in frames):
        return []
    found = _native.tracked(tuple(_IS_RUNNING))
    return [obj for obj in found if getattr(obj, _IS_RUNNING[type(obj)])]


class Locals(Scope):
    """A variable in a cell is bound through that cell, so the closures over it follow."""

    def __init__(self, frame: FrameType, *, is_callers: bool) -> None:
        super().__init__({}, "")
        code = frame.f_code
        self.frame = frame
        self.is_callers = is_callers
        self.places = {name: index for index, name in enumerate(slot_names(code))}
        self._count = len(slot_names(code))
        slots = self._slots()
        closed = (
            (name, slots[self.places[name]]) for name in (*code.co_cellvars, *code.co_freevars)
        )
        self.cells = {name: cell for name, cell in closed if type(cell) is CellType}

    def _slots(self) -> list[Any]:
        return _native.read_slots(self.frame, self._count, EMPTY)

    def read(self) -> dict[Any, Any]:
        slots = self._slots()
        values = {name: slots[index] for name, index in self.places.items()}
        for name, cell in self.cells.items():
            try:
                values[name] = cell.cell_contents
            except ValueError:
                values[name] = EMPTY
        return {name: value for name, value in values.items() if value is not EMPTY}

    def label(self, name: Any) -> str | None:
        return name if name.isidentifier() and name != "__class__" else None

    def bind(self, name: Any, value: Any) -> None:
        if name in self.cells:
            self.cells[name].cell_contents = value
        else:
            self._store(self.places[name], value)

    def unbind(self, name: Any) -> None:
        if name in self.cells:
            del self.cells[name].cell_contents
        else:
            self._store(self.places[name], EMPTY)

    def _store(self, index: int, value: object) -> None:
        old = _native.read_slots(self.frame, index + 1, EMPTY)[index]
        if old is value:
            return
        if self.is_callers and old is not EMPTY:  # what it has called may have borrowed this
            never_freed.append(old)
        _native.write_slot(self.frame, index, *([] if value is EMPTY else [value]))


class Stack(Scope):
    """What the statements around a call hold: the iterators of loops, and the managers of blocks.

    One that cannot cross stays as it is, since its frame could not go on without it.
    """

    def __init__(self, frame: FrameType, height: int) -> None:
        super().__init__({})
        self.frame = frame
        self.height = height

    def read(self) -> dict[Any, Any]:
        values = enumerate(stack_of(self.frame, self.height))
        return {index: value for index, value in values if value is not EMPTY}

    def bind(self, name: Any, value: Any) -> None:
        if (old := self.read()[name]) is not value:
            never_freed.append(old)  # the instruction that is under way may be using it
            _native.write_slot(self.frame, len(slot_names(self.frame.f_code)) + name, value)

    def unbind(self, name: Any) -> None:
        pass
