"""Polars starts a thread on import, to delete what its other threads spill to disk.

Many libraries import Polars if it is installed, and no context would then be clean. So that thread
is put off until Polars starts another, or the program exits.
"""

import atexit
import sys
from typing import Any

from afresh import _native

_START_UP = "__register_startup_deps"
_LAST_KNOWN_MAJOR = 2  # a later one might start a thread there that it cannot do without


def install(chooser: Any) -> None:
    module: Any = sys.modules[chooser.__name__]  # it has put the extension in its own place
    if int(module.__version__.partition(".")[0]) > _LAST_KNOWN_MAJOR:
        return
    start_up = getattr(module, _START_UP)

    def start_up_alone(*arguments: Any) -> Any:
        setattr(module, _START_UP, start_up)
        result = _native.postpone_thread(module.__file__, start_up, arguments)
        atexit.register(_native.start_postponed)  # it runs before Polars's own, which awaits it
        return result

    setattr(module, _START_UP, start_up_alone)
