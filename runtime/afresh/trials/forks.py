"""Getting a fresh process for each trial.

The live context carries everything to a fork of the host, as for a reset, but keeps its own place.
That fork becomes a snapshot, the *template*, and each trial is a fork of it.
"""

import contextlib
import os
import threading
from collections.abc import Callable

from afresh import _native
from afresh.carry import standby
from afresh.carry.orders import Orders
from afresh.carry.plan import Plan
from afresh.carry.retry import Carried, CarryError, carried
from afresh.carry.scopes import EXTRAS
from afresh.process import channel, snapshots
from afresh.process.ending import Ending
from afresh.process.link import Helper
from afresh.session.current import current_session
from afresh.session.report import Report
from afresh.trials.interrupts import Interrupts
from afresh.trials.messages import FUNCTION, TRIALS, TemplateOrders, TemplateReady
from afresh.trials.sweep import CannotStart, Spec
from afresh.trials.template import BecomeTemplate

LOSSES = 8  # of templates and forks, with no trial started in between
SPARE_DESCRIPTORS = 8  # for a new link, and for the calls to the kernel that watch and end it

_carrying = threading.Lock()  # a carry changes the recursion limit and other process-wide state


def end(link: Helper) -> Ending:
    """As Helper.end, even with no descriptor left for the kernel's answer."""
    try:
        return link.end()
    except OSError:
        channel.send(_native.FRAME_END, number=link.pid, descriptor=link.fileno())
        link.pid = 0
        link.close()
        return Ending(circumstance="ended")


def _require_spare_descriptors() -> None:
    with contextlib.ExitStack() as stack:
        for _ in range(SPARE_DESCRIPTORS):
            stack.callback(os.close, os.open("/", os.O_PATH))


def _review(plan: Plan, orders: Orders) -> None:
    for key, what in ((FUNCTION, "the function"), (TRIALS, "its arguments")):
        fate = plan.fate_of((EXTRAS, key))
        if fate and fate.released:
            raise TypeError(f"{what} cannot be taken to a fresh context: {fate.released}")


class Forks:
    """Makes the template when it is first needed, and again if it is lost."""

    def __init__(self, spec: Spec, interrupts: Interrupts) -> None:
        self.spec = spec
        self.interrupts = interrupts
        self.shared_classes: list[type] = []  # with the present template
        self._template: int | None = None  # as `_revive` knows it
        self._carry = contextlib.ExitStack()

    def start(self, instruct: Callable[[Helper], None]) -> Helper:
        """Returns a fork that has taken its instructions. One that dies sooner is replaced."""
        for _ in range(LOSSES):
            try:
                _require_spare_descriptors()
                if self._template is None:
                    with contextlib.ExitStack() as stack:
                        self._template, self._carry = self._make_template(stack), stack.pop_all()
                return self._fork(self._template, instruct)
            except (EOFError, ConnectionError):
                self.close()
            except (CarryError, OSError) as error:
                raise CannotStart(str(error)) from None
        raise CannotStart(f"its process ended before it could begin, {LOSSES} times in a row")

    def _revive_host(self) -> Helper:
        return standby.revive()

    def _revive(self, source: int) -> Helper:
        return Helper(source)

    def _fork(self, template: int, instruct: Callable[[Helper], None]) -> Helper:
        link = self._revive(template)
        try:
            link.await_greeting()
            instruct(link)
        except BaseException:
            end(link)
            raise
        return link

    def _make_template(self, stack: contextlib.ExitStack) -> int:
        """Closing `stack` ends it."""
        return self._carry_to_template(stack).pid

    def _carry_to_template(self, stack: contextlib.ExitStack) -> Helper:
        session, extras = current_session(), {FUNCTION: self.spec.fn, TRIALS: self.spec.trials}
        job = BecomeTemplate(is_paired=self.spec.originals is not None)
        orders = Orders(job, session.variables.doubts, extras, stay_clean=True)
        with self.interrupts.raising_once(), _carrying:
            carry = stack.enter_context(
                carried(
                    session.namespace,
                    orders,
                    force=True,
                    review=_review,
                    open_link=self._revive_host,
                )
            )
            stack.callback(end, carry.link)
            self._finish_template(carry)
        return carry.link

    def _finish_template(self, carry: Carried) -> None:
        report = Report.of(carry.plan, snapshots.host.moment, with_overview=False)
        if report.stale:
            stale = ", ".join(report.stale)
            current_session().frontend.warn(f"trials see {stale} as of {report.host_moment}.")
        shared = carry.plan.classes_in_common()
        kinds = self.spec.originals.learn(carry.plan) if self.spec.originals else {}
        hooked = {cls.__name__ for fate in carry.plan.fates for cls in fate.hooked}
        carry.link.send(
            TemplateOrders(
                report.released, list(map(id, shared)), self.spec.is_watched, kinds, hooked
            )
        )
        if obstacle := carry.link.expect(TemplateReady).obstacle:
            raise CarryError(f"no fork could take over from it: {obstacle}")
        self.shared_classes = [*shared, *carry.plan.new_classes]

    def close(self) -> None:
        self._template = None
        self._carry.close()
