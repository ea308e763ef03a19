"""Notes whether OpenCV was told to use OpenCL. Asking it would start the device's driver."""

import functools
from typing import Any

wanted: bool | None = None


def _watch(owner: Any, name: str) -> None:
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def note(*arguments: Any, **options: Any) -> None:
        global wanted
        plain(*arguments, **options)
        (wanted,) = *arguments, *options.values()

    note.__module__ = owner.__name__  # where pickle is to find it
    setattr(owner, name, note)


def install(cv2: Any) -> None:
    _watch(cv2.ocl, "setUseOpenCL")
    _watch(cv2, "setUseOptimized")  # which sets that too
