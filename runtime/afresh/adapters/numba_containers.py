"""Numba's typed lists and dicts. Each look at a nested one makes a new object for the same data."""

import warnings
import weakref
from typing import Any

from numba import typed, types

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled, blank, with_public_attributes

_CLASSES = {"numba.typed.typeddict.Dict": "_dict_type", "numba.typed.typedlist.List": "_list_type"}
# By the address of the data: the object that brings it, or a stand-in if no variable leads to one.
_bringers: weakref.WeakKeyDictionary[Carry, dict[int, Any]] = weakref.WeakKeyDictionary()


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _dict(kind: Any, entries: list[tuple[Any, Any]]) -> Any:
    made = typed.Dict.empty(kind.key_type, kind.value_type)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # reading has widened the numbers, and this narrows them
        made.update(entries)
    return made


def _list(kind: Any, items: list[Any], is_mutable: bool) -> Any:
    made = typed.List.empty_list(kind.item_type, len(items))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for item in items:
            made.append(item)
    if not is_mutable:
        made._make_immutable()
    return made


def _another(container: Any) -> Any:
    made = blank(type(container))
    for name in "_opaque", _CLASSES[_name(type(container))]:
        setattr(made, name, getattr(container, name))
    return made


def _is_value(kind: Any) -> bool:
    """Rather than a reference, which another container may have too."""
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_value, kind))
    return isinstance(kind, types.Number | types.Boolean | types.UnicodeType)


def _contents(container: Any, carry: Carry) -> Reduced:
    kind = container._numba_type_
    is_dict = isinstance(kind, types.DictType)
    if not _is_value(kind.keyvalue_type if is_dict else kind.item_type):
        carry.load_last()  # or one that the host has would go on with items of its own
    if is_dict:
        return _dict, (kind, list(container.items()))
    return _list, (kind, list(container), container._is_mutable())


def _reduce(container: Any, carry: Carry) -> Reduced:
    if carry not in _bringers:
        found = *carry.instances(typed.Dict), *carry.instances(typed.List)
        _bringers[carry] = {c._opaque.data: c for c in reversed(found) if c._typed}
    bringers, address = _bringers[carry], container._opaque.data
    if address not in bringers:
        bringers[address] = Pickled(_contents(container, carry))
    if bringers[address] is container:
        return _contents(container, carry)
    return _another, (bringers[address],)


class NumbaContainers(Adapter):
    module = "numba.typed"

    def handles(self, cls: type) -> bool:
        return _name(cls) in _CLASSES

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        return with_public_attributes(obj, _reduce(obj, carry)) if obj._typed else None


ADAPTER = NumbaContainers()
