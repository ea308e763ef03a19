"""The callbacks of Keras 2 and 3. They cross without what each fit gives them anew."""

import contextlib
from typing import Any

from afresh.plugins.api import Carry, Reduced
from afresh.plugins.transfer import by_attributes
from afresh.process import snapshots


def _without_writers(attributes: dict[str, Any]) -> dict[str, Any]:
    """A fit that was interrupted has left them open."""
    for writer in () if snapshots.is_lifeboat() else attributes.get("_writers", {}).values():
        with contextlib.suppress(Exception):  # it may be closed
            writer.flush()
    blanks: dict[str, Any] = {"_writers": {}, "_prev_summary_state": []}
    blanks |= dict.fromkeys(("_summary_module", "_train_step", "_val_step"))
    return {name: blanks.get(name, value) for name, value in attributes.items()}


def rejoin_history(model: Any, callbacks: Any) -> None:
    """For one that is kept. People go from what `fit` has returned to its model."""
    if isinstance(history := vars(model).get("history"), callbacks.History):
        history.set_model(model)


def reduce(callback: Any, carry: Carry, callbacks: Any, model: str) -> Reduced:
    """`callbacks` is the package's module of that name, and `model` the attribute that has one."""
    if vars(callback).get(model) is not None:
        carry.keeps(object())  # asking ends a survey, so the host's twin is not reused
    attributes = vars(callback) | {model: None}
    if isinstance(callback, callbacks.TensorBoard):
        attributes = _without_writers(attributes)
    return by_attributes(callback, attributes)
