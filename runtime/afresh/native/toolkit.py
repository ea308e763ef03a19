"""Finds NVIDIA's headers and libraries. The Makefile runs this file to get its include flags."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path


def _roots() -> Iterator[Path]:
    """NVIDIA's Python packages come first, because those are what the frameworks load."""
    # An isolated build has the target's site-packages off sys.path.
    for site in *sys.path, sysconfig.get_path("purelib"):
        for package in "cu[0-9]*", "cuda_runtime", "cuda_nvcc", "cuda_nvrtc", "cudnn":
            yield from sorted(Path(site).absolute().glob(f"nvidia/{package}"), reverse=True)
    conda_targets = Path(sys.prefix).glob("targets/*-linux")
    yield from (Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda"), *conda_targets)


def include_directories() -> list[str]:
    found = (root / "include" for root in _roots())
    return list(dict.fromkeys(str(directory) for directory in found if directory.is_dir()))


def library_directories() -> list[Path]:
    found = (root / name for root in _roots() for name in ("lib64", "lib"))
    return list(dict.fromkeys(directory.resolve() for directory in found if directory.is_dir()))


if __name__ == "__main__":
    import shlex

    sys.path[:1] = sys.argv[1:]
    print(*(f"-isystem {shlex.quote(directory)}" for directory in include_directories()))
