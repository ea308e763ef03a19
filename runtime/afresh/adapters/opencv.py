"""OpenCV: the settings and the random stream that its native library holds."""

import secrets
from typing import Any

import cv2

from afresh.adapters import opencv_opencl, opencv_random, switches
from afresh.plugins.api import Adapter

# By the function that reads each. The first also sets those of IPP.
_SETTERS = {
    "useOptimized": "setUseOptimized",
    "ipp.useIPP": "ipp.setUseIPP",
    "ipp.useIPP_NotExact": "ipp.setUseIPP_NotExact",
    "getNumThreads": "setNumThreads",
    "useExactNumpyDtypes": "setUseExactNumpyDtypes",
    "utils.logging.getLogLevel": "utils.logging.setLogLevel",
    "getLogLevel": "setLogLevel",
}


class OpenCV(Adapter):
    module = "cv2"

    def save_settings(self) -> Any:
        return switches.read(cv2, _SETTERS), opencv_random.state(), opencv_opencl.wanted

    def restore_settings(self, settings: Any) -> None:
        options, stream, uses_opencl = settings
        switches.apply(cv2, _SETTERS, options)
        opencv_random.set_state(stream)
        if uses_opencl is not None:
            cv2.ocl.setUseOpenCL(uses_opencl)

    def reseed(self) -> None:
        cv2.setRNGSeed(secrets.randbits(31))


ADAPTER = OpenCV()
