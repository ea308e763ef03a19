"""Telling the user's own modules from libraries."""

import functools
import glob
import os
import site
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from afresh import _native

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))  # afresh's own
_SITE, _DIST = "site-packages/", "dist-packages/"


def globals_of(module: object) -> dict[str, Any]:
    """Without waking a lazy module. sys.modules may also hold things that are not modules."""
    if not issubclass(type(module), ModuleType):
        return {}
    found: dict[str, Any] = ModuleType.__getattribute__(module, "__dict__")
    return found


@functools.cache
def library_folders() -> tuple[str, ...]:
    """Not from sysconfig, which would add several milliseconds to every launch."""
    standard = os.path.dirname(os.__file__)
    environments = os.path.join(sys.exec_prefix, sys.platlibdir, os.path.basename(standard))
    folders = [standard, environments, *site.getsitepackages(), PACKAGE_FOLDER]
    return tuple(os.path.join(folder, "") for folder in folders)


@functools.lru_cache(maxsize=256)
def _installed_in(folder: str, _modified: int) -> frozenset[str]:
    """The files and folders that pip has put here, as with --target."""
    found: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        with open(record, errors="replace") as lines:
            found.update(line.partition(",")[0].partition("/")[0] for line in lines)
    return frozenset(found)


def _is_installed(name: str, file: str) -> bool:
    top = file
    for _ in range(name.count(".") + file.endswith("/__init__.py")):
        top = os.path.dirname(top)
    folder, entry = os.path.split(top)
    try:
        return entry in _installed_in(folder, os.stat(folder).st_mtime_ns)
    except OSError:
        return False


def is_among_packages(path: str) -> bool:
    return _SITE in path or _DIST in path


def is_librarys_file(file: str) -> bool:
    return is_among_packages(file) or file.startswith(library_folders())


def user_file(module: object) -> str | None:
    """The source file of one of the user's own modules; None for a library's."""
    entries = globals_of(module)
    file = entries.get("__file__")
    if not isinstance(file, str) or not file.endswith(".py"):
        return None
    if is_librarys_file(file) or _is_installed(str(entries.get("__name__")), file):
        return None
    return file


def unusual_modules() -> dict[str, Any]:
    """sys.modules, less the thousands that are plainly imports of libraries."""
    return _native.unusual_modules(_SITE, library_folders())


class ModuleNames:
    """Those in sys.modules now. After a fork, making thousands of strings would copy many pages."""

    def __init__(self) -> None:
        self._packed = b"\0" + _native.module_names()

    def __contains__(self, name: object) -> bool:
        return f"\0{name}\0".encode(errors="surrogatepass") in self._packed

    def __iter__(self) -> Iterator[str]:
        return self._from(1)

    def ending_in(self, suffix: str) -> list[str]:
        heads = self._packed.split(f"{suffix}\0".encode())[:-1]
        names = (head.rpartition(b"\0")[2].decode(errors="surrogatepass") for head in heads)
        return [name + suffix for name in names]

    def _from(self, offset: int) -> Iterator[str]:
        return iter(self._packed[offset:].decode(errors="surrogatepass").split("\0")[:-1])

    def __sub__(self, others: "ModuleNames") -> list[str]:
        """In order. Imports append to sys.modules, so one is usually the start of the other."""
        if others._packed.startswith(self._packed):
            return []
        if self._packed.startswith(others._packed):
            return list(self._from(len(others._packed)))
        theirs = set(others)
        return [name for name in self if name not in theirs]


def name_of(entries: dict[str, Any]) -> object:
    """Of the module that has these globals. %run takes a script's away once it has ended."""
    return entries.get("__name__", "__main__" if "__file__" in entries else None)


def script_prefix(file: object) -> str:
    """What reports put before the globals of a script that %run has run."""
    return f"{os.path.basename(str(file))}'s "


def is_users_name(module: object) -> bool:
    return module == "__main__" or bool(user_file(sys.modules.get(str(module))))


def is_imported(name: str) -> bool:
    """To its end."""
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)


def is_library(name: str) -> bool:
    """Whether it has been imported, and is no namesake, as the user's own torch.py would be."""
    if not is_imported(name):
        return False
    package = sys.modules.get(name.partition(".")[0])
    # A library that is installed from its sources looks like the user's code, but has a version.
    return user_file(package) is None or "__version__" in globals_of(package)
