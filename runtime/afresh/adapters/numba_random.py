"""The streams that `np.random` and `random` stand for in code that Numba has compiled."""

import ctypes
import os
import struct

from numba import _helperlib

# Its own accessors leave out the last three: a normal deviate that waits, and the flags around it.
_STATE = struct.Struct("i624Iidi")


def _streams() -> tuple[int, int]:
    """The addresses of the calling thread's."""
    return _helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()


def states() -> list[bytes]:
    return [ctypes.string_at(stream, _STATE.size) for stream in _streams()]


def set_states(saved: list[bytes]) -> None:
    for stream, state in zip(_streams(), saved, strict=True):
        ctypes.memmove(stream, state, len(state))


def reseed() -> None:
    for stream in _streams():
        _helperlib.rnd_seed(stream, os.urandom(32))
