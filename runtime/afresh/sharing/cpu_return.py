"""What a %%cpu cell hands back: patches for the live context's objects, and names to bind.

`Outbox` is in the cell's process, and `Handback` goes from there to the live context.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from afresh.carry.finalizers import unfinalised
from afresh.carry.namespace import NOTEBOOK, Namespace, Scope
from afresh.carry.scopes import ClassAttributes, find_scopes
from afresh.pickling import fingerprints, generators
from afresh.pickling.census import Heap
from afresh.pickling.names import Names
from afresh.pickling.parcel import Parcel
from afresh.pickling.walker import no_collections
from afresh.sharing import cpu_borders, cpu_loggers
from afresh.sharing.cpu_changes import Changes
from afresh.sharing.cpu_models import Group
from afresh.sharing.cpu_parcel import Aftermath, Packing
from afresh.sharing.state import PARKED_VARIABLE
from afresh.trials.pairs import Copies, Originals
from afresh.trials.watch import is_same

_ABSENT = object()


class _Binding(NamedTuple):
    scope: Any  # a scope's name, a class, or None for one of the extras
    name: Hashable
    value: Any


def _find_scopes(namespace: Namespace, names: Names, classes: list[type]) -> dict[str, Scope]:
    return find_scopes(namespace, names, classes) | {"loggers": cpu_loggers.Loggers()}


@dataclass(repr=False)
class Handback:
    parcel: Parcel  # of the patches, then the bindings and the names to unbind
    replaced: list[Any]  # places, until it has been addressed
    renewed: list[str]  # the variables among those, other than models
    stuck: dict[str, str]  # the variables that cannot come back, with why
    remarks: list[str]
    handlers: dict[str, set[str]]  # the kinds that each logger had there, before the cell

    def address(self, originals: Originals) -> None:
        references = self.parcel.references
        found = originals.find(list(references.values()))
        self.parcel.references = dict(zip(references, found, strict=True))
        self.replaced = originals.find(self.replaced)

    def apply(self, namespace: Namespace) -> tuple[dict[Any, Any], list[str]]:
        """Returns the extras, and any warnings."""
        unseen = cpu_loggers.handlers_beyond(self.handlers)
        (bindings, unbound), aftermath, problems = self._unpack()
        extras: dict[Any, Any] = {}
        scopes: dict[Any, Scope] = {None: Scope(extras), **_find_scopes(namespace, Names(), [])}

        def scope_of(key: Any) -> Scope:
            return ClassAttributes(key) if isinstance(key, type) else scopes[key]

        problems += [
            f"{name} came back from %%cpu as a new object, but a library holds the old one."
            for name in _held_by_libraries(namespace, self.renewed)
        ]
        for scope, name in unbound:
            scope_of(scope).unbind(name)
        for scope, name, value in bindings:
            scope_of(scope).bind(name, value)
        for logger, handler in unseen:
            logger.addHandler(handler)
        aftermath.graveyard.clear()
        if self.replaced:  # these live on in their replacements
            kinds = set(map(type, fingerprints.within(namespace.fixtures(), self.replaced)))
            generators.retire(self.replaced)
            with unfinalised(kinds):
                self.replaced.clear()
        if failures := aftermath.failures:
            raise RuntimeError(f"%%cpu could not bring back {', '.join(failures[:3])}")
        return extras, self.remarks + problems

    def _unpack(self) -> tuple[Any, Aftermath, list[str]]:
        try:
            (_, cargo, aftermath), problems = self.parcel.unpack()
        except Exception as error:
            raise RuntimeError(
                "%%cpu could not load what the cell made. No name has been bound, but some of "
                "its changes to existing objects may have been made"
            ) from error
        finally:
            self.parcel.references.clear()
        return cargo, aftermath, problems


def _held_by_libraries(namespace: Namespace, variables: list[str]) -> list[str]:
    if not variables:
        return []
    heap = Heap(names := Names())
    try:
        heap.walk(namespace.fixtures(), names.list_user_classes(), [])
        return [name for name in variables if heap.census.path(namespace.entries.get(name))]
    finally:
        heap.census.clear()


def _failures(items: list[Any], attempt: Callable[[list[Any]], object]) -> list[tuple[Any, str]]:
    if not items or not isinstance(why := attempt(items), str):
        return []
    if len(items) == 1:
        return [(items[0], why)]
    middle = len(items) // 2
    return _failures(items[:middle], attempt) + _failures(items[middle:], attempt)


class Outbox:
    """Make it just before the cell."""

    def __init__(
        self, namespace: Namespace, copies: Copies, groups: list[Group], hooked: set[str]
    ) -> None:
        self._fixtures, self._copies, self._groups = namespace.fixtures(), copies, groups
        names = Names()
        classes = copies.among(names.list_user_classes())
        scopes = _find_scopes(namespace, names, classes)
        self._scopes: dict[Any, Scope] = {
            scope.cls if isinstance(scope, ClassAttributes) else key: scope
            for key, scope in scopes.items()
        }
        self._before, self._handlers = self._read(), cpu_loggers.kinds_of_handlers()
        values = [value for entries in self._before.values() for value in entries.values()]
        variables = self._before[NOTEBOOK]
        with no_collections():
            namespaces, libraries = cpu_borders.find(names, values)
            stops = [*self._fixtures, *namespaces, *libraries.values()]
            stops += [part for group in groups for part in group.parts]
            self._changes = Changes(copies, values, stops, hooked)
        self._borrowed = cpu_borders.Borrowed(variables, libraries)

    def _read(self) -> dict[Any, dict[Any, Any]]:
        found = {key: scope.read() for key, scope in self._scopes.items()}
        found[NOTEBOOK].pop(PARKED_VARIABLE, None)
        return found

    def pack(self, extras: dict[Any, Any]) -> tuple[Handback, set[Any]]:
        """Also returns the names of the `extras` that cannot go."""
        changes, after = self._changes, self._read()
        with no_collections():
            changes.find()
        for group in self._groups:
            if group.has_changed(self._fixtures):
                changes.replace(group.parts)
        unbound = [(k, n) for k, old in self._before.items() for n in old if n not in after[k]]
        left: dict[tuple[Any, Hashable], str] = {}
        while True:
            bindings = [*self._rebound(after), *(_Binding(None, *item) for item in extras.items())]
            bindings = [binding for binding in bindings if binding[:2] not in left]
            gone = unbound + [key for key in left if self._is_to_be_unbound(key, after)]
            packing = Packing(changes, bindings)
            if not isinstance(parcel := packing.pack((list(map(tuple, bindings)), gone)), str):
                break
            # Whatever holds such an object may know a way to do without what cannot be pickled.
            if unfit := _failures(list(changes.patches.values()), packing.obstacle):
                changes.replace(obj for (obj, _), _ in unfit)
            elif stuck := _failures(bindings, packing.obstacle):
                left |= {binding[:2]: why for binding, why in stuck}
            else:
                raise TypeError(f"what the cell has changed cannot come back: {parcel}")
        return self._handback(parcel, left, after[NOTEBOOK]), {
            name for scope, name in left if scope is None
        }

    def _rebound(self, after: dict[Any, dict[Any, Any]]) -> list[_Binding]:
        return [
            _Binding(key, name, value)
            for key, entries in after.items()
            for name, value in entries.items()
            if id(value) in self._changes.replaced
            or not is_same(self._before[key].get(name, _ABSENT), value)
        ]

    def _is_to_be_unbound(self, key: tuple[Any, Hashable], after: dict[Any, Any]) -> bool:
        """An older value would be a wrong one. But no cell could make a module's again."""
        scope, name = key
        if scope in (None, NOTEBOOK):
            return scope is not None
        return after[scope][name] is not self._before[scope].get(name, _ABSENT)

    def _handback(
        self, parcel: Parcel, left: dict[tuple[Any, Hashable], str], variables: dict[str, Any]
    ) -> Handback:
        copies, stuck, remarks = self._copies, dict[str, str](), []
        for (scope, name), why in left.items():
            if scope is not None and (label := self._scopes[scope].label(name)):
                remarks.append(f"{label} did not come back from %%cpu: {why}.")
                stuck |= {label: why} if scope == NOTEBOOK else {}
        remarks += [
            f"The changes to {name} did not come back from %%cpu: it is a library's own."
            for name in self._borrowed.changed()
        ]
        replaced = [obj for obj in self._changes.replaced.values() if id(obj) in copies.objects]
        others = set(map(id, replaced)).difference(id(p) for g in self._groups for p in g.parts)
        renewed = [
            name
            for name, value in self._before[NOTEBOOK].items()
            if id(value) in others and variables.get(name) is value and name not in stuck
        ]
        places = list(map(copies.place_of, replaced))
        return Handback(parcel, places, renewed, stuck, remarks, self._handlers)
