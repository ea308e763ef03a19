"""The template that trials are forked from, and those forks. forks.py is the other side."""

import contextlib
import gc
import os
from dataclasses import dataclass, field
from typing import Any, NoReturn

from afresh.carry.namespace import Key, Namespace, variables_of
from afresh.carry.receiver import Pairs, Receiver, receive
from afresh.gpu import questions, visibility
from afresh.pickling import inherited, trial_modules
from afresh.pickling.names import Names
from afresh.pickling.walker import no_collections
from afresh.plugins import waiting
from afresh.process import channel, nursery, parents, snapshots, streams
from afresh.process.link import Job, Link
from afresh.process.loop import loop
from afresh.process.writers import file_time, flush_all, rejoin
from afresh.reset.messages import held_by
from afresh.session import awakening
from afresh.session.current import current_session
from afresh.trials import trial
from afresh.trials.captures import Captures
from afresh.trials.messages import FUNCTION, TRIALS, Accepted, TemplateOrders, TemplateReady
from afresh.trials.reach import Reach
from afresh.trials.watch import NO_TEMPLATE, Watch

_EVENT = "the move to a trial's fresh context"


@dataclass
class _Inherited:
    """In a receiver's place, for a template that is a fork of the program itself."""

    namespace: Namespace
    extras: dict[Any, Any]
    pairs = None

    def names_still_to_load(self) -> list[Key]:
        return []

    def load_last(self) -> dict[Key, str]:
        return {}


@dataclass
class _Template:
    receiver: Receiver | _Inherited
    shared_classes: list[type]
    orders: TemplateOrders
    memory: int = NO_TEMPLATE
    watch: Watch | None = None
    made_at: float = field(default_factory=file_time)

    def make_watch(self) -> Watch:
        namespace = self.receiver.namespace
        reach = Reach(Names().user_modules, variables_of(namespace), namespace.fixtures())
        return Watch(reach, self.receiver.extras[FUNCTION], self.memory)

    def prepare_watch(self) -> None:
        # Only a process itself is sure to be allowed to open this. Its forks can then read it.
        with contextlib.suppress(OSError):
            self.memory = os.open("/proc/self/mem", os.O_RDONLY)
        # Otherwise each trial has more to load or set up first, and makes its own.
        session = current_session()
        if self.receiver.names_still_to_load() or session.on_reset:
            return
        function = self.receiver.extras[FUNCTION]
        if not (waiting.exist() and awakening.wake(session, [function], is_dry=True)):
            with no_collections():
                self.watch = self.make_watch()
                gc.freeze()
                gc.unfreeze()  # into the oldest generation, or each trial would go through it all


_template: _Template


def pairs() -> tuple[Pairs, TemplateOrders]:
    """In a trial of a sweep that has `originals`."""
    assert _template.receiver.pairs
    return _template.receiver.pairs, _template.orders


def inherit(extras: dict[Any, Any], classes: list[type], *, is_watched: bool) -> None:
    global _template
    orders = TemplateOrders({}, [], is_watched, {}, set())
    _template = _Template(_Inherited(current_session().namespace, extras), classes, orders)
    if is_watched:
        _template.prepare_watch()


@dataclass(frozen=True)
class BecomeTemplate(Job):
    is_paired: bool

    async def run(self, link: Link) -> NoReturn:
        global _template
        session = current_session()
        extras = held_by(session.frontend.cell)
        receiver = receive(session.namespace, link, extras, Pairs() if self.is_paired else None)
        orders = link.expect(TemplateOrders)
        for name, reason in orders.released.items():
            session.variables.release(name, _EVENT, reason)
        known = {id(cls): cls for cls in Names().list_user_classes()}
        # A class that nothing uses any more may have been freed here.
        shared = [known.get(address, object) for address in orders.shared_classes]
        _template = _Template(receiver, [*shared, *receiver.new_classes], orders)
        if orders.is_watched:
            _template.prepare_watch()
        link.send(TemplateReady(snapshots.obstacle()))
        if not channel.has_kernel:
            nursery.serve(link.receive_descriptor())
        link.close()
        snapshots.become_one()


@dataclass(frozen=True)
class RunTrial(Job):
    number: int
    changes: dict[str, Any]  # to its parameters
    gpu: str | None  # the one card that it sees. Empty for none, and None for all.
    timeout: float | None
    captures_displays: bool = field(default=False, kw_only=True)
    records_warnings: bool = field(default=False, kw_only=True)
    # The one that the kernel is serving. The host's is older, and may not allow input.
    request: dict[str, Any] = field(default_factory=dict, kw_only=True)

    async def run(self, link: Link) -> NoReturn:
        crash_log = link.receive_descriptor()
        snapshots.own_descriptors.add(crash_log)
        link.send(Accepted())
        parents.set_latest(self.request)
        self._show_its_card()
        questions.stop_asking_aside()
        streams.write_whole_lines()
        captures = Captures(of_displays=self.captures_displays, of_warnings=self.records_warnings)
        with loop.interrupts(allowed=True):
            outcome = self._run(crash_log)
        if _template.orders.is_watched:  # any other answers for its own changes
            outcome.captured = captures.added(_template.shared_classes)
        flush_all()
        link.send(outcome)
        link.receive_bytes()  # it holds its GPU memory until that has been measured
        os._exit(0)

    def _run(self, crash_log: int) -> trial.Outcome:
        classes, explain = _template.shared_classes, current_session().variables.explain
        return trial.run(self._prepare, classes, crash_log, self.timeout, explain, self._reseeds())

    def _reseeds(self) -> bool:
        return True

    def _show_its_card(self) -> None:
        if self.gpu is not None:
            visibility.show_only(self.gpu)

    def _prepare(self) -> trial.Prepared:
        session, receiver = current_session(), _template.receiver
        for (_, name), why in receiver.load_last().items():
            session.variables.release(str(name), _EVENT, why)
        self._show_its_card()  # a library that was imported just now has its old settings
        rejoin(_template.made_at)
        for source in session.on_reset:
            session.frontend.run_source(source)
        trial_modules.note_trial_start()
        inherited.note_trial_start()
        params = receiver.extras[TRIALS][self.number]
        if self.changes:
            params = {**params, **self.changes}
        call = [receiver.extras[FUNCTION], params]
        if waiting.exist() and _template.orders.is_watched:
            awakening.wake(session, call)
        watch = _template.watch
        if watch is None and _template.orders.is_watched:
            watch = _template.make_watch()
        return call[0], call[1], watch
