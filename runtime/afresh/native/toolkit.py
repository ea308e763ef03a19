"""Finds NVIDIA's headers and libraries. The Makefile runs this file to get its include flags."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

ADVICE = "Install afresh's `cuda` extra or NVIDIA's toolkit (CUDA_HOME says where that is)"


def _roots() -> Iterator[Path]:
    """NVIDIA's Python packages come first, because those are what the frameworks load."""
    # An isolated build has the target's site-packages off sys.path.
    for site in *sys.path, sysconfig.get_path("purelib"):
        yield from sorted(Path(site).absolute().glob("nvidia/cu*"))
    conda_targets = Path(sys.prefix).glob("targets/*-linux")
    yield from (Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda"), *conda_targets)


def include_directories() -> list[str]:
    found = (root / "include" for root in _roots())
    return list(dict.fromkeys(str(directory) for directory in found if directory.is_dir()))


def _library_directories() -> Iterator[Path]:
    yield from (root / name for root in _roots() for name in ("lib64", "lib"))
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    yield from (Path(sys.prefix, "lib"), *Path("/usr/lib").glob("*-linux-gnu"), Path("/usr/lib64"))


def find_library(name: str) -> Path | None:
    """The copy that is loaded, or else the one that a framework would load.

    A process gets one library of each name, so loading any other would displace the framework's.
    """
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    if loaded := re.search(rf"(?m) (/.*/lib{name}\.so[.0-9]*)( \(deleted\))?$", maps):
        return Path(loaded[1])
    if chosen := os.environ.get(f"AFRESH_{name.upper()}"):
        return Path(chosen).absolute()
    for directory in _library_directories():
        if found := sorted(directory.glob(f"lib{name}.so.[0-9]*")):
            return found[-1].absolute()
    return None


def require_library(name: str) -> bytes:
    if path := find_library(name):
        return bytes(path)
    raise RuntimeError(
        f"lib{name} was not found. {ADVICE}, or set AFRESH_{name.upper()} to the library's path"
    )


if __name__ == "__main__":
    import shlex

    sys.path[:1] = sys.argv[1:]
    print(*(f"-isystem {shlex.quote(directory)}" for directory in include_directories()))
