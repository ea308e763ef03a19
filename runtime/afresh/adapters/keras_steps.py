"""Which model's step a traced function is. Keras makes the function anew after a reset."""

import functools
import inspect
import operator
import re
import secrets
from types import MethodType
from typing import Any

from afresh.util.errors import TraceChanged

_MARK = "_afresh_steps"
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
    """The same in every context, until the model's steps are dropped. None if it is not a step."""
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
    return _marks(model).setdefault(_MARK, secrets.token_hex(8)), name, *methods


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
        if force:
            _marks(model).pop(_MARK, None)
        before, made = getattr(model, name, None), make(model, force)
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
