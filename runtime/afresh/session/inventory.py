"""What each variable holds, on devices and in host memory.

It follows the collector's references and asks the adapters about arrays and models. Unlike a carry
it pickles nothing, so it runs none of the user's code and reads no device memory.
"""

import gc
import itertools
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from afresh.carry.namespace import Namespace, variables_of
from afresh.pickling.names import is_namespace, names_in
from afresh.plugins import adapters, library, waiting
from afresh.plugins.api import Adapter, Reduced
from afresh.plugins.library import FRAMEWORKS
from afresh.plugins.waiting import Waiting
from afresh.util.modules import is_users_name, name_of

_SAMPLE = 500  # items looked at in a larger container, when sizes are all that matters
_SAMPLED_OBJECTS = 200_000  # and objects in all, for one variable
_ATOMS = frozenset({int, float, str, bytes, bool, complex, type(None)})


class _Answered(Exception):
    """The adapter has said all that is needed, and must not go on to read the object."""


@dataclass
class Holding:
    name: str
    kind: str = ""
    device_bytes: int = 0
    host_bytes: int = 0
    is_model: bool = False
    stand_ins: set[int] = field(default_factory=set)  # ids, for the values that wait in RAM
    keepables: set[int] = field(default_factory=set)  # ids of what only --keep brings through
    globals_used: set[str] = field(default_factory=set)  # by the user's functions within it
    packages: set[str] = field(default_factory=set)  # of the objects within it

    @property
    def needs_keep(self) -> bool:
        return bool(self.keepables)


def _package(name: object) -> str:
    return name.partition(".")[0] if isinstance(name, str) else ""


class Inspector:
    """To the adapters, a carry. Variables that share an object each count it."""

    may_wait = True

    def __init__(self, namespace: Namespace, *, exact: bool, card: int | None = None) -> None:
        """With CUDA's number for a `card`, arrays that are known to be on another do not count."""
        self.exact, self.card = exact, card
        self.fixtures = {id(fixture): fixture for fixture in namespace.fixtures()}
        self.adapters = [
            adapter
            for adapter in adapters.active()
            if adapter.module in (*FRAMEWORKS, "numpy") or adapter in adapters.registered
        ]
        self.by_class: dict[type, list[Adapter]] = {}

    def inspect(self, name: str, value: object) -> Holding:
        self.holding = holding = Holding(name, waiting.class_of(value).__name__)
        self.spans: dict[int, int] = {}
        seen, unread = dict(self.fixtures), [(value, 1.0)]
        while unread and (self.exact or len(seen) < _SAMPLED_OBJECTS):
            obj, self.weight = unread.pop()
            if id(obj) not in seen:
                seen[id(obj)] = obj
                parts, share = self._parts(obj)
                unread += zip(parts, itertools.repeat(self.weight / share))
        return holding

    def _count(self, size: int) -> None:
        self.holding.host_bytes += round(size * self.weight)

    def _parts(self, obj: Any) -> tuple[Iterable[Any], float]:
        """What the object refers to, or an even sample of that, and the fraction that this is."""
        cls = type(obj)
        if issubclass(cls, ModuleType | type | FunctionType | CodeType):
            return self._code_parts(obj), 1
        if cls is Waiting:
            self.holding.stand_ins.add(id(obj))
        if is_namespace(obj):  # a module's globals, reached through a frame
            return (), 1
        if cls in _ATOMS or cls in (list, tuple, dict, set, frozenset, bytearray):
            self._count(sys.getsizeof(obj))
            parts = gc.get_referents(obj)
            if cls is dict and len(parts) == len(obj):  # it leaves out keys that are all strings
                parts += obj
        else:
            self._count(cls.__basicsize__)
            parts = [cls, *gc.get_referents(obj), *self._ask_adapters(obj)]
        if len(parts) <= _SAMPLE:
            return parts, 1
        if self.exact:
            return [part for part in parts if type(part) not in _ATOMS], 1
        sample = parts[:: len(parts) // _SAMPLE | 1]  # an odd step meets both keys and values
        return sample, len(sample) / len(parts)

    def _code_parts(self, obj: Any) -> Iterable[Any]:
        cls = type(obj)
        if issubclass(cls, ModuleType):
            name = ModuleType.__getattribute__(obj, "__dict__").get("__name__")
            self.holding.packages.add(_package(name))
        elif cls is not CodeType:
            module = getattr(obj, "__module__", None)
            self.holding.packages.add(_package(module))
            if cls is FunctionType:
                if "__main__" in (module, name_of(obj.__globals__)):
                    self.holding.globals_used |= names_in(obj.__code__)
                wrapped = vars(obj).get("__wrapped__")
                is_users = is_users_name(module)
                return (obj.__closure__, obj.__defaults__, wrapped) if is_users else (wrapped,)
            if is_users_name(module):
                return (*obj.__bases__, *vars(obj).values())
        return ()

    def _ask_adapters(self, obj: Any) -> Iterable[Any]:
        cls = type(obj)
        if cls not in self.by_class:
            self.by_class[cls] = [adapter for adapter in self.adapters if adapter.handles(cls)]
        self.subject, self.was_asked_to_keep = obj, False
        for adapter in self.by_class[cls]:
            try:
                if (reduced := adapter.reduce(obj, self)) is not None:
                    return reduced[1:3]
            except _Answered:
                return library.named(adapter.module).attached_arrays(obj)
            except Exception:  # after a sticky error, say; the rest can still be counted
                break
        return ()

    def release(self, what: str) -> NoReturn:
        self.holding.is_model |= self.was_asked_to_keep
        raise _Answered

    def _is_on_another_card(self) -> bool:
        locate = getattr(type(self.subject), "__dlpack_device__", None)
        return self.card is not None and locate is not None and locate(self.subject)[1] != self.card

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        if on_device:
            if not self._is_on_another_card():
                self.holding.device_bytes += round(size * self.weight)
        elif size:
            self._count(size)
        else:
            return  # only a remark, on the way to `memory`
        raise _Answered

    def keeps(self, obj: object) -> bool:
        self.holding.keepables.add(id(obj))
        self.was_asked_to_keep = True
        return False

    def reopens(self, obj: object) -> bool:
        return False

    def twin(self, obj: object) -> None:
        return None

    def incidental(self, obj: object, place: str) -> None:
        return None

    def descriptor(self, number: int) -> object:
        return number

    def vouch(self, owner: object, holder: object) -> None:
        pass

    def load_last(self) -> None:
        pass

    def instances(self, cls: type) -> list[Any]:
        return []

    def memory(
        self, owner: object, address: int, size: int, *recipe: Any, borrowed: bool = False
    ) -> Reduced:
        counted = self.spans.get(address, 0)
        self._count(max(0, size - counted))
        self.spans[address] = max(size, counted)
        return tuple, ()

    def lender(self, address: int, size: int) -> None:
        return None


def model_groups(namespace: Namespace, *, with_waiting: bool = False) -> list[set[str]]:
    """The variables that only --keep takes through a carry. Those that share weights are together.

    They must travel together, or an optimizer would step a model that is gone.
    """
    inspector = Inspector(namespace, exact=True)
    groups: list[tuple[set[str], set[int]]] = []
    for name, value in variables_of(namespace).items():
        holding = inspector.inspect(name, value)
        if keepables := holding.keepables | (holding.stand_ins if with_waiting else set()):
            names = {name}
            for group in [group for group in groups if not keepables.isdisjoint(group[1])]:
                groups.remove(group)
                names, keepables = names | group[0], keepables | group[1]
            groups.append((names, keepables))
    return [names for names, _ in groups]


def _last_error() -> object:
    return getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)


def take(namespace: Namespace, card: int | None = None) -> list[Holding]:
    """Largest first. `Out` and the last traceback are listed if they pin device memory."""
    inspector, named = Inspector(namespace, exact=False, card=card), variables_of(namespace)
    found = [
        inspector.inspect(name, value)
        for name, value in named.items()
        if not issubclass(type(value), ModuleType)
    ]
    inspector.fixtures |= {id(value): value for value in named.values()}
    unnamed = namespace.results()
    for name, value in (*unnamed.items(), ("(the last traceback)", _last_error())):
        if (holding := inspector.inspect(name, value)).device_bytes:
            holding.kind = holding.kind if name in unnamed else "frames"
            found.append(holding)
    return sorted(found, key=lambda holding: (-holding.device_bytes, -holding.host_bytes))
