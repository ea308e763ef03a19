"""A trial ends itself at its timeout, so as to leave a traceback.

faulthandler's own timer is a thread, for which a fork would wait for ever. An alarm would take the
place of the user's. A POSIX timer is neither, and no fork inherits it.
"""

import contextlib
import ctypes
import faulthandler
import math
import signal
import struct
import time
from collections.abc import Iterator

SIGNAL = signal.SIGRTMAX
GRACE_S = 2.0  # one that has not ended by then is killed

_SIGEV_SIGNAL = 0


@contextlib.contextmanager
def after(seconds: float | None, crash_log: int) -> Iterator[None]:
    if seconds is None:
        yield
        return
    faulthandler.register(SIGNAL, crash_log, all_threads=True, chain=True)
    librt, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    event = struct.pack("Pii64x", 0, SIGNAL, _SIGEV_SIGNAL)
    with contextlib.ExitStack() as stack:
        if librt.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0:
            stack.callback(librt.timer_delete, timer)
            once = struct.pack("4l", 0, 0, *divmod(math.ceil(seconds * 1e9), 10**9))
            librt.timer_settime(timer, 0, once, None)
        yield
