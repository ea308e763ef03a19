"""Optuna: a study in memory is copied into each trial's context, and one in a database is not."""

import weakref
from collections.abc import Sequence
from typing import Any

import optuna

from afresh.plugins.api import Adapter, Contents

_REMEDY = (
    "an Optuna trial made a suggestion, a report or a stop in a fresh context, where its study "
    "cannot see it. Call trial.suggest_* outside the function, and pass in the values. For "
    'pruning, give the study a database, as in storage="sqlite:///study.db". Call stop() outside'
)


def _is_in_memory(study: Any) -> bool:
    return isinstance(study._storage, optuna.storages.InMemoryStorage)


def _summary(trial: Any) -> str:
    return repr((trial.state, trial.params, trial.intermediate_values, trial.user_attrs))


def _contents(study: Any, state: Sequence[object] = (), vital: Sequence[object] = ()) -> Contents:
    is_stopping = study._stop_flag
    return Contents(state=[is_stopping, *state], vital=[is_stopping, *vital], remedy=_REMEDY)


class Optuna(Adapter):
    module = "optuna"

    def __init__(self) -> None:
        self._shared_trials: weakref.WeakSet[Any] = weakref.WeakSet()

    def contents(self, obj: Any) -> Contents | None:
        if issubclass(type(obj), optuna.Study):
            if not _is_in_memory(obj):
                return _contents(obj)
            trials = obj.get_trials(deepcopy=False)
            return _contents(obj, state=[repr(obj.user_attrs), *map(_summary, trials)])
        if not issubclass(type(obj), optuna.Trial):
            return None
        if not _is_in_memory(obj.study):
            self._shared_trials.add(obj)
            return _contents(obj.study)
        stored = obj.storage.get_trial(obj._trial_id)
        vital = [repr(stored.params), repr(stored.intermediate_values)]
        return _contents(obj.study, state=[_summary(stored)], vital=vital)

    def reseed(self) -> None:
        # Their suggestions arrive, but the sampler's progress does not: all would be the same.
        for trial in self._shared_trials:
            trial.study.sampler.reseed_rng()


ADAPTER = Optuna()
