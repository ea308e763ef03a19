"""Notes the parts of a pytree type's registration that JAX does not give back."""

from collections.abc import Sequence
from typing import Any

with_keys: dict[type, Any] = {}
data_fields: dict[type, Sequence[str]] = {}


class _Listener:
    """JAX takes it for one more of its registries."""

    def register_node(self, cls: type, _flatten: Any, _unflatten: Any, keys: Any = None) -> None:
        with_keys[cls] = keys

    def register_dataclass_node(self, cls: type, data: Sequence[str], _meta: Any) -> None:
        data_fields[cls] = data


def install(tree_util: Any) -> None:
    if hasattr(tree_util, "_all_registries"):
        tree_util._all_registries += (_Listener(),)
