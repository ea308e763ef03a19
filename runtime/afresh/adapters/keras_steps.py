"""Which model's step a traced function is. Keras makes the function anew after a reset."""

import functools
import inspect
import re
import secrets
from types import MethodType
from typing import Any

_MARK = "_afresh_steps"
_STEPS = "train_step", "test_step", "predict_step"
_MAKERS = {"make_train_function", "make_test_function", "make_predict_function"}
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


def _forgetting(make: Any) -> Any:
    @functools.wraps(make)
    def make_function(model: Any, force: bool = False) -> Any:
        if force:
            _marks(model).pop(_MARK, None)
        return make(model, force)

    return make_function


def install(module: Any) -> None:
    for cls in list(vars(module).values()):
        if isinstance(cls, type) and cls.__module__ == module.__name__:
            for name in _MAKERS.intersection(vars(cls)):
                setattr(cls, name, _forgetting(vars(cls)[name]))
