"""A container that holds a model loses the model, and keeps the rest.

Containers are the built-in ones, plain objects of the user's classes, and arrays and frames of
objects. Whatever else holds a model goes whole, since no one can say what half of it would do.
"""

import collections
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from afresh import _native
from afresh.carry.orders import Orders
from afresh.pickling import culprits
from afresh.pickling.packer import OVER_THE_LIMIT, Fate, Terms
from afresh.pickling.probes import Prober
from afresh.plugins import adapters
from afresh.plugins.api import MOVE_LIMIT
from afresh.plugins.gone import Gone
from afresh.util.layouts import python_base

SCORE_SIZE = 4096  # in a variable with too many device arrays, those up to this size still move
_PLAIN_MODULES = "builtins", "abc", "collections", "collections.abc", "types", "typing"
_BUILT_IN = dict, list, tuple, set, frozenset, collections.deque, SimpleNamespace
_OF_OBJECTS = "numpy", "pandas"


class Sparing:
    def __init__(self, terms: Terms, prober: Prober, orders: Orders) -> None:
        self.terms = terms
        self.prober = prober
        self.orders = orders
        self.spoken_for = set(terms.crossing)  # by variables that are not released

    def _is_container(self, obj: object) -> bool:
        cls = type(obj)
        if str(cls.__module__).partition(".")[0] in _OF_OBJECTS:
            return bool(self._contents(obj))
        is_users = self.terms.names.is_users_class
        is_plain = all(is_users(base) or base.__module__ in _PLAIN_MODULES for base in cls.__mro__)
        is_python = issubclass(cls, _BUILT_IN) or python_base(cls) is object
        is_adapted = any(adapter.handles(cls) for adapter in adapters.registered)
        return is_plain and is_python and not (is_adapted or issubclass(cls, type))

    def _contents(self, obj: Any) -> list[Any]:
        if type(obj).__name__ == "ndarray":
            base = [obj.base] if obj.base is not None else []
            return (base or list(obj.flat)) if obj.dtype == object else []
        found = (adapter.contents(obj) for adapter in self.terms.lore.adapters)
        return list(next((contents.parts for contents in found if contents), ()))

    def _parts(self, container: Any) -> Iterator[tuple[str, Any]]:
        if str(type(container).__module__).partition(".")[0] in _OF_OBJECTS:
            return (("", part) for part in self._contents(container))
        return culprits.steps(container)

    def _suspects(self, value: object, label: str) -> dict[int, tuple[Any, str]]:
        """What the containers hold that may not cross, with where it is."""
        found, seen, waiting = {}, {id(value)}, collections.deque([(value, label)])
        while waiting:
            container, path = waiting.popleft()
            for step, part in self._parts(container):
                if id(part) in seen or not self.terms.census.flags(part) & _native.ROW_NEEDY:
                    continue
                seen.add(id(part))
                if self._is_container(part):
                    waiting.append((part, path + step))
                else:
                    found[id(part)] = part, path + step
        return found

    def _give_up(self, part: object, what: str, path: str, label: str, *, keepable: bool) -> None:
        remedy = f" To keep it, use {self.orders.keep_remedy.format(label)}." * keepable
        gone = Gone(what, f"{path} held {what}, which was released by {self.orders.event}.{remedy}")
        self.terms.gone[id(part)] = part, gone
        self.terms.census.replace([part])  # so that the host's holders of it are brought up to date

    def attempt(self, value: object, fate: Fate, label: str) -> Fate:
        """For a variable that is released. Returns its new fate."""
        if not (fate.loss and fate.loss.is_frameworks and self._is_container(value)):
            return fate
        suspects, lost = self._suspects(value, label), dict[str, list[str]]()
        fates = {key: self.prober.probe(part, Fate()) for key, (part, _) in suspects.items()}
        is_over_limit = sum(f.device_bytes for f in fates.values() if not f.released) > MOVE_LIMIT
        # The models go first. What held one only by way of a container may then cross after all.
        for key in sorted(suspects, key=lambda key: not _is_culprit(suspects[key][0], fates[key])):
            (part, path), own = suspects[key], fates[key]
            if key in self.terms.gone:
                lost.setdefault(self.terms.gone[key][1]._what, []).append(path)
                continue
            if own.released and not _is_culprit(part, own):
                self.prober.forget_losses()
                own = self.prober.probe(part, Fate())
            if own.loss and own.loss.is_frameworks:
                what = own.loss.what
                what = what if _is_culprit(part, own) else f"a {type(part).__name__} with {what}"
            elif is_over_limit and own.device_bytes > SCORE_SIZE and key not in self.spoken_for:
                what = OVER_THE_LIMIT
            else:
                continue
            self._give_up(part, what, path, label, keepable=fate.keepable)
            lost.setdefault(what, []).append(path)
        self.prober.forget_losses()
        revised = self.prober.probe(value, Fate(has_no_limit=True), label)
        if revised.released:
            return revised if revised.loss and not revised.loss.is_frameworks else fate
        revised.lost, revised.keepable = lost, fate.keepable
        return revised


def _is_culprit(part: object, fate: Fate) -> bool:
    return fate.loss is not None and fate.loss.culprit is part
