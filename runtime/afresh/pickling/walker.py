"""How a carry takes any object apart. Examiners and packers are both this pickler."""

import contextlib
import copyreg
import functools
import gc
import io
import pickle
import sys
from collections.abc import Callable, Container, Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any, NoReturn

import cloudpickle

from afresh import _native
from afresh.pickling import classes, code, generators, hooks, instances, positions, type_parameters
from afresh.pickling.file_guard import FileGuard, Work
from afresh.pickling.names import SIMPLE, Names, is_importable
from afresh.plugins import adapters, gone, library, waiting
from afresh.plugins.api import Adapter, Reduced
from afresh.plugins.held_back import HeldBack
from afresh.util.layouts import python_base

RECURSION_LIMIT = 10_000  # about 3,000 levels of nesting, and well within a stack of 8 MiB
_DISALLOW_INSTANTIATION = 1 << 7  # among a type's flags
_were_collecting: list[bool] = []  # before each no_collections block that is open
_STAND_INS: dict[type, Callable[[Any], Reduced]] = {
    waiting.Waiting: waiting.reduce,
    gone.Gone: gone.reduce,
}
_Test = Callable[[type], bool]


class Released(Exception):
    """The object, which the message names, cannot go into the next context."""


class Skipped(Exception):
    """The object need not be looked at any further in this pass."""


def placeholder(*_: object) -> NoReturn:
    raise AssertionError("this pickle was made only to be looked at")


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(RECURSION_LIMIT)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """A carry makes many objects and no garbage, and in a fork a collection copies every page."""
    _were_collecting.append(gc.isenabled())
    gc.disable()
    try:
        yield
    finally:
        if _were_collecting.pop():
            gc.enable()


def is_collecting() -> bool:
    """As the user has left it, whether or not a carry is under way."""
    return gc.isenabled() or any(_were_collecting)


class Lore:
    """What is known of classes. One serves all the picklers of a carry, and there may be many."""

    def __init__(self, names: Names, adapter_files: Container[str] | None = None) -> None:
        self.names = names
        self.held_back = HeldBack()
        self.adapters = adapters.active(adapter_files)
        self.quick_reducers: dict[type, Callable[[Any], Reduced | None]] = {}
        for known in library.imported().values():
            self.quick_reducers |= known.quick_reducers()
        self.adapters_by_class: dict[type, list[Adapter]] = {}
        self.bases: dict[type, tuple[type | None, type | None]] = {}
        self.addresses: dict[type, list[int]] = {}  # of their instances
        self.has_hooks: _Test = functools.cache(hooks.has_hooks)
        self.has_loading_hooks: _Test = functools.cache(hooks.has_loading_hooks)
        self.prefers_hooks: _Test = functools.cache(
            functools.partial(hooks.prefers_hooks, held_back=self.held_back)
        )


class Walker(cloudpickle.Pickler):  # type: ignore[misc]
    """Subclasses add the rest of plugins.api.Carry, and say what becomes of the unpicklable."""

    watch: Callable[[type], None] | None = None  # after a crash, told of each class before its turn
    # The receiver has twins of the libraries' objects, and is given their changes. Without that,
    # only a library's own hooks know how one of its objects is to find its place there.
    is_exact = False
    passes_hooks = False  # even so, since the libraries' objects are being left where they are
    may_wait = True
    census: _native.Census

    def __init__(self, file: Any, lore: Lore, on_buffer: Callable[[Any], object]) -> None:
        """This reads `persistent_id`, so a subclass must have that ready first."""
        super().__init__(file, pickle.HIGHEST_PROTOCOL, on_buffer)
        self.lore = lore
        self.names = lore.names
        self._loose_modules: dict[int, ModuleType] = {}
        self._files = FileGuard(Work.SAVING)
        self.adapter: Adapter | None = None  # the one that was asked last

    def dump(self, obj: object) -> None:
        with self._files:
            pickle.Pickler.dump(self, obj)

    def forget(self) -> None:
        """Lets go of every object now. A pickler is part of a cycle, so it would be freed late."""
        self.clear_memo()
        self.__dict__.clear()

    def release(self, what: str) -> NoReturn:
        raise Released(what)

    def vouch(self, owner: object, holder: object) -> None:
        pass

    def incidental(self, obj: object, place: str) -> object:
        return obj if type(obj) in SIMPLE else None

    def instances(self, cls: type) -> list[Any]:
        if cls not in (known := self.lore.addresses):
            kinds = [kind for kind in self.census.types(0, 0) if issubclass(kind, cls)]
            known[cls] = list(map(id, self.census.select(0, 0, kinds)))
        return list(map(self.census.at, known[cls]))

    def may_use_hooks(self, cls: type) -> bool:
        """Asked before an object is left to its class's own pickling."""
        return True

    def needs_hooks(self, obj: object) -> bool:
        """Asked before an object goes by its attributes."""
        return False

    def may_take_whole(self, namespace: dict[str, Any]) -> bool:
        """For a function's globals that are no module's. Otherwise it takes those that it uses."""
        return False

    def unpicklable(self, obj: object, error: Exception) -> Reduced:
        raise NotImplementedError

    def take_apart(self, obj: Any) -> Any:
        cls = type(obj)
        if cls in _STAND_INS:
            return _STAND_INS[cls](obj)
        if issubclass(cls, type) or cls is FunctionType:
            return self._take_code_apart(obj)
        if issubclass(cls, ModuleType):
            return code.reduce_module(obj, self._loose_modules)
        if cls in (CellType, CodeType):
            return classes.reduce_cell(obj) if cls is CellType else code.reduce_code(obj)
        if cls is BuiltinFunctionType and (reduced := code.reduce_native_function(obj)):
            return reduced
        try:
            if self.watch:
                self.watch(cls)
            return self._take_instance_apart(obj)
        except (Released, Skipped, MemoryError, RecursionError):
            raise
        except Exception as error:
            return self.unpicklable(obj, error)

    def _goes_by_name(self, obj: Any) -> bool:
        """A library may have made it since its import, and put it there under that name."""
        if self.names.is_users(obj) or not is_importable(obj):
            return False
        is_new = self.is_exact and _native.age(obj) > _native.AGE_IMPORT
        return not is_new or self._home_of(obj) in self.lore.held_back

    def _home_of(self, obj: Any) -> object:
        return obj.__globals__.get("__name__") if type(obj) is FunctionType else obj.__module__

    def _is_hook_due(self, owner: type) -> bool:
        """The user's have run once, and what a library's did is among that library's changes."""
        if self.names.is_users_class(owner):
            return False
        return not self.is_exact or owner.__module__ in self.lore.held_back

    def _take_code_apart(self, obj: Any) -> Any:
        if self._goes_by_name(obj):
            return NotImplemented
        is_users = self.names.is_users(obj)
        if type(obj) is FunctionType:
            if (module := code.module_of(obj, self._loose_modules)) is not None:
                return code.reduce_function(obj, module)
            if self.may_take_whole(obj.__globals__):
                return code.reduce_function(obj, obj.__globals__)
        elif type(obj) is not type and (reduced := self.ask_adapters(obj)):
            return reduced
        elif reduced := code.reduce_c_type(obj) or code.reduce_native_class(obj):
            return NotImplemented if is_importable(obj) and not is_users else reduced
        elif is_users or self.is_exact:
            return classes.reduce_class(self, obj, self._is_hook_due)
        if is_users:
            return code.reduce_with_cloudpickle(self, obj)
        return cloudpickle.Pickler.reducer_override(self, obj)

    def ask_adapters(self, obj: Any) -> Reduced | None:
        cls, known = type(obj), self.lore.adapters_by_class
        if cls not in known:
            known[cls] = [adapter for adapter in self.lore.adapters if adapter.handles(cls)]
        for adapter in known[cls]:
            self.adapter = adapter
            if (reduced := adapter.reduce(obj, self)) is not None:
                return reduced
        return None

    def _bases_of(self, cls: type) -> tuple[type | None, type | None]:
        """If it is best copied by its attributes, and if pickle would do that badly: its base."""
        if cls not in self.lore.bases:
            may_do_without = self.is_exact or self.passes_hooks or self.names.is_users_class(cls)
            does_without = may_do_without and not self.lore.prefers_hooks(cls)
            self.lore.bases[cls] = (
                python_base(cls) if does_without else None,
                None if cls in self.dispatch_table else instances.plain_base(cls, self.names),
            )
        return self.lore.bases[cls]

    def _take_instance_apart(self, obj: Any) -> Any:
        if (reduced := self.ask_adapters(obj)) is not None:
            return reduced
        cls = type(obj)
        if id(cls) in type_parameters.IDS and (reduced := type_parameters.reduce(obj, self.names)):
            return reduced
        exact, plain = self._bases_of(cls)
        if base := plain or (exact if exact and not self.needs_hooks(obj) else None):
            return instances.reduce_instance(obj, base)
        reduced = self.ask_hooks(obj)
        if cls in positions.LIST_ITERATORS:
            return positions.set_late(reduced)
        wants_all = self.is_exact or (self.passes_hooks and not self.needs_hooks(obj))
        if wants_all and not self.lore.prefers_hooks(cls):
            return instances.with_attributes(obj, reduced)
        return reduced

    def ask_hooks(self, obj: Any) -> Any:
        cls = type(obj)
        if cls is GeneratorType:
            return generators.reduce(obj, self.lore.held_back)
        if cls is io.TextIOWrapper:  # cloudpickle would turn it into a StringIO
            raise TypeError("cannot pickle an open file")
        reducer = self.dispatch_table.get(cls)
        reduced = self._call_hooks(obj, reducer) if self.may_use_hooks(cls) else None
        if reduced is None:
            # afresh's own pickle as their effects, which their attributes would not have.
            if not (base := python_base(cls)) or str(cls.__module__).startswith("afresh."):
                raise RuntimeError("its own pickling would change a file")
            return instances.reduce_instance(obj, base)
        if isinstance(reduced, str) and self.names.is_users_global(obj, reduced):
            # That name is about to be bound to this very pickle, so it cannot stand for it.
            has_own_new = cls.__new__ is not object.__new__  # type: ignore[comparison-overlap]
            if has_own_new or cls.__flags__ & _DISALLOW_INSTANTIATION:
                raise TypeError(f"cannot pickle {reduced} except by its name")
            return copyreg.__newobj__, (cls,), vars(obj)  # type: ignore[attr-defined]
        return instances.past_getattr(cls, reduced)

    def _call_hooks(self, obj: Any, reducer: Callable[[Any], Any] | None) -> Any:
        """None if they tried to change a file."""
        self._files.take_refusal()
        try:
            reduced = reducer(obj) if reducer else obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            if self._files.take_refusal():
                return None
            raise
        return None if self._files.take_refusal() else reduced
