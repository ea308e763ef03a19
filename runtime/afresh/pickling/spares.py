"""Copies of the small device arrays that the user's modules have made, for after a crash.

No device array can be read once its context has died, and the module must not run again.
"""

import contextlib
import functools
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from afresh.pickling.parcel import Parcel
from afresh.plugins import adapters
from afresh.plugins.api import MOVE_LIMIT


@dataclass
class _Spare:
    array: weakref.ref[Any]
    stamp: Hashable
    parcel: Parcel


_spares: dict[int, _Spare] = {}  # by the array's address


def _stamp(array: object) -> tuple[int, Hashable] | None:
    found = (adapter.stamp(array) for adapter in adapters.active() if adapter.handles(type(array)))
    return next(filter(None, found), None)


def make(arrays: list[Any]) -> None:
    """For one module. It never raises: an array without a spare is released by a crash."""
    room = MOVE_LIMIT
    for array in arrays:
        with contextlib.suppress(Exception):
            if (stamp := _stamp(array)) and stamp[0] <= room:
                room -= stamp[0]
                parcel = Parcel.pack(array, [], keep_arrays=True)
                watch = weakref.ref(array, functools.partial(_spares.pop, id(array)))
                _spares[id(array)] = _Spare(watch, stamp, parcel)


def current() -> dict[int, Parcel]:
    """By address, those whose arrays have not been written to since."""
    found = _spares.copy().items()
    return {key: spare.parcel for key, spare in found if _stamp(spare.array()) == spare.stamp}
