"""The stream behind OpenCV's `randu`, `randn`, `kmeans` and the like. No call gives it out.

Each thread has its own: one word, at the start of one of the blocks that a vector under a pthread
key lists. Of those words, it is the one that a draw moves on by OpenCV's rule.
"""

import ctypes
import os
from collections.abc import Iterator

import cv2
import numpy as np

from afresh.adapters.pointers import WORD, peek_words

_MULTIPLIER = 4164903690  # CV_RNG_COEFF
_UNSEEDED = 0xFFFFFFFF
_MOST_SLOTS = 256


def _blocks() -> Iterator[int]:
    get = ctypes.CDLL(None).pthread_getspecific
    get.restype = ctypes.c_void_p
    for vector in filter(None, map(get, range(os.sysconf("SC_THREAD_KEYS_MAX")))):
        start, end = peek_words(vector, 2)
        if 0 < end - start <= _MOST_SLOTS * WORD:
            yield from filter(None, peek_words(start, (end - start) // WORD))


def _after(state: int) -> int:
    carry, low = divmod(state, 1 << 32)
    return low * _MULTIPLIER + carry


def _stream() -> ctypes.c_uint64:
    before = {block: peek_words(block, 1)[0] for block in _blocks()}
    cv2.randu(np.zeros(1, "float32"), 0, 1)
    for block in _blocks():
        state = before.get(block, _UNSEEDED)  # the block is made at its first use
        if state and peek_words(block, 1)[0] == _after(state):
            stream = ctypes.c_uint64.from_address(block)
            stream.value = state
            return stream
    raise LookupError("afresh cannot find this OpenCV's random stream")


def state() -> int:
    return _stream().value


def set_state(saved: int) -> None:
    _stream().value = saved
