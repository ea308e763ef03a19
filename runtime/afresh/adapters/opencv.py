"""OpenCV: the settings and the random stream that its native library holds."""

import operator
import secrets
from typing import Any

import cv2

from afresh.adapters import opencv_random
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


def _read(getter: str) -> Any:
    try:
        return operator.attrgetter(getter)(cv2)()
    except AttributeError:  # not in this version
        return None


class OpenCV(Adapter):
    module = "cv2"

    def save_settings(self) -> Any:
        return {getter: _read(getter) for getter in _SETTERS}, opencv_random.state()

    def restore_settings(self, settings: Any) -> None:
        options, stream = settings
        for getter, value in options.items():
            if _read(getter) != value:
                operator.attrgetter(_SETTERS[getter])(cv2)(value)
        opencv_random.set_state(stream)

    def reseed(self) -> None:
        cv2.setRNGSeed(secrets.randbits(31))


ADAPTER = OpenCV()
