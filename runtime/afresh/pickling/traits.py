"""What the census is told of each type. heap/difference.h says what the traits mean."""

import abc
import functools
import types
import weakref
from collections import OrderedDict, defaultdict, deque

from afresh import _native
from afresh.pickling import hooks
from afresh.plugins import adapters, library
from afresh.plugins.held_back import HeldBack
from afresh.util.layouts import python_base

ABC_DATA: type = type(vars(abc.ABC)["_abc_impl"])
WEAK = weakref.ReferenceType, weakref.ProxyType, weakref.CallableProxyType

_CONTAINERS = dict, list, set, bytearray, OrderedDict, defaultdict, deque, types.SimpleNamespace
_CODE = types.FunctionType, types.CellType, ABC_DATA
_IMMUTABLE: tuple[type, ...] = (
    *(tuple, frozenset, float, slice, property, staticmethod, classmethod),
    *(types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType),
    *(types.MappingProxyType, types.GenericAlias, types.UnionType),
    *(type(view({})) for view in (dict.keys, dict.values, dict.items)),
)
_ATOMS = (
    *("builtins.object", "builtins.str", "builtins.bytes", "builtins.ellipsis", "re.Pattern"),
    *("builtins.NotImplementedType", "decimal.Decimal", "zoneinfo.ZoneInfo"),
    *(f"datetime.{name}" for name in ("date", "datetime", "time", "timedelta", "timezone")),
)
_CACHED_FUNCTION = type(functools.lru_cache(id))
# With none of these, pickle makes a blank object and fills its dict.
_UNUSUAL = {
    *("__new__", "__getnewargs__", "__getnewargs_ex__", "__slots__", "__hash__", "__class__"),
    *("__getattr__", "__getattribute__"),
}


def _is_ordinary(cls: type) -> bool:
    is_unusual = any(vars(base).get(name) for base in cls.__mro__[:-1] for name in _UNUSUAL)
    has_dict = type(getattr(cls, "__dictoffset__", None)) is int and cls.__dictoffset__
    return bool(has_dict) and not is_unusual and not hooks.has_hooks(cls)


class Classifier:
    is_exact = False  # as a Walker has it

    def __init__(self, held_back: HeldBack) -> None:
        self.held_back = held_back
        self.adapters = adapters.active()
        self.libraries = list(library.imported().values())

    def __call__(self, cls: type) -> int:
        try:
            return self._traits_of(cls)
        except MemoryError:
            raise
        except Exception:  # in a metaclass or an adapter; examining its objects will show that
            return _native.TRAIT_ADAPTED

    def _traits_of(self, cls: type) -> int:
        if cls in _CONTAINERS or cls in _CODE or issubclass(cls, type | types.ModuleType):
            return _native.TRAIT_PATCHABLE | _native.TRAIT_PLAIN
        if cls in _IMMUTABLE or issubclass(cls, WEAK):
            return _native.TRAIT_IMMUTABLE | _native.TRAIT_PLAIN
        if f"{cls.__module__}.{cls.__name__}" in _ATOMS:
            return _native.TRAIT_ATOM | _native.TRAIT_PLAIN
        is_adapted = any(adapter.handles(cls) for adapter in self.adapters)
        if any(known.is_immutable(cls) for known in self.libraries):
            return _native.TRAIT_ATOM | (0 if is_adapted else _native.TRAIT_PLAIN)
        if cls is _CACHED_FUNCTION:  # what it cannot bring, it drops
            return _native.TRAIT_ADAPTED | _native.TRAIT_PLAIN
        if not (base := python_base(cls)):
            return _native.TRAIT_ADAPTED if is_adapted else 0
        traits = _native.TRAIT_IMMUTABLE if base in _IMMUTABLE[:2] else _native.TRAIT_PATCHABLE
        if is_adapted:
            return traits | _native.TRAIT_ADAPTED
        if not self.is_exact or (hooks.has_hooks(cls) and hooks.prefers_hooks(cls, self.held_back)):
            return traits
        is_afreshs = str(cls.__module__).startswith("afresh.")
        if base is object and _is_ordinary(cls) and not is_afreshs:
            traits |= _native.TRAIT_ORDINARY
        return traits | _native.TRAIT_PLAIN
