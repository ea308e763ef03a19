"""Notes the files that are added to each of protobuf's pools, which cannot list them."""

import contextlib
import functools
import sys
from typing import Any

from afresh.util.modules import user_file

# The files' names, in the order of their adding. A pool takes no weak reference, so it goes by its
# id, and some names may be those of an earlier pool at that address.
_added: dict[int, dict[str, None]] = {}


def added_to(pool: Any) -> list[Any]:
    """Without those that importing a library adds."""
    files = []
    for name in list(_added.get(id(pool), ())):
        with contextlib.suppress(KeyError):
            files.append(pool.FindFileByName(name))
    return files


def _watch(cls: type, name: str, default: Any) -> None:
    plain = getattr(cls, name)

    @functools.wraps(plain)
    def add(pool: Any, /, *arguments: Any, **keywords: Any) -> Any:
        file = plain(pool, *arguments, **keywords)
        module = sys._getframe(1).f_globals.get("__name__", "")
        is_generated = module.endswith("_pb2") and user_file(sys.modules.get(module)) is None
        if not (pool is default and is_generated):
            _added.setdefault(id(pool), {})[file.name] = None
        return file

    setattr(cls, name, add)


def install(descriptor_pool: Any) -> None:
    default = descriptor_pool.Default()
    if type(default).__module__ == "google._upb._message":
        for name in "Add", "AddSerializedFile":
            _watch(type(default), name, default)
