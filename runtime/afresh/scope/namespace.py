"""All that a block may change: the session's variables, and those of the frames around it."""

import asyncio
import inspect
import sys
from collections.abc import Hashable
from types import FrameType
from typing import Any

from afresh.carry.namespace import PlainVariables, Scope
from afresh.pickling.names import Names
from afresh.reset.messages import held_by
from afresh.scope import frames
from afresh.scope.bytecode import Block, listing_of
from afresh.scope.frames import Locals, Stack
from afresh.scope.messages import RETURNED
from afresh.session.cell import Cell
from afresh.session.current import Session
from afresh.util.modules import globals_of

_NUMBER_MARK = "\0"  # between a table's number and a name, in a key


class Variables(Scope):
    """Several tables as one. What the block can name goes by that name, and the rest by a key."""

    is_ordered = True

    def __init__(self) -> None:
        self.tables: list[tuple[Scope, str]] = []  # each with the code that it is of
        self.nearest: dict[str, int] = {}  # the table that has each of the block's locals
        self.farthest: int | None = None  # and the one that has its other names

    @property
    def entries(self) -> dict[Any, Any]:
        """Made on demand, so that it keeps nothing alive."""
        return self.read()

    @entries.setter
    def entries(self, _: dict[Any, Any]) -> None:
        pass

    def add(self, table: Scope, owner: str) -> int:
        self.tables.append((table, owner))
        return len(self.tables) - 1

    def _key(self, number: int, name: Any) -> Any:
        is_found = self.nearest.get(name, self.farthest) == number
        return name if is_found else f"{number}{_NUMBER_MARK}{name}"

    def _find(self, key: Any) -> tuple[int | None, Any]:
        number, mark, name = str(key).partition(_NUMBER_MARK)
        return (int(number), name) if mark else (self.nearest.get(key, self.farthest), key)

    def place_of(self, key: Any) -> tuple[Scope, Any]:
        number, name = self._find(key)
        assert number is not None
        return self.tables[number][0], name

    def read(self) -> dict[Any, Any]:
        return {
            self._key(number, name): value
            for number, (table, _) in enumerate(self.tables)
            for name, value in table.read().items()
        }

    def label(self, name: Any) -> str | None:
        number, own_name = self._find(name)
        assert number is not None
        table, owner = self.tables[number]
        label = table.label(own_name)
        return label if label is None or own_name == name else f"{label} of {owner}"

    def bind(self, name: Any, value: Any) -> None:
        table, own_name = self.place_of(name)
        table.bind(own_name, value)

    def unbind(self, name: Any) -> None:
        table, own_name = self.place_of(name)
        table.unbind(own_name)

    def put_in_order(self, names: dict[Hashable, Any]) -> None:
        places = [self._find(name) for name in names]
        for number, (table, _) in enumerate(self.tables):
            if table.is_ordered:
                table.put_in_order({name: None for found, name in places if found == number})


class _Held(Scope):
    """The iterators of the loops that the kernel is stepping through, by depth."""

    def __init__(self, cell: Cell) -> None:
        super().__init__({})
        self.cell = cell

    def read(self) -> dict[Any, Any]:
        return held_by(self.cell)

    def bind(self, name: Any, value: Any) -> None:
        self.cell.steps[name].held = value

    def unbind(self, name: Any) -> None:
        pass


def _is_a_modules(entries: dict[str, Any]) -> bool:
    """No carry looks into __main__ as a module, and %run puts another one in its place."""
    name = str(entries.get("__name__"))
    return name != "__main__" and globals_of(sys.modules.get(name)) is entries


class BlockNamespace:
    """Made before the fork, so that both processes have the same tables and fixtures."""

    def __init__(self, session: Session, frame: FrameType, block: Block) -> None:
        self.outer = outer = session.namespace
        self.variables = Variables()
        self.returned: dict[str, Any] = {}
        self.cells: list[object] = []
        # Either may be a buffer that nothing else leads to.
        self._unnamed = {"output": Scope({"stdout": sys.stdout, "stderr": sys.stderr})}
        self._dictionaries = {
            id(outer.entries): self.variables.add(outer.notebook(), "the top level")
        }
        self._add_own(frame)
        self._add_dictionary(globals_of(sys.modules.get("__main__")), "the script")
        if cell := session.frontend.cell:
            self._unnamed["steps"] = _Held(cell)
        self._unnamed["stack"] = Stack(frame, block.height)
        callers = list(frames.callers_of(frame))
        users = list(filter(frames.is_users, callers))
        for depth, caller in enumerate(users):
            self._add(caller, is_callers=True)
            height = listing_of(caller.f_code).height_beneath(caller.f_lasti)
            self._unnamed[f"stack {depth}"] = Stack(caller, height)
        tables = [
            self.variables.tables[number][0].entries for number in self._dictionaries.values()
        ]
        generators = frames.running_generators([frame, *users])
        self.own_fixtures: list[object] = [
            *tables[1:],
            *self.cells,
            frame,
            *callers,
            *generators,
            sys.getprofile(),
        ]
        if running := asyncio._get_running_loop():
            self.own_fixtures += running, *asyncio.all_tasks(running)

    def _add_dictionary(self, entries: Any, owner: str) -> int | None:
        """A class's body, or what exec() was given. A module's globals are covered already."""
        if type(entries) is not dict:
            raise TypeError(
                f"the variables of {owner} are in a {type(entries).__name__}, not a dict"
            )
        if id(entries) not in self._dictionaries and not _is_a_modules(entries):
            self._dictionaries[id(entries)] = self.variables.add(PlainVariables(entries), owner)
        return self._dictionaries.get(id(entries))

    def _add(self, frame: FrameType, *, is_callers: bool) -> tuple[int, int | None]:
        """Returns the tables for the names that have slots, and for the others."""
        owner, slots = frame.f_code.co_name, Locals(frame, is_callers=is_callers)
        self.cells += slots.cells.values()
        others = self._add_dictionary(frame.f_globals, owner)
        # While a comprehension runs at the top level, its frame shows a proxy.
        if not frame.f_code.co_flags & inspect.CO_OPTIMIZED and not (is_callers and slots.read()):
            others = self._add_dictionary(frame.f_locals, owner)
        return self.variables.add(slots, f"{owner}()"), others

    def _add_own(self, frame: FrameType) -> None:
        variables = self.variables
        slots, variables.farthest = self._add(frame, is_callers=False)
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            variables.nearest = dict.fromkeys(frames.slot_names(frame.f_code), slots)
        variables.nearest[RETURNED] = variables.add(Scope(self.returned, ""), "")

    @property
    def entries(self) -> dict[str, Any]:
        return self.outer.entries

    def notebook(self) -> Scope:
        return self.variables

    def other_scopes(self, names: Names) -> dict[str, Scope]:
        return self.outer.other_scopes(names) | self._unnamed

    def results(self) -> dict[str, Any]:
        return self.outer.results()

    def captured_displays(self) -> list[Any] | None:
        return self.outer.captured_displays()

    def capture_displays(self) -> list[Any]:
        return self.outer.capture_displays()

    def fixtures(self) -> list[object]:
        return [*self.outer.fixtures(), *self.own_fixtures]
