"""CatBoost. Making a Pool starts threads, so it waits in RAM as the steps that made it."""

import copy
from typing import Any

import catboost

from afresh.adapters.catboost_steps import NOTE, Source, has_features, with_features
from afresh.plugins import waiting
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes
from afresh.plugins.waiting import Recipe

_Model: Any = catboost.core._CatBoost


def _named(argument: Any) -> Any:
    is_file = type(argument) is Source
    return argument.scheme + argument.origin.checked_path() if is_file else argument


def _pool(cls: Any, attributes: dict[str, Any]) -> Any:
    pool = cls.__new__(cls)
    for method, arguments in attributes[NOTE]:
        given = list(map(_named, arguments))
        if method == "_take_slice":
            pool, given = cls.__new__(cls), [pool, *given]
        getattr(catboost.core._PoolBase, method)(pool, *given)  # which takes no notes
    vars(pool).update(attributes)
    return pool


class _Loaded(_Model):  # type: ignore[misc]
    """Has what training leaves beside a model, which can be neither saved nor set."""

    features = 0
    evaluations: list[Any] | None = None

    def _get_n_features_in(self) -> Any:
        return max(self.features, super()._get_n_features_in())  # as it does after a second fit

    def _get_test_evals(self) -> Any:
        return copy.deepcopy(self.evaluations) or super()._get_test_evals()

    def _clear_test_evals(self) -> None:
        """Each way of training begins with this."""
        self.evaluations = None
        super()._clear_test_evals()


def _model(saved: bytes, features: int, evaluations: list[Any]) -> _Loaded:
    model = _Loaded()
    model._deserialize_model(saved)
    model.features, model.evaluations = features, evaluations
    return model


class CatBoost(Adapter):
    module = "catboost"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, (catboost.Pool, catboost.CatBoost, _Model))

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, catboost.CatBoost):  # a trial's result would go by its own pickling
            is_librarys = type(obj).__getstate__ is catboost.CatBoost.__getstate__
            return by_attributes(obj, dict(vars(obj))) if is_librarys else None
        if isinstance(obj, _Model):
            return _model, (obj._serialize_model(), obj._get_n_features_in(), obj._get_test_evals())
        if not (steps := vars(obj).get(NOTE)):
            carry.release("a Pool that cannot be made again")
        if not all(each.origin.stands for each in steps[0].arguments if type(each) is Source):
            carry.release("a Pool whose file has changed")
        if not has_features(steps):
            carry.move(0, on_device=False, to=waiting.MOVED_TO)
            steps = with_features(obj, steps)
        recipe = Recipe(type(obj), _pool, (type(obj), vars(obj) | {NOTE: steps}))
        return waiting.later(recipe)


ADAPTER = CatBoost()
