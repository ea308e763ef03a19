"""Handles that are made at their first use, since XGBoost's ordinary build starts CUDA for each."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import xgboost


class Saved(NamedTuple):
    """Stands in the place of an object's handle. `load(obj, *arguments)` replaces it."""

    load: Callable[..., None]
    arguments: tuple[Any, ...]


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Saving is a parallel loop, and after a crash OpenMP's threads are not there."""
    library = xgboost.core._LIB  # symbols are also looked up in the OpenMP that it links
    levels = library.omp_get_max_active_levels()
    library.omp_set_max_active_levels(0)
    try:
        yield
    finally:
        library.omp_set_max_active_levels(levels)


def is_waiting(obj: Any) -> bool:
    return type(vars(obj).get("handle")) is Saved


_preparations: set[Callable[[], None]] = set()


class _Handle:
    def __init__(self) -> None:
        self.loading = threading.RLock()

    def __get__(self, obj: Any, cls: type | None = None) -> Any:
        if obj is None or "handle" not in vars(obj):
            raise AttributeError("handle")
        for prepare in _preparations if isinstance(obj, xgboost.Booster) else ():
            prepare()
        if is_waiting(obj):
            with self.loading:
                if is_waiting(obj):
                    saved = vars(obj)["handle"]
                    saved.load(obj, *saved.arguments)
        return vars(obj)["handle"]

    def __set__(self, obj: Any, handle: Any) -> None:
        vars(obj)["handle"] = handle

    def __delete__(self, obj: Any) -> None:
        del vars(obj)["handle"]


@functools.cache
def _let_wait(cls: Any) -> None:
    free = cls.__del__

    def free_if_loaded(obj: Any) -> None:
        if not is_waiting(obj):
            free(obj)

    cls.handle, cls.__del__ = _Handle(), free_if_loaded


def wait(obj: Any, attributes: dict[str, Any]) -> None:
    _let_wait(xgboost.Booster if isinstance(obj, xgboost.Booster) else xgboost.DMatrix)
    vars(obj).update(attributes)


def before_a_booster_is_used(prepare: Callable[[], None]) -> None:
    _let_wait(xgboost.Booster)
    _preparations.add(prepare)
