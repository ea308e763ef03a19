"""Where the ranks meet: torch.distributed's store, on loopback.

As under torchrun, it is in a process of its own, since any rank may finish first. PyTorch would
listen on every interface, so it is given a socket that is bound already.
"""

import collections
import importlib
import os
import select
import socket
import time
from dataclasses import dataclass
from typing import Any, NoReturn

from afresh.process.link import Helper, Job, Link
from afresh.trials.forks import Forks, end
from afresh.trials.records import ContextDied
from afresh.util.errors import in_brief

ADDRESS = "127.0.0.1"
# These replace the user's own, since a cluster's settings name its network.
ON_LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "TP_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
}
OFF_LOOPBACK = ("NCCL_COMM_ID", "NCCL_RAS_ADDR")  # each names an address to listen on
LINGER_S = 2.0  # no longer, since a peer may be waiting for a call that this rank will never make
_POLL_S = 0.005


@dataclass(frozen=True)
class Serving:
    port: int
    failure: str = ""


class Serve(Job):
    async def run(self, link: Link) -> NoReturn:
        try:
            from torch.distributed import TCPStore

            listener = socket.create_server((ADDRESS, 0), backlog=socket.SOMAXCONN)
            port = listener.getsockname()[1]
            store = TCPStore(
                ADDRESS,
                port,
                None,
                True,
                wait_for_workers=False,
                master_listen_fd=listener.detach(),
            )
            answer = Serving(store.port)
        except Exception as error:
            answer = Serving(0, in_brief(error))
        link.send(answer)
        link.receive_bytes()  # nothing more comes: it serves until it is ended
        os._exit(0)


class Rendezvous:
    """The notebook's end."""

    def __init__(self, forks: Forks) -> None:
        self.port = 0
        self._link = forks.start(self._instruct)

    def _instruct(self, link: Helper) -> None:
        link.send(Serve())
        answer = link.expect(Serving)
        if answer.failure:
            raise RuntimeError(f"could not start torch.distributed's store: {answer.failure}")
        self.port = answer.port

    def check(self) -> None:
        """Without the store, ranks would try to reach it for half an hour."""
        poller = select.poll()
        poller.register(self._link, select.POLLIN)
        if poller.poll(0):
            raise ContextDied(f"the process in which the ranks meet {end(self._link)}")

    def close(self) -> None:
        end(self._link)


def direct_to(our_port: int) -> None:
    """In a rank: init_process_group uses the launch's store, whatever address it is given.

    Code that was written for `spawn` sets a MASTER_PORT of its own, or passes a tcp:// address.
    PyTorch would then wait for a store that nobody serves, or serve one to the whole network.
    """
    module: Any = importlib.import_module("torch.distributed.rendezvous")
    connect, distributed = module.TCPStore, importlib.import_module("torch.distributed")
    meetings = collections.Counter[str]()

    def store(host_name: str, port: int, world_size: int, *rest: Any, **options: Any) -> Any:
        patience = dict(zip(("is_master", "timeout"), rest, strict=False)) | options
        client = connect(ADDRESS, our_port, None, False, patience["timeout"])
        # A group that is made after another was destroyed must not find that one's addresses.
        meetings[key := f"{port}/{world_size}"] += 1
        return distributed.PrefixStore(f"{key}/{meetings[key]}", client)

    module.TCPStore = store


def linger(port: int, size: int) -> None:
    """In a rank that has returned: waits a little for the others to return.

    A peer may be just behind it, even in init_process_group, and would fail if a connection closed
    now. Under torchrun, the time that Python takes to exit hides this.
    """
    store = importlib.import_module("torch.distributed").TCPStore(ADDRESS, port)
    deadline = time.monotonic() + LINGER_S
    returned = store.add("returned", 1)
    while returned < size and time.monotonic() < deadline:
        time.sleep(_POLL_S)  # the store's own wait would log its timeout
        returned = store.add("returned", 0)
