"""The fork that rehearses a block's carry. It is made while the sender is still deciding."""

import contextlib
import socket
from collections.abc import Callable
from typing import Any

from afresh.carry import delivery
from afresh.carry.messages import Cargo, Manifest
from afresh.pickling.rehearsal import Outcome, Rehearsal, Stage
from afresh.process import forking
from afresh.process.link import Link

_WORTH_PASSING_ON = 8 << 20  # more reaches a new fork sooner, and is not copied


class Understudy:
    def __init__(
        self, take_delivery: Callable[[Link], object], step: Callable[[Stage], Any]
    ) -> None:
        ours, theirs = socket.socketpair()

        def catch_up_and_rehearse(stage: Stage) -> Any:
            ours.close()
            take_delivery(Link(theirs.detach()))
            return step(stage)

        with ours, theirs:
            self._step, self._rehearsal = step, Rehearsal(catch_up_and_rehearse, forking.fork)
            self._link = Link(ours.detach())

    def _pass_on(self, manifest: Manifest, cargo: Cargo) -> bool:
        """At-fork handlers, if they have run, may have freed a twin that the manifest asks for."""
        with contextlib.suppress(EOFError, ConnectionError):
            delivery.send(manifest, cargo, self._link, lambda sent, total: None)
            return True
        return False

    def rehearse(self, manifest: Manifest, cargo: Cargo) -> Outcome:
        """Its forks are left for the caller to reap, so that they end beside the block's."""
        if cargo.size > _WORTH_PASSING_ON or not self._pass_on(manifest, cargo):
            self.end()
            self._rehearsal = Rehearsal(self._step, forking.fork)
        return self._rehearsal.outcome(reaps=False)

    def end(self) -> None:
        self._rehearsal.end()
        self._link.close()
