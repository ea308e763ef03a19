"""Putting waiting values in the places of their stand-ins, before code runs that may use them.

What a statement may use is whatever its names lead to, by way of the user's functions, classes and
modules too. Each name is searched once: nothing gains a stand-in but from a name that leads to one.
"""

import ast
import functools
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from afresh import _native
from afresh.pickling import classes, instances
from afresh.pickling.names import names_in
from afresh.plugins.waiting import Waiting, woken
from afresh.session import callees, mentions
from afresh.session.current import Session
from afresh.util.modules import globals_of, is_users_name, name_of

# What they are given is used in another process, so the card must stay free in this one.
_ELSEWHERE = frozenset({"refit", "isolated", "gpu_scope"})
_LAUNCH = callees.Public("launch")
_HARMLESS_MAGICS = ("reset_gpu", "gpu", "park_gpu", "cpu", "save_state", "load_state", "!")


def _is_afreshs(function: object) -> bool:
    is_function = type(function) is FunctionType
    return is_function and str(function.__globals__.get("__name__")).startswith("afresh.")  # type: ignore[attr-defined]


def _wake_in(holder: Any) -> list[Any]:
    """Returns the values."""
    cls = type(holder)
    is_array = cls.__name__ == "ndarray" and cls.__module__ == "numpy"
    parts = holder.flat if is_array else _native.parts_of(holder)
    found = {id(part): (part, woken(part)) for part in parts if type(part) is Waiting}
    if is_array:
        for index, item in enumerate(holder.flat if holder.flags.writeable else ()):
            if id(item) in found:
                holder[_unravel(index, holder.shape)] = _boxed(found[id(item)][1], holder)
    elif issubclass(cls, dict):
        _wake_entries(holder)
    elif issubclass(cls, list | deque):
        base: Any = list if issubclass(cls, list) else deque
        for index, item in enumerate(list(base.__iter__(holder))):
            if id(item) in found:
                base.__setitem__(holder, index, woken(item))
    elif issubclass(cls, set):
        stand_ins = [stand_in for stand_in, _ in found.values()]
        set.difference_update(holder, stand_ins)
        set.update(holder, map(woken, stand_ins))
    _wake_entries(instances.fields(holder)[0] or {})
    if not issubclass(cls, dict | list | deque | set) or instances.fields(holder)[1]:
        for stand_in, value in found.values():
            _native.replace_field(holder, stand_in, value)
    return [value for _, value in found.values()]


def _unravel(index: int, shape: tuple[int, ...]) -> Any:
    return *sys.modules["numpy"].unravel_index(index, shape), ...


def _boxed(value: object, like: Any) -> Any:
    """Or NumPy would take an array for the items to store."""
    return sys.modules["numpy"].fromiter([value], like.dtype, 1).reshape(())


def _wake_entries(table: dict[Any, Any]) -> None:
    base: Any = OrderedDict if issubclass(type(table), OrderedDict) else dict
    entries = list(base.items(table))
    if has_waiting_keys := any(type(key) is Waiting for key, _ in entries):
        base.clear(table)
    for key, value in entries:
        if has_waiting_keys or type(value) is Waiting:
            base.__setitem__(table, woken(key), woken(value))


class _Search:
    def __init__(self, session: Session, *, is_dry: bool = False) -> None:
        self.entries = session.namespace.entries
        self.leads = {} if is_dry else session.leads
        self.is_dry = is_dry
        self.has_found = False
        self._namespace = session.namespace

    @functools.cached_property
    def _stops(self) -> list[object]:
        namespace = self._namespace
        return [fixture for fixture in namespace.fixtures() if fixture is not self.entries]

    def follow(self, names: set[str]) -> None:
        done: set[str] = set()
        while names := names - done:
            done.add(name := names.pop())
            if name in mentions.ANY_NAME:
                names |= self.entries.keys()
            elif name == "Out":
                names |= self.below(list(self._namespace.results().values()))
                self._wake(self.entries.get(name, {}))
            if name not in self.leads and name in self.entries:
                box = [self.entries[name]]
                self.leads[name] = self.below(box)
                self.entries[name] = box[0]
            names |= self.leads.get(name, set())

    def below(self, values: list[Any]) -> set[str]:
        """Wakes all that they hold, and returns the notebook's names that their code has."""
        names: set[str] = set()
        seen: dict[int, object] = {}
        while values:
            holders: list[Any] = []
            code: list[Any] = []
            _native.find_holders(values, self._stops, Waiting, holders, code)
            values = [value for holder in holders for value in self._wake(holder)]
            for obj in code:
                if id(obj) not in seen:
                    seen[id(obj)] = obj
                    values += self._within(obj, names)
        return names

    def _wake(self, holder: object) -> list[Any]:
        self.has_found = True
        return [] if self.is_dry else _wake_in(holder)

    def _within(self, code: Any, names: set[str]) -> Iterable[Any]:
        if type(code) is FunctionType:
            return self._within_function(code, names)
        if issubclass(type(code), ModuleType):
            entries = globals_of(code)
            is_users = entries is not self.entries and is_users_name(entries.get("__name__"))
            return self._values_of(entries, list(entries)) if is_users else ()
        if not is_users_name(vars(type)["__dict__"].__get__(code).get("__module__")):
            return ()
        for name, value in list(vars(code).items()):
            if type(value) is Waiting and not self.is_dry:
                classes.set_attribute(code, name, woken(value))
        return *code.__bases__, *vars(code).values()

    def _within_function(self, function: FunctionType, names: set[str]) -> Iterable[Any]:
        if _is_afreshs(function):
            return ()
        own = [function.__closure__, vars(function)]
        if not is_users_name(name_of(function.__globals__)):
            return own if "__wrapped__" in vars(function) else ()
        used = names_in(function.__code__)
        if not _ELSEWHERE.isdisjoint(used) or {"afresh", _LAUNCH.name} <= used:
            return ()
        own += function.__defaults__, function.__kwdefaults__
        if function.__globals__ is not self.entries:
            return *own, *self._values_of(function.__globals__, used)
        names |= used
        return own

    def _values_of(self, entries: dict[str, Any], names: Iterable[str]) -> list[Any]:
        present = [name for name in names if name in entries and name != "__builtins__"]
        for name in () if self.is_dry else present:
            entries[name] = woken(entries[name])
        return [entries[name] for name in present]


def _runs_elsewhere(callee: ast.expr, entries: dict[str, Any]) -> bool:
    if callees.meaning(callee, entries) == _LAUNCH:  # many libraries have a launch of their own
        return True
    match callee:
        case ast.Call(inner):
            return _runs_elsewhere(inner, entries)
        case ast.Attribute(attr=name):
            return name in _ELSEWHERE
        case ast.Name(name):
            function = entries.get(name)
            is_isolated = _is_afreshs(function) and "__wrapped__" in vars(function)
            return name in _ELSEWHERE or is_isolated
    return False


def _evaluated_in(node: ast.AST, entries: dict[str, Any]) -> Iterator[ast.AST]:
    """Its parts, less those that it only defines, deletes or sends to another process."""
    yield node
    parts: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.Call(callee) if _runs_elsewhere(callee, entries):
            parts = ()
        case ast.With(items) if any(_runs_elsewhere(item.context_expr, entries) for item in items):
            parts = items
        case ast.Delete(targets):
            parts = [target for target in targets if not isinstance(target, ast.Name)]
        case ast.FunctionDef(decorator_list=decorators) if all(
            _runs_elsewhere(decorator, entries) for decorator in decorators
        ):
            parts = [node.args]
    for part in parts:
        yield from _evaluated_in(part, entries)


def before(session: Session, statement: ast.AST) -> None:
    if mentions.magic_of(statement) in _HARMLESS_MAGICS:
        return
    search = _Search(session)
    is_a_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    # A compound statement may call what it defines.
    nodes = list(_evaluated_in(statement, search.entries))
    if not is_a_definition:
        inner = (node for node in nodes if isinstance(node, ast.FunctionDef))
        nodes += [part for node in inner for part in ast.walk(node)]
    search.follow(mentions.names_among(nodes))
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.ClassDef(name):
                search.leads.pop(name, None)


def wake(session: Session, values: list[Any], *, is_dry: bool = False) -> bool:
    """For all that these may use, and in the list itself. Returns whether anything was waiting."""
    search = _Search(session, is_dry=is_dry)
    search.follow(search.below(values))
    return search.has_found
