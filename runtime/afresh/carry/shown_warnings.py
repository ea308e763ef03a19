"""Which warnings have been shown, so that one that Python shows once is not shown in each context.

Each module's registry of them counts only while its version is that of the filters, which C holds.
"""

import sys
import warnings
from typing import Any

from afresh import _native
from afresh.plugins.state import Objects, StateProvider
from afresh.util.errors import ignoring_warnings
from afresh.util.modules import globals_of

_REGISTRY, _VERSION = "__warningregistry__", "version"


def _filters_version() -> int:
    registry: dict[Any, Any] = {}
    with ignoring_warnings():
        warnings.warn_explicit("", Warning, "", 0, registry=registry)
    version: int = registry[_VERSION]
    return version


class ShownWarnings(StateProvider):
    name = "shown warnings"

    def save(self) -> Any:
        return _filters_version()

    def restore(self, saved: Any) -> None:
        self._senders_version = saved

    def objects(self) -> Objects:
        version = _filters_version()
        return {
            module: [key for key in registry.copy() if key != _VERSION]
            for module, registry in _native.module_globals(_REGISTRY).items()
            if type(registry) is dict and len(registry) > 1 and registry.get(_VERSION) == version
        }

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        if is_final:
            # Past the versions in all the registries that are here, whichever process wrote them.
            for _ in range(max(self._senders_version - _filters_version(), 0) + 1):
                warnings._filters_mutated()  # type: ignore[attr-defined]
            current = {_VERSION: _filters_version()}
            while objects:
                module, shown = objects.popitem()
                registry = globals_of(sys.modules.get(str(module))).setdefault(_REGISTRY, {})
                registry.clear()
                registry |= current | dict.fromkeys(shown, True)
        return []
