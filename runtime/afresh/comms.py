"""Comms, which widgets are built on, through the `comm` package's hooks."""

from typing import Any

import comm
from comm.base_comm import BaseComm

from afresh import channel
from afresh.channel import Json


class Comm(BaseComm):
    def publish_msg(
        self,
        msg_type: str,
        data: Json | None = None,
        metadata: Json | None = None,
        buffers: list[Any] | None = None,
        **keys: Any,
    ) -> None:
        content = {"data": data or {}, "comm_id": self.comm_id, **keys}
        channel.publish(msg_type, content, metadata=metadata, buffers=buffers or ())


manager = comm.get_comm_manager()


def install() -> None:
    comm.create_comm = Comm
