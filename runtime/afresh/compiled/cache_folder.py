"""Where compiled code is kept on disk."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Makes it if need be. Raises PermissionError if anyone else could get at it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "afresh", name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(
            f"{folder} holds code that cells run, so it must be yours alone (mode 700); "
            "remove it, or set XDG_CACHE_HOME"
        )
    return folder.absolute()
