"""The user's pytree types. JAX would take an instance for a leaf if its class lost its entry."""

import gc
import inspect
import itertools
from collections.abc import Sequence
from typing import Any

from jax import tree_util
from jax._src import tree_util as internals

from afresh.adapters import pytrees_calls
from afresh.pickling.names import Names
from afresh.plugins.api import Adapter
from afresh.plugins.waiting import Waiting, woken

_Call = tuple[Any, ...]  # a function, a class, and the other arguments


def _entries() -> dict[type, Sequence[Any]]:
    """Each type's two functions or, in a JAX that has only the native table, its fields' names."""
    if (table := vars(internals).get("_registry")) is not None:
        return dict(table)
    parts = gc.get_referents(tree_util.default_registry)  # each entry begins with its type, twice
    pairs = enumerate(itertools.pairwise(parts))
    starts = [at for at, (one, next_one) in pairs if one is next_one and isinstance(one, type)]
    ranges = itertools.pairwise([*starts, len(parts)])
    return {parts[start]: parts[start + 2 : end] for start, end in ranges}


def _count_data_fields(cls: type, fields: Sequence[str]) -> int:
    if cls in pytrees_calls.data_fields:
        return len(pytrees_calls.data_fields[cls])
    blank: object = object.__new__(cls)  # it was registered before afresh was imported
    for name in fields:
        object.__setattr__(blank, name, 0)
    return len(tree_util.tree_leaves(blank))


def _as_dataclass(cls: type, data: Sequence[str], meta: Sequence[str]) -> _Call:
    dropped = [f for f in getattr(cls, "__dataclass_fields__", ()) if f not in (*data, *meta)]
    return tree_util.register_dataclass, cls, tuple(data), tuple(meta), dropped


def _registration(cls: type, entry: Sequence[Any]) -> _Call:
    """The call that made an entry."""
    if not any(map(callable, entry)):
        count = _count_data_fields(cls, entry)
        return _as_dataclass(cls, entry[:count], entry[count:])
    flatten, unflatten, *_ = entry
    is_jaxs = getattr(flatten, "__module__", None) == internals.__name__
    held = inspect.getclosurevars(flatten).nonlocals if is_jaxs else {}
    if "data_fields" in held:
        return _as_dataclass(cls, held["data_fields"], held["meta_fields"])
    if "flatten_with_keys" in held:
        return tree_util.register_pytree_with_keys, cls, held["flatten_with_keys"], unflatten
    with_keys = pytrees_calls.with_keys.get(cls, getattr(cls, "tree_flatten_with_keys", None))
    return tree_util.register_pytree_node, cls, flatten, unflatten, with_keys


# So that jit and the like take a stand-in, should one reach them, for its array.
tree_util.register_pytree_node(Waiting, lambda x: ((woken(x),), None), lambda _, parts: parts[0])


class Pytrees(Adapter):
    module = "jax.tree_util"

    def save_settings(self) -> Any:
        names, calls = Names(), []
        for cls, entry in _entries().items():
            flatten = next(iter(entry), None)
            # Chex registers its classes again as they are used, and has their keys.
            is_chexs = str(getattr(flatten, "__module__", "")).startswith("chex.")
            if (names.is_users(cls) or names.is_users(flatten)) and not is_chexs:
                calls.append(_registration(cls, entry))
        return calls

    def restore_settings(self, settings: Any) -> None:
        for register, cls, *arguments in settings:
            if cls not in _entries():
                register(cls, *arguments)


ADAPTER = Pytrees()
