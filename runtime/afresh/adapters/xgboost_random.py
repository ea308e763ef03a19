"""The stream that XGBoost samples rows and columns from. Training that goes on draws on from it.

It is in no booster's saved form, but among the library's thread-local data, and is known there by
its shape: a Mersenne Twister's words, of 32 bits in 64 each, and then its position among them.
"""

import ctypes
import threading

import xgboost

from afresh import _native
from afresh.adapters import xgboost_handles

_WORDS = 624
_SIZE = (_WORDS + 1) * ctypes.sizeof(ctypes.c_uint64)

_waiting: bytes | None = None  # until a booster is used, since that may start CUDA


def _address() -> int | None:
    """None until this thread has used it."""
    start, size = _native.thread_storage(xgboost.core._LIB._handle)
    words = (ctypes.c_uint64 * (size // 8)).from_address(start)[:] if start else []
    for end in range(_WORDS, len(words)):
        if words[end] <= _WORDS < words[end - 1]:
            twister = words[end - _WORDS : end]
            if max(twister) < 1 << 32 and twister.count(0) <= 1:  # the first may be the seed
                return start + 8 * (end - _WORDS)
    return None


def state() -> bytes | None:
    if _waiting:
        return _waiting
    address = _address()
    return ctypes.string_at(address, _SIZE) if address else None


def _begin() -> None:
    global _waiting
    if _waiting and threading.current_thread() is threading.main_thread():
        saved, _waiting = _waiting, None
        xgboost.Booster({"num_feature": 1, "nthread": 1}).save_config()  # which seeds it
        if address := _address():
            ctypes.memmove(address, saved, _SIZE)


def set_state(saved: bytes) -> None:
    global _waiting
    if address := _address():
        ctypes.memmove(address, saved, _SIZE)
    else:
        _waiting = saved
        xgboost_handles.before_a_booster_is_used(_begin)
