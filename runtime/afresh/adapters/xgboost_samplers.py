"""A booster that has been updated has a sampler of its own, which can be neither read nor set.

A loaded one would seed another, and so draw other rows and columns. `train` and `fit` drop the
sampler as they end, so this concerns only loops around `update` and `boost`.
"""

import functools
import re
import weakref
from collections.abc import Callable
from typing import Any

_LOST = (
    "this XGBoost booster samples rows, columns or trees, and its sampler was lost at a reset. "
    "To go on with a new sampler, use booster = booster.copy()."
)
_FRACTIONS = re.compile(r'"(?:subsample|colsample_by\w+)":"([^"]+)"')

_is_lost: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()  # for each updated one


def is_midway(booster: Any) -> bool:
    return booster in _is_lost


def note_lost(booster: Any) -> None:
    _is_lost[booster] = True


def _samples(booster: Any) -> bool:
    config = booster.save_config()
    return '"booster":"dart"' in config or any(float(f) < 1 for f in _FRACTIONS.findall(config))


def _training(plain: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def train(booster: Any, *arguments: Any, **options: Any) -> Any:
        if _is_lost.get(booster) and _samples(booster):
            raise RuntimeError(_LOST)
        _is_lost[booster] = False
        return plain(booster, *arguments, **options)

    return train


def _dropping(plain: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def drop(booster: Any, *arguments: Any, **options: Any) -> Any:
        result = plain(booster, *arguments, **options)
        _is_lost.pop(booster, None)
        return result

    return drop


def install(core: Any) -> None:
    wrappers = {
        "update": _training,
        "boost": _training,
        "reset": _dropping,
        "load_model": _dropping,
    }
    for name, wrap in wrappers.items():
        if hasattr(core.Booster, name):  # reset() came with XGBoost 3
            setattr(core.Booster, name, wrap(getattr(core.Booster, name)))
