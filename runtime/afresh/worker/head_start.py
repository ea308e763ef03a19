"""A fork of the launcher as the first host, which saves starting Python again.

It must be no different from the interpreter that the kernel would start, so in doubt there is none.
"""

import gc
import os
import sys

from afresh import _native


def _has_imported_from(folder: str) -> bool:
    """`-m` puts the notebook's folder first on the path, where its files can shadow a library."""
    return any(
        getattr(module, "__file__", None) in (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py")
        for name, module in sys.modules.items()
    )


def fork(arguments: list[str]) -> bool:
    """True in the fork, once the kernel has adopted it."""
    try:
        folder = os.getcwd()
    except OSError:
        return False
    has_options = sys.orig_argv[1:3] != ["-m", "afresh"]  # which the kernel's own would lack
    if has_options or _has_imported_from(folder) or not _native.fork_first_host():
        return False
    if not getattr(sys.flags, "safe_path", False):
        sys.path_importer_cache.pop(sys.path.pop(0), None)
    sys.argv[1:] = arguments
    gc.disable()
    try:  # noqa: SIM105
        __import__("asyncio")  # while the kernel starts
    except Exception:  # it will fail again, when the kernel can hear why
        pass
    _native.inherit()
    return True
