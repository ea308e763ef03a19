"""The options of `torch.compile`: its stance, and modules such as `torch._inductor.config`."""

import dataclasses
import sys
from typing import Any

from afresh.util.modules import ModuleNames

_SIMPLE = bool, int, float, str, type(None)
_FRAMES = "torch._dynamo.eval_frame"

Options = dict[str, dict[str, Any]]  # by module


def _simple(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if type(value) in _SIMPLE}


def _options() -> Options:
    kind = getattr(sys.modules.get("torch.utils._config_module"), "ConfigModule", ())
    modules = {name: sys.modules.get(name) for name in ModuleNames().ending_in("config")}
    return {
        name: _simple(module.get_config_copy())
        for name, module in modules.items()
        if module is not None and issubclass(type(module), kind)
    }


def _stance() -> Any:
    return getattr(sys.modules.get(_FRAMES), "_stance", None)


def save() -> tuple[Options, dict[str, Any]]:
    return _options(), _simple(getattr(_stance(), "__dict__", {}))


def restore(settings: tuple[Options, dict[str, Any]]) -> None:
    """Call last, since the compiler may be among the libraries that are imported then."""
    saved, stance = settings
    for name, present in _options().items():
        for key, value in saved.get(name, {}).items():
            if present.get(key, ...) != value:
                setattr(sys.modules[name], key, value)
    if _stance():
        vars(sys.modules[_FRAMES])["_stance"] = dataclasses.replace(_stance(), **stance)
