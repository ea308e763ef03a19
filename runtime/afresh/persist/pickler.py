"""Pickling for a receiver that is empty, and may be any later release of afresh.

It takes objects apart as a carry does. But libraries' objects go by their own hooks, which are what
libraries keep working from version to version, and nothing of afresh is named but by helpers.py.
"""

import functools
import sys
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    ModuleType,
    NoneType,
    SimpleNamespace,
    TracebackType,
)
from typing import Any, NoReturn

from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_CLASS

import afresh
from afresh import _native
from afresh.persist import blocks, fixtures, helpers, scripts, secrets
from afresh.persist import code as lasting
from afresh.persist.blocks import Block, Layout
from afresh.persist.exports import Exports
from afresh.pickling import code, weak
from afresh.pickling.generators import StuckGenerator
from afresh.pickling.names import SIMPLE, Names, is_importable
from afresh.pickling.opaque import describe
from afresh.pickling.regions import Memory, Region
from afresh.pickling.traits import WEAK
from afresh.pickling.walker import Lore, Released, Skipped, Walker
from afresh.plugins import waiting
from afresh.plugins.api import Reduced
from afresh.plugins.transfer import Droppable, Pickled, same
from afresh.plugins.waiting import Waiting
from afresh.util.errors import in_brief
from afresh.util.modules import globals_of, is_users_name

_NEVER = {"h5py": "an HDF5 file, or a part of one"}  # some would pickle as bare numbers
_STARTS_THREADS = {("polars", name) for name in ("DataFrame", "Series", "LazyFrame")}
_HAS_COLLECTOR = 1 << 14  # among a type's flags
_NOTHING = tuple, ()


class NeedsKeep(Released):
    """--keep would have it saved."""


def _package(obj: object) -> str:
    return str(getattr(obj, "__module__", "")).partition(".")[0]


def is_code(obj: Any) -> bool:
    """What a name or a version may be missing for."""
    cls = type(obj)
    if cls is FunctionType:
        return is_importable(obj) and _package(obj) != "__main__"
    if cls is BuiltinFunctionType:
        return isinstance(obj.__self__, ModuleType)
    return cls is CodeType or issubclass(cls, type | ModuleType)


def _as_a_new_class(cls: type, reduced: Any) -> Any:
    """cloudpickle would find the live class by its id and refill it, even if the load failed."""
    tracking_id = _DYNAMIC_CLASS_TRACKER_BY_CLASS.get(cls)
    if tracking_id is None or reduced is NotImplemented:
        return reduced
    make, arguments, *rest = reduced
    return make, tuple(None if each is tracking_id else each for each in arguments), *rest


class Occasion:
    """What all the picklers of one save share."""

    def __init__(self, entries: dict[str, Any], tell: Callable[[str], object]) -> None:
        names = Names()
        names.user_modules = {"__main__": sys.modules["__main__"]}  # the others are imported again
        self.lore = Lore(names, helpers.ADAPTERS)
        self.entries, self.tell = entries, tell
        self.name = ""  # of the variable in hand
        self.bound = set(map(id, entries.values()))
        self.fixtures = fixtures.to_save(entries)
        self.census = _native.Census(lambda _cls: 0, False)  # it need know nothing of any class
        self.census.add_roots(self.fixtures, _native.ROW_FIXTURE)
        self.shell = lasting.running_shell()
        self.secrets = secrets.of_environment()
        self.exports = Exports()
        self.scripts = {
            id(m): (file, m) for file, m in scripts.by_file().items() if vars(m) is not entries
        }
        self.scripts_in_use: dict[str, ModuleType] = {}  # by file
        self.lenders = Memory()
        self.kept: dict[int, object] = {}
        self.packages: set[str] = set()
        self.instances = functools.cache(_instances)


def _instances(cls: type) -> list[Any]:
    return _native.tracked((cls,)) if cls.__flags__ & _HAS_COLLECTOR else []


class _Pickler(Walker):
    def __init__(self, occasion: Occasion, write: Callable[[Any], object]) -> None:
        self.occasion = occasion
        self.keep = False  # the variable in hand was named in --keep
        self.is_late = False  # it would start a framework
        self.is_moved = False  # some of it will be on the CPU instead of its device
        self.current: object = None
        self._last_instance: object = None  # a reduction's function is pickled just after it
        self._not_kept: object = None
        self._guide = _native.Guide(occasion.census, _native.PURPOSE_PACK)

        def write_and_tell(data: Any) -> None:
            write(data)
            occasion.tell(occasion.name)

        super().__init__(SimpleNamespace(write=write_and_tell), occasion.lore, lambda _: True)
        self._loose_modules |= {id(vars(module)): module for _, module in occasion.scripts.values()}

    @property
    def persistent_id(self) -> Callable[[object], object]:
        return self._guide.refer

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if cls in (Pickled, Block):
            return obj.reduced
        if cls is Droppable:
            return list, (self._if_all_can_be_saved(obj.items),)
        self.current = obj
        try:
            if issubclass(cls, (type, FunctionType, BuiltinFunctionType)):
                return self._reduce_definition(obj)
            if issubclass(cls, ModuleType):
                return self._reduce_module(obj)
            self._last_instance = obj
            return self._reduce_instance(obj)
        except Skipped:
            return _NOTHING

    def _if_all_can_be_saved(self, items: list[Any]) -> list[Any]:
        """For a cache."""
        probe = Probe(self.occasion)
        try:
            probe.dump(items)
            return [] if probe.is_late else items
        except Exception:
            return []
        finally:
            probe.forget()

    def _reduce_definition(self, obj: Any) -> Any:
        # afresh may have put a wrapper of its own under a library's name.
        is_function = type(obj) is FunctionType and not is_code(obj)
        home = str(obj.__globals__.get("__name__") if is_function else obj.__module__)
        self.occasion.packages.add(package := home.partition(".")[0])
        if package == "afresh":
            return self._reduce_afreshs(obj)
        if is_function and obj.__globals__ is self.occasion.entries and self.names.is_users(obj):
            return code.reduce_function(obj, obj.__globals__)
        if not is_importable(obj) and (exported := self.occasion.exports.reduce(obj)):
            return exported
        reduced = self.take_apart(obj)
        return _as_a_new_class(obj, reduced) if isinstance(obj, type) else reduced

    def _reduce_afreshs(self, obj: Any) -> Reduced:
        if identifier := helpers.id_of(obj):
            return helpers.named, (identifier,)
        if obj.__name__ in afresh.__all__ and getattr(afresh, obj.__name__) is obj:
            return getattr, (afresh, obj.__name__)
        if type(obj) is FunctionType and obj.__code__.co_name == "call_in_fresh_context":
            return afresh.isolated, (vars(obj)["__wrapped__"],)
        last = self._last_instance
        cls = obj if type(obj) is type else last.cls if type(last) is waiting.Recipe else None
        what = f"a {cls.__name__}" if cls else describe(last)
        self.release(f"{what} that afresh has no lasting way to save")

    def _reduce_module(self, module: ModuleType) -> Any:
        if id(module) in self.occasion.scripts:
            file, self.occasion.scripts_in_use[file] = self.occasion.scripts[id(module)]
            return scripts.script, (file,)
        name = str(globals_of(module).get("__name__"))
        self.occasion.packages.add(package := name.partition(".")[0])
        if package == "afresh" and module is not afresh:
            self.release("one of afresh's inner modules")
        if sys.modules.get(name) is module and name == package not in ("__main__", "afresh"):
            if not globals_of(module).get("__spec__"):
                self.release(f"the module {name}, which no import would find")
            if id(module) in self.occasion.bound:
                return lasting.reduce_package(name)
        return self.take_apart(module)

    def _reduce_instance(self, obj: Any) -> Any:
        cls = type(obj)
        if cls is CodeType:
            return lasting.reduce_code(obj)
        if cls is TracebackType:  # its places mean nothing to another Python
            return NoneType, ()
        if cls is Waiting:
            return self._reduce_stand_in(obj)
        if issubclass(cls, WEAK):
            return weak.reduce(obj, crosses=True)
        if obj is self.occasion.shell:
            return lasting.shell, ()
        if (package := _package(cls)) == "afresh":
            self._prepare_afreshs(obj)
        elif package in _NEVER:
            self.release(_NEVER[package])
        elif (package, cls.__name__) in _STARTS_THREADS:
            self.load_last()
            self.pass_over()
        elif (place := self.names.library_global(obj)) and self._goes_by(place[0], obj):
            return getattr, (sys.modules[place[0]], place[1])
        elif exported := self.occasion.exports.reduce(obj):
            return exported
        return self.take_apart(obj)

    def _goes_by(self, module: str, obj: object) -> bool:
        """As os.environ must. What the user's module holds may have changed since its import."""
        return type(obj) is object or not is_users_name(module)

    def _prepare_afreshs(self, obj: Any) -> None:
        if helpers.id_of(type(obj)) == "trial.Record" and obj._parcel is not None:
            if not self.keeps(obj):
                self.release("a model that a trial has returned")
            _ = obj.value

    def _reduce_stand_in(self, stand_in: Waiting) -> Reduced:
        recipe = waiting.recipe_of(stand_in)
        if recipe and helpers.id_of(recipe.make):
            return waiting.later(recipe)
        if recipe and not self.keeps(stand_in):
            self.release(f"a {recipe.cls.__name__} that waits in RAM")
        return same, (waiting.woken(stand_in),)

    def pass_over(self) -> None:
        """Called before something is read that costs much to read."""

    def may_take_whole(self, namespace: dict[str, Any]) -> bool:
        """As after `exec(source, namespace)`: it is being saved anyway."""
        return id(namespace) in self.occasion.bound

    def needs_hooks(self, obj: object) -> bool:
        """The user's may be there to keep something off the disk."""
        return self.lore.has_hooks(type(obj))

    def unpicklable(self, obj: object, error: Exception) -> Reduced:
        if isinstance(error, StuckGenerator):
            self.release(str(error))
        why = "" if isinstance(error, TypeError) else f" ({in_brief(error)})"
        self.release(f"{describe(obj)} that cannot be pickled{why}")

    # The rest is plugins.api.Carry.

    def release(self, what: str) -> NoReturn:
        raise (NeedsKeep if self._not_kept is self.current else Released)(what)

    def keeps(self, obj: object) -> bool:
        if _package(type(obj)) in ("jax", "jaxlib"):  # if it waits, it takes any device there is
            return False
        # CuPy's own way of waiting would need a card, and more helpers.
        is_cupys = _package(waiting.class_of(obj)) in ("cupy", "cupyx")
        if not (self.keep or is_cupys or id(obj) in self.occasion.kept):
            self._not_kept = self.current
            return False
        self.occasion.kept[id(obj)] = obj
        self.load_last()
        if type(obj).__name__ == "UntypedStorage":
            self.pass_over()
        return True

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        self.is_moved |= on_device and to != waiting.MOVED_TO
        if size:
            self.pass_over()

    def load_last(self) -> None:
        self.is_late = True

    def reopens(self, obj: object) -> bool:
        return False

    def twin(self, obj: object) -> None:
        return None

    def descriptor(self, number: int) -> NoReturn:
        self.release("an open file")

    def instances(self, cls: type) -> list[Any]:
        return self.occasion.instances(cls)


class Probe(_Pickler):
    """Writes nothing. It learns whether a value can be saved, and which memory others may be on."""

    def __init__(self, occasion: Occasion) -> None:
        super().__init__(occasion, self._search)

    def _search(self, data: object) -> None:
        if type(data) is bytes and not self.keep:
            for secret, name in self.occasion.secrets.items():
                if secret in data:
                    raise NeedsKeep(f"the value of ${name}")

    def _if_all_can_be_saved(self, items: list[Any]) -> list[Any]:
        return []

    def pass_over(self) -> None:
        raise Skipped

    def memory(
        self, owner: object, address: int, size: int, *recipe: Any, borrowed: bool = False
    ) -> Reduced:
        if blocks.can_lend(region := Region(owner, address, size, recipe, borrowed)):
            self.occasion.lenders.add(region)
        return same, (recipe,)

    def lender(self, address: int, size: int) -> None:
        return None


class Scout(Probe):
    """Stops at the first thing that would start a framework."""

    def load_last(self) -> None:
        raise Released


class Writer(_Pickler):
    def __init__(self, occasion: Occasion, layout: Layout, write: Callable[[Any], object]) -> None:
        self.layout = layout
        super().__init__(occasion, write)

    def memory(
        self, owner: object, address: int, size: int, *recipe: Any, borrowed: bool = False
    ) -> Reduced:
        return same, (self.layout.block_for(Region(owner, address, size, recipe)),)

    def lender(self, address: int, size: int) -> object | None:
        region = self.occasion.lenders.outermost_around(address, size) if size else None
        if region is None or region.owner is self.current:
            return None
        return blocks.part_of(self.layout.block_for(region), region, address, size)


class GroupWriter(Writer):
    """For groups.py. What the state's own pickle has, or is to have, goes into `outside`."""

    def __init__(self, occasion: Occasion, layout: Layout, written: set[int]) -> None:
        self.stream: list[bytes] = []
        self.outside: list[object] = []
        self._places: dict[int, int] = {}
        self._written = written
        self._fixtures = set(map(id, occasion.fixtures))
        super().__init__(occasion, layout, self._write)

    def _write(self, data: Any) -> None:
        self.stream.append(data if type(data) is bytes else memoryview(data).tobytes("A"))

    @property
    def persistent_id(self) -> Callable[[object], object]:
        return self._place_outside

    def _place_outside(self, obj: object) -> int | None:
        if id(obj) not in self._places:
            is_outside = id(obj) in self._fixtures or (
                type(obj) not in SIMPLE
                and (id(obj) in self._written or type(obj) is Block or is_code(obj))
            )
            if not is_outside:
                return None
            self._places[id(obj)] = len(self.outside)
            self.outside.append(obj)
        return self._places[id(obj)]
