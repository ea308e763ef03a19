"""What parking remembers from one context to the next."""

import sys
from typing import TYPE_CHECKING

from afresh.plugins.state import PlainState, Salvage

if TYPE_CHECKING:
    from afresh.sharing.aliases import Alias

PARKED_VARIABLE = "_parked_models"  # in the notebook, so that %gpu and reports list it


class _State(PlainState):
    name = "parking"

    def __init__(self) -> None:
        self.idle_minutes: float | None = None
        self.aliases: list[Alias] = []  # of the models that wait in the variable

    def salvage(self) -> Salvage | None:
        parking = sys.modules.get("afresh.sharing.parking")  # not imported until it is first used
        salvage: Salvage | None = parking.fall_back_on_spare() if parking else None
        return salvage


state = _State()
