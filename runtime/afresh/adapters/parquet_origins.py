"""Notes the file and the options of each ParquetFile, which its native reader does not tell."""

import contextlib
import functools
import weakref
from typing import Any

from afresh.adapters.origins import Origin

noted: weakref.WeakKeyDictionary[Any, tuple[Origin, dict[str, Any]]] = weakref.WeakKeyDictionary()


def install(core: Any) -> None:
    plain = core.ParquetFile.__init__

    @functools.wraps(plain)
    def note(self: Any, source: Any, **options: Any) -> None:
        origin = Origin.of(source) if options.get("filesystem") is None else None
        plain(self, source, **options)
        if origin:
            with contextlib.suppress(TypeError):  # a subclass may be unhashable
                noted[self] = (
                    origin,
                    {k: v[:] if type(v) is list else v for k, v in options.items()},
                )

    core.ParquetFile.__init__ = note
