"""A reset, as the old context sees it. messages.py draws the conversation.

It is a transaction. Until the new context has loaded everything, any failure or interrupt leaves
this one going on as it was. Then comes the commit: this context closes its writers and waits to be
ended. That cannot be undone, so a new context that dies from then on is replaced by another.
"""

import contextlib
import os
import time
from collections.abc import Callable
from typing import NoReturn

from afresh.carry.orders import Orders
from afresh.carry.retry import Carried, CarryError, NoRoomError, carried
from afresh.gpu import devices
from afresh.process import litter, snapshots, supervisor
from afresh.process.ending import Ending
from afresh.process.loop import loop
from afresh.process.writers import close_writers, flush_all
from afresh.reset.errors import CANNOT_RESUME, ResetError
from afresh.reset.incoming import TakeOver, describe_reset
from afresh.reset.messages import Committed, Continuation, Handover, Ready, Then, held_by
from afresh.reset.progress import Progress
from afresh.reset.review import Review, kept_but_released, stuck_blocks
from afresh.session.current import Session
from afresh.session.frontend import Crash
from afresh.session.report import Report, describe_processes

ATTEMPTS_AFTER_COMMIT = 5


class _DiedAfterCommit(CarryError):
    def __init__(self, ending: Ending, problems: list[str], orders: Orders) -> None:
        super().__init__(f"the new context {ending} as it took over")
        self.problems = problems  # of closing the writers
        self.orders = orders  # for the next attempt


def hand_over(carry: Carried, handover: Handover) -> NoReturn:
    """Raises if the new context dies before it has taken over."""
    link, plan = carry.link, carry.plan
    handover.report.copied = plan.cargo.size
    problems: list[str] = []
    with loop.interrupts(allowed=False):
        try:
            link.send(handover)
            link.expect(Ready)
        except (EOFError, ConnectionError):
            raise CarryError(f"the new context {link.end()} as it got ready") from None
        if not isinstance(handover.cause, Crash):  # a lifeboat has no writers left to close
            problems = close_writers(plan.released_objects(), plan.is_carried)
            flush_all()
            litter.clear()
        with contextlib.suppress(EOFError, ConnectionError):
            link.send(Committed(problems))
            link.expect()  # nothing more comes: the kernel ends this process meanwhile
        orders = carry.orders
        for root, fate in plan.each():
            if fate.released:  # or the next attempt would keep a writer that has just been closed
                orders = orders.dropping(root.keys, fate.released)
        raise _DiedAfterCommit(link.end(), problems, orders)


def _first_orders(session: Session, keep: frozenset[str]) -> Orders:
    frontend, cell = session.frontend, session.frontend.cell
    is_at_reset = cell is not None and cell.at_reset()
    is_current = is_at_reset and frontend.snapshot("part of", only_if_clean=True)
    doubts = session.variables.doubts
    event = describe_reset(session)
    return Orders(TakeOver(), doubts, held_by(cell), keep, event, host_is_current=is_current)


def dry_run(session: Session, keep: frozenset[str], *, force: bool) -> Report:
    """Does all that a reset does, short of the commit."""
    try:
        with carried(session.namespace, _first_orders(session, keep), force=True) as carry:
            report = Report.of(carry.plan, snapshots.host.moment)
            obstacles = [*carry.orders.overridden, *kept_but_released(carry.plan, carry.orders)]
            would_draw = any(stuck_blocks(carry.plan, carry.orders))
    except CarryError as error:
        raise ResetError(f"a reset would fail, because {error}.") from None
    if would_draw:
        report.notes.append("The loop's remaining items would be drawn at once, to carry them.")
    outlook = "A reset would do this:"
    if obstacles and not force:
        outlook = f"A reset would fail, because {obstacles[0]}. With --force it would do this:"
    children = supervisor.processes()["children"]
    pids = [os.getpid(), *(child["pid"] for child in children)]
    held_memory = devices.describe_held(devices.reading(), pids)
    report.headline = f"Dry run: nothing was reset. {held_memory} {outlook}"
    report.ended += describe_processes(children)
    return report


def can_resume(session: Session) -> bool:
    """Whether another process could go on from here."""
    cell = session.frontend.cell
    return bool(cell and cell.at_reset()) and supervisor.processes()["context_pid"] == os.getpid()


def reset(
    session: Session, keep: frozenset[str], *, force: bool, quiet: bool, then: Then | None = None
) -> NoReturn:
    """Raises, or never returns: the cell goes on in the new context, at its next statement."""
    frontend, cell, started = session.frontend, session.frontend.cell, time.monotonic()
    if cell is None or not can_resume(session):
        raise ResetError(CANNOT_RESUME)
    first_orders = _first_orders(session, keep)
    review, progress = Review(session, cell, force=force), Progress(quiet=quiet)

    def attempt(orders: Orders) -> NoReturn:
        namespace = session.namespace
        with carried(namespace, orders, force=force, review=review, progress=progress) as carry:
            report = Report.of(carry.plan, snapshots.host.moment)
            report.notes += review.notes
            report.problems += review.problems
            rest = Continuation(
                frontend.suspend(), started, progress, devices.reading(), then or Then()
            )
            hand_over(carry, Handover(report, carry.plan.doubts, rest))

    try:
        attempt(first_orders)
    except _DiedAfterCommit as death:
        review.problems += death.problems
        later_orders = death.orders
    except CarryError as error:
        advice = " Use --force to reset without whatever cannot be carried."
        if force or isinstance(error, NoRoomError):
            advice = ""
        raise ResetError(f"nothing was reset, because {error}.{advice}") from None
    _see_through(attempt, later_orders)


def _see_through(attempt: Callable[[Orders], NoReturn], orders: Orders) -> NoReturn:
    with loop.interrupts(allowed=False):
        for _ in range(ATTEMPTS_AFTER_COMMIT):
            try:
                attempt(orders)
            except CarryError as error:
                failure = str(error)
                orders = error.orders if isinstance(error, _DiedAfterCommit) else orders
    raise ResetError(
        f"the reset could not be finished, because {failure}. This context goes on with all its "
        "variables, but the files that it had open for writing have been finished and closed."
    )
