"""The last way for a loop's iterator to cross a reset: its remaining items are drawn at once."""

import ast
import collections
import io
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

from afresh.carry.namespace import Namespace
from afresh.pickling import fingerprints
from afresh.pickling.names import Names
from afresh.plugins.transfer import Wrapper
from afresh.session.cell import Cell, inner_iterators

DRAW_LIMIT = 100_000
WATCHED_ITEMS = 4  # for being overwritten by later ones; few, since each is hashed twice


class _Failing:
    """Gives the items that came before an error, then raises it in its turn."""

    def __init__(self, items: list[Any], error: Exception) -> None:
        self.items = collections.deque(items)
        self.errors = [error]

    def __iter__(self) -> "_Failing":
        return self

    def __next__(self) -> Any:
        if self.items:
            return self.items.popleft()
        raise self.errors.pop() if self.errors else StopIteration


@dataclass
class Draw:
    rest: Iterator[Any]  # takes the iterator's place, whatever the outcome
    count: int = 0
    is_users: bool = False
    overwrites_items: bool = False

    def run(self, in_use: list[Any], fingerprint: Callable[[Any], object]) -> None:
        source, items = self.rest, list[Any]()
        self.is_users = _runs_users_code(source)
        watched = [(in_use, fingerprint(in_use))]
        self.rest = itertools.chain(items, source)
        try:
            for item in itertools.islice(source, DRAW_LIMIT + 1):
                items.append(item)
                if len(items) <= WATCHED_ITEMS:
                    watched.append((item, fingerprint(item)))
        except MemoryError:
            raise
        except Exception as error:
            self.rest = _Failing(items, error)
        else:
            self.rest = iter(items) if len(items) <= DRAW_LIMIT else self.rest
        self.count = len(items)
        self.overwrites_items = any(fingerprint(item) != before for item, before in watched)


def draw_ahead(namespace: Namespace, cell: Cell, depth: int) -> Draw:
    """Turns the iterator of one of the loops that `cell` is in into a list's."""
    step, statement = cell.steps[depth], cell.statement_at(depth)
    assert isinstance(statement, ast.For)
    # Such a wrapper, a progress bar for one, stays around the items and must not count these.
    holder, attribute = (step.held, "inner") if isinstance(step.held, Wrapper) else (step, "held")
    variables, drawn_from = namespace.entries, getattr(holder, attribute)
    generators = {n: v for n, v in variables.items() if type(v) is GeneratorType and v.gi_frame}
    target = statement.target
    in_use = [variables.get(node.id) for node in ast.walk(target) if type(node) is ast.Name]
    sources = _variables_within(drawn_from, variables, statement)
    draw = Draw(drawn_from)
    try:
        draw.run(in_use, lambda item: fingerprints.take(namespace.fixtures(), item))
    finally:
        setattr(holder, attribute, draw.rest)
        variables.update({name: draw.rest for name, v in variables.items() if v is drawn_from})
    # These would come back further on, while the loop still has items of theirs to give.
    finished = [n for n, g in generators.items() if g is not drawn_from and g.gi_frame is None]
    for name in dict.fromkeys(finished + sources * (draw.count <= DRAW_LIMIT)):
        if variables.pop(name, None) is not None:
            cell.used_up.append(name)
    return draw


def _with_inner(iterator: object) -> Iterator[Any]:
    seen, waiting = set(), [iterator]
    while waiting:
        seen.add(id(found := waiting.pop()))
        yield found
        waiting += [inner for inner in inner_iterators(found) if id(inner) not in seen]


def _variables_within(iterator: object, variables: dict[str, Any], loop: ast.For) -> list[str]:
    """Those that it draws on. A file that the body leaves alone is still wanted, to be closed."""
    inner = {id(found) for found in _with_inner(iterator) if found is not iterator}
    named = {node.id for part in loop.body for node in ast.walk(part) if type(node) is ast.Name}
    return [
        name
        for name, value in variables.items()
        if id(value) in inner and (name in named or not isinstance(value, io.IOBase))
    ]


def _runs_users_code(iterator: object) -> bool:
    """Such a generator may read what the loop's body changes, and drawing early hides that."""
    modules = Names().user_modules
    frames = (found.gi_frame for found in _with_inner(iterator) if type(found) is GeneratorType)
    return any(frame and frame.f_globals.get("__name__") in modules for frame in frames)
