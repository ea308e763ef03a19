"""The last part of sending a carry: the plan's cargo goes over the link."""

from collections.abc import Callable

from afresh import _native
from afresh.carry.messages import Cargo, Loaded, Loading, Manifest, RoomMade, Setback
from afresh.carry.plan import Plan
from afresh.process import channel, snapshots, supervisor
from afresh.process.link import Link, UnexpectedMessage

OnProgress = Callable[[int, int], None]  # takes the bytes sent, and the total

_STEP = 64 << 20  # between two reports of what has been sent
_IN_FLIGHT = 24 << 20  # what the lanes hold, and the huge pages that their threads have begun


class DiedLoading(EOFError):
    def __init__(self, root: int | None) -> None:
        super().__init__("the receiver has gone")
        self.root = root


def _require_room(size: int) -> None:
    """The OOM killer would choose the receiver, but may strike again before that has gone."""
    if size > _IN_FLIGHT and channel.has_kernel and not snapshots.host.is_parent:
        found = supervisor.processes()
        room = found["host_memory"]["available"] + (found["free_swap"] or 0)
        if room < min(size, _STEP) + _IN_FLIGHT:
            why = "there is not enough memory for a second copy of what has changed"
            raise UnexpectedMessage(Setback(why, may_be_chance=True))


def _send_memory(link: Link, spans: bytes, on_sent: Callable[[int], None]) -> int:
    def between_steps(sent: int) -> None:
        on_sent(sent)
        _require_room(size - sent)

    _require_room(size := _native.spans_size(spans))
    link.send_memory(spans, _STEP, between_steps)
    return size


def send(manifest: Manifest, cargo: Cargo, link: Link, progress: OnProgress) -> None:
    total = cargo.size
    link.send(manifest)
    link.expect(RoomMade)
    patched = _send_memory(link, cargo.patches, lambda sent: progress(sent, total))
    _send_memory(link, cargo.new_memory, lambda sent: progress(patched + sent, total))
    for buffer in cargo.buffers:
        link.send_bytes(buffer)
    link.send_descriptors(cargo.descriptors)
    link.send_bytes(*cargo.first_pickles)
    link.send_bytes(*cargo.last_pickles)


def deliver(plan: Plan, link: Link, progress: OnProgress) -> None:
    """Returns once the receiver has loaded it."""
    send(plan.manifest, plan.cargo, link, progress)
    root = None
    try:
        while isinstance(news := link.expect(Loading, Loaded), Loading):
            root = news.root
    except (EOFError, ConnectionError):
        raise DiedLoading(root) from None
