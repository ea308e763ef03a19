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

SIGNAL = signal.SIGRTMAX
GRACE_S = 2.0  # one that has not ended by then is killed

_SIGEV_SIGNAL = 0


def after(seconds: float | None, crash_log: int) -> contextlib.ExitStack:
    """Not a generator, for which contextlib would assign to the trial's error: it may be frozen."""
    stack = contextlib.ExitStack()
    if seconds is None:
        return stack
    faulthandler.register(SIGNAL, crash_log, all_threads=True, chain=True)
    librt, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    event = struct.pack("Pii64x", 0, SIGNAL, _SIGEV_SIGNAL)
    if librt.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0:
        stack.callback(librt.timer_delete, timer)
        once = struct.pack("4l", 0, 0, *divmod(math.ceil(seconds * 1e9), 10**9))
        librt.timer_settime(timer, 0, once, None)
    return stack
