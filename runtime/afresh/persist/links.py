"""Saved objects that the user's modules hold too, as after `from config import settings`.

If a module kept the one that its import makes, its functions would miss the notebook's changes.
"""

import contextlib
import hashlib
import sys
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from afresh.persist.exports import Exports
from afresh.plugins.transfer import Pickled
from afresh.util.modules import globals_of, is_users_name, unusual_modules, user_file


def _digest(module: str) -> bytes:
    with contextlib.suppress(OSError):
        return hashlib.sha256(Path(user_file(sys.modules[module]) or "").read_bytes()).digest()
    return b""


def _can_change(cls: type) -> bool:
    if issubclass(cls, type | ModuleType | FunctionType):
        return False
    return cls.__hash__ in (None, object.__hash__) or hasattr(cls, "__setitem__")


def roots(
    exports: Exports, entries: dict[str, Any], saved_ids: Callable[[], Container[int]]
) -> Iterator[tuple[str, Any, Pickled, str]]:
    """Each is a label, the value, what is to hold it, and its name there."""
    tables = (globals_of(module) for module in unusual_modules().values() if user_file(module))
    changeable = {
        id(value): value
        for table in tables
        if table is not entries
        for name, value in table.copy().items()
        if _can_change(type(value)) and not str(name).startswith("__")
    }
    saved = saved_ids() if changeable else ()  # which is as large as the state's memo
    for value in (value for address, value in changeable.items() if address in saved):
        places = exports.places_of(value)
        if all(is_users_name(module) for module, _ in places):  # a library would keep its own
            digests = {module: _digest(module) for module, _ in places}
            for module, name in places:
                found = Pickled((holder, (module, name, value, digests)))
                yield f"{module}.{name}", value, found, name


def holder(module: str, name: str, value: object, digests: dict[str, bytes]) -> object:
    """The module, if the value is to be bound there. It is not imported for this, since that might
    repeat the very work that was saved. `digests` are of the files of all that held the value."""
    own = globals_of(sys.modules.get(module)).get(name, value)
    # One of another class is a placeholder, which the module fills along with others.
    if own is value or type(own) is not type(value):
        return SimpleNamespace()
    for other, digest in digests.items():
        if other in sys.modules and _digest(other) != digest:
            raise LookupError(f"it stays as its import made it, since {other} has been edited")
    return sys.modules[module]
