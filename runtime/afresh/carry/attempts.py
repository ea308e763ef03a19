"""Reviving a helper and carrying everything to it, again if need be, until that works or cannot."""

import contextlib
from collections.abc import Callable, Iterator

from afresh import adapters
from afresh.carry import session
from afresh.carry.link import Helper
from afresh.carry.messages import Setback, SetbackError
from afresh.carry.sender import Orders, Sender
from afresh.loop import loop
from afresh.shell import ZMQInteractiveShell

UNCLEAN_ATTEMPTS = 6  # after which the helper may be unclean, and the old host stays
DEATHS = 3


class CarryError(Exception):
    """The helper could not be brought up to date. The sender is as it was."""


class Replan(Exception):
    """Raised by a reviewer that has changed something, to start over."""


def _ignore(*_: object) -> None:
    pass


class _Setbacks:
    def __init__(self, orders: Orders, force: bool) -> None:
        self.orders = orders
        self.force = force
        self.unclean = self.deaths = 0

    def learn(self, sender: Sender, setback: Setback) -> None:
        """Changes the orders so that the next attempt gets further, or raises CarryError."""
        orders = self.orders
        keys = sender.roots[setback.root].keys if setback.root else []
        if setback.error is None:
            self.unclean += 1
            orders.stay_clean = self.unclean < UNCLEAN_ATTEMPTS
            orders.last.update(keys)
            if setback.module:
                session.late_packages.add(adapters.package_of(setback.module))
            return
        label = next(filter(None, (sender.scopes[scope].label(name) for scope, name in keys)), None)
        if keys and (self.force or not label):
            why = f"it could not be loaded in the new context ({setback.error})"
            orders.dropped |= dict.fromkeys(keys, why)
        elif keys:
            raise CarryError(f"{label} could not be loaded in the new context ({setback.error})")
        else:
            self.deaths += 1
            if not self.force or self.deaths >= DEATHS:
                raise CarryError(f"the new context failed: {setback.error}")
            orders.trust_host = self.deaths == 1


@contextlib.contextmanager
def carried(
    shell: ZMQInteractiveShell,
    orders: Orders,
    *,
    force: bool = False,
    review: Callable[[Sender], object] = _ignore,
    progress: Callable[[int, int], None] | None = _ignore,
) -> Iterator[Sender]:
    """Yields a sender whose helper has loaded everything, and ends that helper afterwards.

    With no `progress`, it stops at the plan. `force` leaves out what cannot be loaded.
    """
    setbacks = _Setbacks(orders, force)
    while True:
        link = Helper()
        sender = Sender(shell, link, orders)
        try:
            try:
                sender.plan()
                review(sender)
                if progress:
                    sender.deliver(progress)
            except Replan:
                continue
            except SetbackError as error:
                setbacks.learn(sender, error.setback)
                continue
            except (EOFError, ConnectionError):
                setbacks.learn(sender, Setback(f"its process {link.end()}", root=sender.loading))
                continue
            except MemoryError:
                raise CarryError("there is not enough memory") from None
            yield sender
            return
        finally:
            with loop.interrupts(allowed=False):
                link.end()
                sender.close()
