"""Telling which of the caller's data a trial has changed.

A watch is best made in the template, once for all its trials. Arrays are not hashed there: a trial
compares the pages that it has written with the template's own (runtime/memory/forked.c).
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from afresh import _native
from afresh.pickling.walker import no_collections
from afresh.plugins.api import Contents
from afresh.process.link import pack_spans
from afresh.trials.reach import Place, Reach, contents_of

NO_TEMPLATE = -1
_ATOMS = bool, int, float, complex, str, bytes
_EMPTY_DEFAULTS = *_ATOMS, list, dict, set, defaultdict
_ABSENT = object()


def is_same(old: object, new: object) -> bool:
    if old is new or type(old) is not type(new) or type(old) not in _ATOMS:
        return old is new
    is_inexact = type(old) in (float, complex)  # where == is wrong for NaN and for -0.0
    return repr(old) == repr(new) if is_inexact else old == new


def _are_same(old: Sequence[object], new: Sequence[object]) -> bool:
    return len(old) == len(new) and all(map(is_same, old, new))


def _by_key(parts: list[Any]) -> dict[object, tuple[Any, Any]]:
    """A dict's items, without running the user's __hash__ or __eq__."""
    items = zip(parts[::2], parts[1::2], strict=True)
    return {(key,) if type(key) in _ATOMS else id(key): (key, value) for key, value in items}


def _is_left_by_a_read(mapping: object, value: Any) -> bool:
    """Looking up a key adds it to a defaultdict."""
    if not isinstance(mapping, defaultdict) or type(value) not in _EMPTY_DEFAULTS:
        return False
    return not value or (
        isinstance(value, defaultdict)
        and all(_is_left_by_a_read(value, inner) for inner in value.values())
    )


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _digest(contents: Contents) -> bytes:
    return _native.hash_spans(pack_spans([contents.memory]))


class Watch:
    def __init__(self, reach: Reach, fn: object, template_memory: int = NO_TEMPLATE) -> None:
        """`template_memory` is the template's own descriptor of /proc/self/mem."""
        self._reach = reach
        self._template_memory = template_memory
        self._made_in = os.getpid()
        self._parts: list[list[Any]] = []  # for each of the reach's containers
        self._spans = b""  # for each of its adapted objects
        self._stateful: list[int] = []  # which of those are to be asked again
        self._digests: dict[int, bytes] = {}  # of the spans that were not as the template's
        self._arguments: list[object] = []
        self._has_forked = False
        self._add(f"the data behind {getattr(fn, '__qualname__', 'the function')}", fn)

    def _add(self, label: str, value: object) -> None:
        reach = self._reach
        known = len(reach.adapted)
        with no_collections():
            reach.add(label, value)
            self._parts += map(_native.parts_of, reach.containers[len(self._parts) :])
        added = [contents for _, _, contents, _ in reach.adapted[known:]]
        self._spans += pack_spans(contents.memory for contents in added)
        self._stateful += (n for n, contents in enumerate(added, known) if contents.state)

    def begin(self, arguments: dict[str, object]) -> None:
        """Call in the trial, just before its function."""
        is_inherited = self._made_in != os.getpid()
        settled = len(self._reach.adapted) if is_inherited else 0
        for name, value in arguments.items():
            self._add(f"the argument {name}", value)
        self._arguments += arguments.values()
        unsettled = [contents for _, _, contents, _ in self._reach.adapted[settled:]]
        for index in self._altered(pack_spans(contents.memory for contents in unsettled)):
            self._digests[settled + index] = _digest(unsettled[index])
        os.register_at_fork(after_in_parent=self._note_fork)

    def _note_fork(self) -> None:
        self._has_forked = True

    def _altered(self, spans: bytes) -> list[int]:
        has_forks = self._has_forked and _has_children()
        return _native.altered_spans(spans, self._template_memory, has_forks)

    def remedy(self) -> str | None:
        """What an adapter says about a change that must never be left behind, if there is one."""
        for index in self._stateful:
            obj, adapter, before, _ = self._reach.adapted[index]
            now = contents_of(obj, adapter) if before.vital else None
            if now and not _are_same(before.vital, now.vital):
                return before.remedy
        return None

    def changes(self) -> list[Place]:
        return [*self._changed_containers(), *self._changed_states(), *self._changed_memory()]

    def _changed_containers(self) -> Iterator[Place]:
        reach = self._reach
        for index in _native.altered_objects(reach.containers, self._parts):
            container, place, old = reach.containers[index], reach.places[index], self._parts[index]
            new = _native.parts_of(container)
            if isinstance(container, dict):
                yield from self._changed_entries(container, _by_key(old), _by_key(new), place)
            elif isinstance(container, set):  # it may have grown and shrunk, into another order
                if set(map(id, old)) != set(map(id, new)):
                    yield place
            elif not _are_same(old, new):
                yield place

    def _changed_entries(
        self, mapping: object, old: dict[object, Any], new: dict[object, Any], place: Place
    ) -> Iterator[Place]:
        owner = self._reach.owners.get(id(mapping))
        for key, (name, _) in (old | new).items():
            before, now = (items[key][1] if key in items else _ABSENT for items in (old, new))
            if is_same(before, now) or (before is _ABSENT and _is_left_by_a_read(mapping, now)):
                continue
            if owner is None:
                # `options.pop("lr")` is a common way of reading one's arguments.
                is_read = now is _ABSENT and any(mapping is given for given in self._arguments)
                yield place.doubted() if is_read else place
            elif isinstance(name, str) and not issubclass(type(now), ModuleType):  # from an import
                yield from filter(None, [owner.place_of(name, now, place)])

    def _changed_states(self) -> Iterator[Place]:
        for index in self._stateful:
            obj, adapter, before, place = self._reach.adapted[index]
            if (now := contents_of(obj, adapter)) and not _are_same(before.state, now.state):
                yield place

    def _changed_memory(self) -> Iterator[Place]:
        adapted = self._reach.adapted
        for index in self._altered(self._spans):
            if index not in self._digests:
                yield adapted[index][3]
        for index, digest in self._digests.items():
            obj, adapter, before, place = adapted[index]
            now = contents_of(obj, adapter)  # its memory may have moved
            if now and (now.memory != before.memory or _digest(now) != digest):
                yield place
