"""decimal's current context, and the one that new contexts are made from."""

import decimal
from typing import Any

from afresh.plugins.api import Adapter, Carry, Reduced

_OPTIONS = "prec", "rounding", "Emin", "Emax", "capitals", "clamp", "flags", "traps"


def _default_context(like: decimal.Context) -> decimal.Context:
    """The native module goes by this very object, so a copy cannot take its place."""
    for name in _OPTIONS:
        setattr(decimal.DefaultContext, name, getattr(like, name))
    return decimal.DefaultContext


class Decimal(Adapter):
    module = "decimal"

    def handles(self, cls: type) -> bool:
        return cls is decimal.Context

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        return (_default_context, (obj.copy(),)) if obj is decimal.DefaultContext else None

    def save_settings(self) -> Any:
        return decimal.getcontext(), decimal.DefaultContext.copy()

    def restore_settings(self, settings: Any) -> None:
        current, default = settings
        decimal.setcontext(current)
        _default_context(default)


ADAPTER = Decimal()
