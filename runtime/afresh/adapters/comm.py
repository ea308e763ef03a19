"""Comms: each is rebuilt on its own id, so the client never learns that it has moved."""

from typing import Any

from afresh.jupyter.comms import Comm, manager
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import replace_state


def _comm_for(cls: type[Comm], comm_id: str | None) -> Comm:
    """The host's own, if it has one: libraries there may refer to it."""
    twin = manager.comms.get(comm_id or "")
    return twin if isinstance(twin, cls) else cls.__new__(cls)


class Comms(Adapter):
    module = "comm"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, Comm)

    def reduce(self, obj: Any, carry: Carry) -> Reduced:
        comm_id = None if obj._closed else obj.comm_id
        return _comm_for, (type(obj), comm_id), dict(vars(obj)), None, None, replace_state

    def finish(self) -> list[str]:
        manager.close_lost()  # the report has named them, with its reasons
        return []


ADAPTER = Comms()
