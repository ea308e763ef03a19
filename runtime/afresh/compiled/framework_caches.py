"""AFRESH_COMPILE_CACHE: turning on each framework's own cache of compiled code, and bounding them.

It sets only the variables that the frameworks read, so every context, trial and rank has them.
"""

import contextlib
import importlib.metadata
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from afresh.compiled.cache_folder import cache_folder

_USUAL_LIMIT = "4G"
_UNITS = {"m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_TRIM_EVERY_S = 60
_IN_USE_S = 60  # a compilation, in any kernel, may be about to load a file that is newer
_TENSORFLOWS = "tensorflow", "tensorflow-cpu", "tf-nightly"
_OLDEST_TENSORFLOW = 2, 16  # some earlier ones abort at the flag, or crash as they save
_TENSORFLOWS_FLAG = "--tf_xla_persistent_cache_directory"


def _limit(setting: str) -> int:
    size = _USUAL_LIMIT if setting in ("1", "on", "yes", "true") else setting
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([mgt])(?:i?b)?", size.lower())):
        raise ValueError(f"expected on, off or a size such as 500M or 8G, not {setting!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def _folder() -> Path:
    folder = cache_folder("frameworks")
    if re.search(r"""['"\\\s]""", str(folder)):  # PyTorch puts it in commands as it is
        raise ValueError(f"{folder} has a space, quote or backslash in it; set XDG_CACHE_HOME")
    return folder


def _tensorflow_version() -> str | None:
    for name in _TENSORFLOWS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version(name)
            if tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST_TENSORFLOW:
                return version
    return None


def _direct_frameworks(folder: Path) -> None:
    """What the user has set stands."""
    for name, value in {
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "torch"),
        "TORCHINDUCTOR_FX_GRAPH_CACHE": "1",
        "TORCHINDUCTOR_AUTOGRAD_CACHE": "1",
        "JAX_COMPILATION_CACHE_DIR": str(folder / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
    }.items():
        os.environ.setdefault(name, value)
    flags = os.environ.get("TF_XLA_FLAGS", "")
    names_a_file = flags.strip() and not flags.strip().startswith("--")
    if _TENSORFLOWS_FLAG not in flags and not names_a_file and (version := _tensorflow_version()):
        # Its keys do not say which version compiled the code.
        flag = f"{_TENSORFLOWS_FLAG}={folder}/tensorflow-{version}"
        os.environ["TF_XLA_FLAGS"] = f"{flags} {flag}".lstrip()


class _File(NamedTuple):
    last_used: float
    size: int
    path: str


def _files(folder: Path) -> Iterator[_File]:
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(OSError):
                found = os.lstat(path)
                if found.st_size:  # an empty one may be a lock
                    yield _File(max(found.st_atime, found.st_mtime), found.st_size, path)


@dataclass(frozen=True)
class Caches:
    folder: Path
    limit: int

    def trim(self) -> None:
        """Removes the files that were used longest ago. Frameworks count on their folders."""
        (self.folder / "trimmed").touch()
        files = sorted(_files(self.folder))
        excess, recently = sum(file.size for file in files) - self.limit, time.time() - _IN_USE_S
        for file in files:
            if excess <= 0 or file.last_used > recently:
                break
            with contextlib.suppress(FileNotFoundError):  # another kernel is trimming too
                os.unlink(file.path)
            excess -= file.size

    def trim_if_due(self) -> None:
        stamp = self.folder / "trimmed"
        with contextlib.suppress(OSError):  # the user may remove it all at any time
            if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _TRIM_EVERY_S:
                self.trim()


def turn_on(setting: str) -> Caches | None:
    """Call before any framework is imported. Says on stderr why, if it cannot."""
    setting = setting.strip().lower()
    if setting in ("", "0", "off", "no", "false"):
        return None
    try:
        caches = Caches(limit=_limit(setting), folder=_folder())
    except (ValueError, OSError, RuntimeError) as error:
        print(f"afresh: AFRESH_COMPILE_CACHE is ignored: {error}", file=sys.__stderr__, flush=True)
        return None
    # Machines may share a home, and not every key says which processor or card the code is for.
    _direct_frameworks(caches.folder / os.uname().nodename)
    return caches
