"""XGBoost. A booster trained on the CPU is host data. One set to a GPU is a model on a device."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import xgboost

from afresh.adapters import Adapter, Carry, Reduced
from afresh.adapters.transfer import Homecoming, by_attributes

_away: list[tuple[Any, str]] = []  # kept boosters, and their devices


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Saving trees is a parallel loop, and after a crash OpenMP's threads are not there."""
    library = xgboost.core._LIB  # symbols are also looked up in the OpenMP that it links
    levels = library.omp_get_max_active_levels()
    library.omp_set_max_active_levels(0)
    try:
        yield
    finally:
        library.omp_set_max_active_levels(levels)


def _device(booster: Any) -> str:
    return str(json.loads(booster.save_config())["learner"]["generic_param"].get("device", "cpu"))


def _fill(booster: Any, state: tuple[dict[str, Any], str]) -> None:
    booster.__setstate__(state[0])
    if state[1] != "cpu":
        _away.append((booster, state[1]))


class XGBoost(Adapter):
    module = "xgboost"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, xgboost.Booster)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if obj.handle is None:
            return None
        with _one_thread():
            device = _device(obj)
            if device != "cpu" and not carry.keeps(obj):
                carry.release("an XGBoost model on a device")
            return by_attributes(obj, (obj.__getstate__(), device), _fill)

    def save_settings(self) -> Any:
        settings = xgboost.get_config()
        settings.pop("nthread", None)  # the value that is read back is not the one that was set
        return settings

    def restore_settings(self, settings: Any) -> None:
        xgboost.set_config(**settings)

    def finish(self) -> list[str]:
        away, _away[:] = list(_away), []
        homecoming = Homecoming("XGBoost", "They are whole, on the CPU.")
        for booster, device in away:
            homecoming.attempt(device, functools.partial(_return, booster, device), lambda: None)
        return homecoming.problems()


def _return(booster: Any, device: str) -> None:
    booster.set_param({"device": device})
    if _device(booster) == "cpu":  # it falls back with no more than a warning
        raise RuntimeError("the device is not available")


ADAPTER = XGBoost()
