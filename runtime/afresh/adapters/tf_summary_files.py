"""Where each tf.summary writer writes, noted as it opens its file, since it does not keep that."""

import os
import weakref
from typing import Any

from afresh.adapters import listening

_handles: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()


def own_handles() -> list[Any]:
    """Not those that a fork has inherited, whose events may have been written since."""
    return [handle for (pid, _), handle in list(_handles.items()) if pid == os.getpid()]


def options_of(handle: Any) -> dict[str, Any] | None:
    """For create_file_writer."""
    return getattr(handle, "_afresh_options", None)


def _note(created: Any, handle: Any, /, *arguments: Any, **options: Any) -> None:
    if created is None and not arguments:  # in a graph, it is an operation
        plain = {key: getattr(v, "numpy", lambda v=v: v)() for key, v in options.items()}
        if "://" not in (folder := os.fsdecode(plain["logdir"])):
            plain["logdir"] = os.path.abspath(folder)
        handle._afresh_options, _handles[os.getpid(), id(handle)] = plain, handle


def install(module: Any) -> None:
    listening.after(module, "create_summary_file_writer", _note)
