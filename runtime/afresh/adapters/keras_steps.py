"""Which model's step a traced function is. Keras makes the function anew after a reset."""

import functools
import inspect
import operator
import re
import secrets
from collections.abc import Iterable
from types import MethodType
from typing import Any

from afresh.util.errors import TraceChanged

_MARK = "_afresh_{}"  # for each of the model's functions
_STEPS = "train_step", "test_step", "predict_step"
_WEIGHTS = "trainable_variables", "non_trainable_variables"
_STATES = {
    "train_function": (*_WEIGHTS, "optimizer.variables", "metrics_variables"),
    "test_function": (*_WEIGHTS, "metrics_variables"),
    "predict_function": _WEIGHTS,
}
_MADE_BY_KERAS = re.compile(r"\w+\._?make_\w*function\.<locals>\.(one_step_on_data|\w+_function)")


def _marks(model: Any) -> Any:
    """Those of an object that compile() replaces, as it does the steps."""
    return vars(vars(model).get("_compile_config") or model)


def name_of(function: Any) -> tuple[str, ...] | None:
    """The same in every context, until the model drops that step. None if it is not a step."""
    name = str(getattr(function, "__qualname__", ""))
    if type(function) is MethodType and function.__name__ in _STEPS:  # on JAX
        held = [function.__self__]
    elif _MADE_BY_KERAS.fullmatch(name):
        held = [cell.cell_contents for cell in inspect.unwrap(function).__closure__ or ()]
    else:
        return None
    if (model := next((p for p in held if hasattr(type(p), "make_train_function")), None)) is None:
        return None
    methods = [part.__name__ for part in held if type(part) is MethodType]
    words = " ".join([name, *methods])
    places = [place for place in _STATES if place.removesuffix("function") in words] or _STATES
    marks = (_marks(model).setdefault(_MARK.format(p), secrets.token_hex(8)) for p in places)
    return *marks, words


class _Lost:
    """In place of a function whose trace has ended, so that a None there is the user's own."""

    def __init__(self, model: Any, name: str) -> None:
        self.model, self.name = model, name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Directly, or because the user's own make_train_function has returned it."""
        model, key = self.model, _MARK.format(self.name)
        if getattr(model, self.name) is self:
            mark, vars(model)[self.name] = _marks(model).get(key), None
            getattr(model, f"make_{self.name}")()
            _marks(model)[key] = mark
        return getattr(model, self.name)(*arguments, **options)


def traced(model: Any) -> list[str]:
    """The names of those of its functions that have traces."""
    made = (name for name in _STATES if vars(model).get(name) is not None)
    return [name for name in made if _MARK.format(name) in _marks(model)]


def stand_in(model: Any, names: Iterable[str]) -> None:
    vars(model).update({name: _Lost(model, name) for name in names})


def _giving_back(model: Any, step: Any, holders: tuple[str, ...]) -> Any:
    """On JAX, Keras takes the values out of its variables for a step, and an error loses them."""

    @functools.wraps(step)
    def run(state: Any, *arguments: Any) -> Any:
        try:
            return step(state, *arguments)
        except TraceChanged:
            for holder, values in zip(holders, state, strict=False):
                for variable, value in zip(operator.attrgetter(holder)(model), values, strict=True):
                    variable._value = value
            raise

    return run


def _watching(make: Any, name: str, is_on_jax: bool) -> Any:
    @functools.wraps(make)
    def make_function(model: Any, force: bool = False) -> Any:
        before = getattr(model, name, None)
        if force or before is None:
            _marks(model).pop(_MARK.format(name), None)
        made = make(model, force or type(before) is _Lost)
        if is_on_jax and (step := getattr(model, name)) is not before:
            setattr(model, name, _giving_back(model, step, _STATES[name]))
        return made

    return make_function


def install(module: Any) -> None:
    for cls in list(vars(module).values()):
        is_own = isinstance(cls, type) and cls.__module__ == module.__name__
        for name in _STATES if is_own else ():
            if make := vars(cls).get(f"make_{name}"):
                setattr(cls, f"make_{name}", _watching(make, name, ".jax." in module.__name__))
