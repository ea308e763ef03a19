"""Notes whether OpenCV was told to use OpenCL. Asking it would start the device's driver."""

from typing import Any

from afresh.adapters import listening

wanted: bool | None = None


def _note(_: None, *arguments: Any, **options: Any) -> None:
    global wanted
    (wanted,) = *arguments, *options.values()


def install(cv2: Any) -> None:
    listening.after(cv2.ocl, "setUseOpenCL", _note)
    listening.after(cv2, "setUseOptimized", _note)  # which sets that too
