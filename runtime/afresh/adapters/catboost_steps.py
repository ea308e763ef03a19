"""Noting how each CatBoost Pool is made, since it gives back little but numeric features."""

import contextlib
import copy
import functools
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from afresh.adapters.origins import Origin

NOTE = "_afresh_steps"
_SETTERS = (
    *("_set_baseline", "_set_feature_names", "_set_group_id", "_set_group_weight", "_set_pairs"),
    *("_set_pairs_weight", "_set_subgroup_id", "_set_timestamp", "_set_weight"),
)


class Step(NamedTuple):
    method: str
    arguments: tuple[Any, ...]


class Numbers(NamedTuple):
    """In the place of features that the pool can give back."""

    shape: tuple[int, int]
    order: str  # a pool rounds its labels if it is given rows, and not if it is given columns


class Source(NamedTuple):
    """In the place of a file's name."""

    scheme: str  # such as "libsvm://"
    origin: Origin


def has_features(steps: list[Step]) -> bool:
    return type(steps[0].arguments[0]) is not Numbers


def with_features(pool: Any, steps: list[Step]) -> list[Step]:
    """A slice knows only its own rows, and needs no others."""
    import numpy as np

    (method, (numbers, *rest)), *later = steps
    rows = np.arange(numbers.shape[0])
    for step in later:
        rows = rows[np.array(step.arguments[0], int)] if step.method == "_take_slice" else rows
    features = np.zeros(numbers.shape, np.float32, order=numbers.order)
    features[rows] = pool.get_features()
    return [Step(method, (features, *rest)), *later]


def _copy(value: Any) -> Any:
    package = type(value).__module__.partition(".")[0]
    if package == "pandas":
        is_copied_on_write = int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3
        return value.copy(deep=not is_copied_on_write)
    return value.copy("A") if package == "numpy" else copy.deepcopy(value)


def _is_temporary() -> bool:
    """Whether it is for one call of fit() or predict(), and so not worth a copy."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    maker = next(frame.f_back for frame in frames if frame.f_code.co_name == "__init__")
    return maker is not None and maker.f_globals.get("__name__") == "catboost.core"


def _order(data: Any) -> str | None:
    if type(data).__name__ == "ndarray":
        return "F" if data.flags.f_contiguous and data.dtype.kind in "iuf" else "C"
    is_dense = not any(str(dtype).startswith("Sparse") for dtype in getattr(data, "dtypes", ()))
    return "F" if type(data).__name__ == "DataFrame" and is_dense else None


def _after_init(pool: Any, _: Any, data: Any, *rest: Any) -> list[Step] | None:
    if _is_temporary():
        return None
    others = pool.get_cat_feature_indices, pool.get_text_feature_indices
    is_numeric = not any(indices() for indices in (*others, pool.get_embedding_feature_indices))
    order = _order(data) if is_numeric else None
    features = Numbers(pool.shape, order) if order else _copy(data)
    return [Step("_init_pool", (features, *map(_copy, rest)))]


def _source(name: Any) -> Source:
    scheme, separator, path = os.fspath(name).rpartition("://")
    if (origin := Origin.of(path)) is None:
        raise FileNotFoundError(path)
    return Source(scheme + separator, origin)


def _after_read(pool: Any, _: Any, *arguments: Any) -> list[Step]:
    names, rest = arguments[:5], map(_copy, arguments[5:])
    return [Step("_read_pool", (*(name and _source(name) for name in names), *rest))]


def _after_slice(pool: Any, _: Any, source: Any, rows: Any) -> list[Step] | None:
    steps = vars(source).get(NOTE)
    return steps and [*steps, Step("_take_slice", (_copy(rows),))]


def _after_quantize(pool: Any, steps: Any, settings: dict[str, Any]) -> list[Step] | None:
    if not steps or not has_features(steps) or "input_borders" in settings:
        return None
    return [*steps, Step("_quantize", (_copy(settings),))]


def _after_set(method: str, pool: Any, steps: Any, *arguments: Any) -> list[Step] | None:
    if steps is None:
        return None
    earlier = steps[:-1] if steps[-1].method == method else steps
    return [*earlier, Step(method, tuple(map(_copy, arguments)))]


def _watch(cls: type, method: str, after: Callable[..., list[Step] | None]) -> None:
    original = getattr(cls, method)

    @functools.wraps(original)
    def call_and_note(pool: Any, *arguments: Any) -> Any:
        # The methods that it calls in its turn find no steps, and so add none.
        steps = vars(pool).pop(NOTE, None)
        # It will drop its features, and the file that it can be saved to alters its labels.
        if method == "_quantize" and steps and not has_features(steps):
            with contextlib.suppress(MemoryError):
                steps = with_features(pool, steps)
        try:
            result = original(pool, *arguments)
            try:
                steps = after(pool, steps, *arguments)
            except Exception:  # the user's call has succeeded
                steps = None
            return result
        finally:
            vars(pool)[NOTE] = steps

    setattr(cls, method, call_and_note)


def install(module: Any) -> None:
    _watch(module.Pool, "_init_pool", _after_init)
    _watch(module.Pool, "_read_pool", _after_read)
    _watch(module.Pool, "_take_slice", _after_slice)
    _watch(module.Pool, "_quantize", _after_quantize)
    for method in _SETTERS:
        _watch(module.Pool, method, functools.partial(_after_set, method))
