"""The last part of sending a carry: the plan's cargo goes over the link."""

from collections.abc import Callable

from afresh import _native
from afresh.carry.messages import Loaded, Loading, RoomMade
from afresh.carry.plan import Plan
from afresh.process.link import Link

OnProgress = Callable[[int, int], None]  # takes the bytes sent, and the total


class DiedLoading(EOFError):
    def __init__(self, root: int | None) -> None:
        super().__init__("the receiver has gone")
        self.root = root


def deliver(plan: Plan, link: Link, progress: OnProgress) -> None:
    """Returns once the receiver has loaded it."""
    cargo, total = plan.cargo, plan.cargo.size
    link.send(plan.manifest)
    link.expect(RoomMade)
    link.send_memory(cargo.patches, lambda sent: progress(sent, total))
    patched = _native.spans_size(cargo.patches)
    link.send_memory(cargo.new_memory, lambda sent: progress(patched + sent, total))
    for buffer in cargo.buffers:
        link.send_bytes(buffer)
    link.send_descriptors(cargo.descriptors)
    link.send_bytes(*cargo.first_pickles)
    link.send_bytes(*cargo.last_pickles)

    root = None
    try:
        while isinstance(news := link.expect(Loading, Loaded), Loading):
            root = news.root
    except (EOFError, ConnectionError):
        raise DiedLoading(root) from None
