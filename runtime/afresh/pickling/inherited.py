"""The finalizers that a trial has from its caller. A copy in its result must not run one again.

A TemporaryDirectory that comes back would remove the caller's folder once either was dropped. So
the copy has no finalizer, and keeps the caller's own object alive instead.
"""

import contextlib
import copyreg
import weakref
from typing import Any

from afresh.plugins.api import Reduced

_at_trial_start: dict[Any, Any] = {}


def _living() -> dict[Any, Any]:
    return dict(vars(weakref.finalize)["_registry"])


def note_trial_start() -> None:
    _at_trial_start.update(_living())


def _hold(_original: object) -> None:
    """Being its argument keeps the original alive."""


def _defer_to_original(_finalizer: Any, state: tuple[Any, ...]) -> None:
    """Its function may have come by value, so the original is known by its class and arguments."""
    copy, _, *arguments = state
    for finalizer in _living():
        with contextlib.suppress(Exception):  # it has just died, or its arguments do not compare
            original, _, *its_arguments = finalizer.peek()
            if type(original) is type(copy) and its_arguments == arguments:
                weakref.finalize(copy, _hold, original)


def reduce(finalizer: Any) -> Reduced | None:
    if finalizer not in _at_trial_start or not finalizer.alive:
        return None
    blank = copyreg.__newobj__, (weakref.finalize,)  # type: ignore[attr-defined]
    return *blank, finalizer.peek(), None, None, _defer_to_original
