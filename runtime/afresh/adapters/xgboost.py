"""XGBoost. A booster trained on the CPU is host data. One set to a GPU is a model on a device.

In XGBoost's ordinary build every call on a booster makes a CUDA context, whatever its device. So a
CPU booster crosses as its saved form, which stays in the place of its handle until that is used.
"""

import functools
import json
from typing import Any

import xgboost

from afresh.adapters import xgboost_random, xgboost_samplers
from afresh.adapters.xgboost_handles import Saved, is_waiting, one_thread, wait
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Droppable, Homecoming, by_attributes

_away: list[tuple[Any, str]] = []  # kept boosters, and their devices


def _device(booster: Any) -> str:
    return str(json.loads(booster.save_config())["learner"]["generic_param"].get("device", "cpu"))


def _load_handle(booster: Any, saved: bytearray) -> None:
    booster.__setstate__({"handle": saved})


def _load(booster: Any, state: tuple[dict[str, Any], str]) -> None:
    booster.__setstate__(state[0])
    if state[1] != "cpu":
        _away.append((booster, state[1]))


def _fill_midway(booster: Any, state: tuple[Any, Any, list[Any]]) -> None:
    fill, filling, notes = state
    fill(booster, filling)
    for note in notes:
        note(booster)


def _by_attributes(booster: Any, state: Any, fill: Any) -> Reduced:
    if not xgboost_samplers.is_midway(booster):
        return by_attributes(booster, state, fill)
    # A state on disk drops the note. It has no library's random stream, and is there to go on from.
    notes = Droppable([xgboost_samplers.note_lost])
    return by_attributes(booster, (fill, state, notes), _fill_midway)


class XGBoost(Adapter):
    module = "xgboost"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, xgboost.Booster)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if is_waiting(obj):
            return _by_attributes(obj, dict(vars(obj)), wait)
        if obj.handle is None:
            return None
        with one_thread():
            device = _device(obj)
            if device != "cpu" and not carry.keeps(obj):
                carry.release("an XGBoost model on a device")
            state = obj.__getstate__()
        if device == "cpu" and type(obj).__setstate__ is xgboost.Booster.__setstate__:
            saved = Saved(_load_handle, (state["handle"],))
            return _by_attributes(obj, state | {"handle": saved}, wait)
        carry.load_last()
        return _by_attributes(obj, (state, device), _load)

    def save_settings(self) -> Any:
        settings = xgboost.get_config()
        settings.pop("nthread", None)  # the value that is read back is not the one that was set
        return settings, xgboost_random.state()

    def restore_settings(self, settings: Any) -> None:
        xgboost.set_config(**settings[0])
        if settings[1]:
            xgboost_random.set_state(settings[1])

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
