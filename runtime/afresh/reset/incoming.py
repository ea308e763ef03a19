"""A reset or a recovery, as the new context sees it. messages.py draws the conversation."""

import json
import os
import time

from afresh import _native
from afresh.carry.namespace import NOTEBOOK
from afresh.carry.receiver import Receiver, receive
from afresh.gpu import devices, history
from afresh.process import channel, snapshots, supervisor, writers
from afresh.process.link import Job, Link
from afresh.process.loop import loop
from afresh.reset import after_crash
from afresh.reset.messages import Committed, Continuation, Handover, Ready, held_by
from afresh.session import report_text
from afresh.session.current import Session, current_session
from afresh.session.frontend import Crash
from afresh.session.report import Report, describe_processes


class TakeOver(Job):
    async def run(self, link: Link) -> None:
        """Returns once this process is the context, and has finished the cell that was running."""
        session = current_session()
        receiver = receive(session.namespace, link, held_by(session.frontend.cell))
        handover = link.expect(Handover)
        report, cause = handover.report, handover.cause
        event = describe_recovery(cause) if isinstance(cause, Crash) else describe_reset(session)
        _adopt(session, receiver, handover, event)
        _take_snapshot(session, receiver, cause)
        link.send(Ready())
        report.problems += link.expect(Committed).problems

        answer = channel.call(_native.FRAME_TAKE_OVER)
        if answer is None:
            os._exit(0)
        link.close()
        ended = json.loads(answer.parts[0])
        report.ended += describe_processes(ended)
        if isinstance(cause, Crash):
            _load_last(session, receiver, report, event)
            after_crash.conclude(session, cause, report)
            return
        freed = devices.await_release(cause.gpus, [handover.old_pid, *(p["pid"] for p in ended)])
        _load_last(session, receiver, report, event)
        await _resume(session, cause, report, f"Reset {answer.number}", freed.describe())


def describe_reset(session: Session) -> str:
    """As the error for something that it has released refers to it."""
    generation = supervisor.processes()["generation"]
    return f"reset {generation + 1} (%reset_gpu in cell {session.frontend.count})"


def describe_recovery(crash: Crash) -> str:
    return f"the recovery from a crash in cell {crash.cell_number}"


def _adopt(session: Session, receiver: Receiver, handover: Handover, event: str) -> None:
    report, variables = handover.report, session.variables
    execution = None if isinstance(handover.cause, Crash) else handover.cause.execution
    while execution and execution.cell.used_up:
        report.release(execution.cell.used_up.pop(), "its items were drawn for the loop")
    for name, reason in report.released.items():
        variables.release(name, event, reason, keepable=name in report.keepable)
    variables.doubts = handover.doubts
    # The snapshot will lack these. Should it ever be needed, their errors must say why.
    for scope, late in receiver.names_still_to_load():
        if scope == NOTEBOOK:
            variables.release(str(late), "a crash", "it could not be kept in the host")
    session.note_variables(None)
    session.frontend.take_up(execution)
    _give_back_held(session, receiver)


def _take_snapshot(session: Session, receiver: Receiver, cause: Continuation | Crash) -> None:
    """At the take-over it replaces the old host, or the lifeboat."""
    if not snapshots.ENABLED:
        return
    moment = f"the reset in cell {session.frontend.count}"
    try:
        snapshots.take(cause.restored if isinstance(cause, Crash) else moment)
    except snapshots.Woken:
        receiver.link.close()
        receiver.abandon()
        raise


def _give_back_held(session: Session, receiver: Receiver) -> None:
    if cell := session.frontend.cell:
        for depth, step in enumerate(cell.steps):
            step.held = receiver.extras.pop(depth, step.held)


def _load_last(session: Session, receiver: Receiver, report: Report, event: str) -> None:
    waiting = receiver.names_still_to_load()
    with writers.inherited():
        failures = receiver.load_last()
    _give_back_held(session, receiver)
    for key in waiting:
        label = receiver.label(key)
        if label and key in failures:
            reason = f"it could not be loaded in the new context ({failures[key]})"
            report.release(label, reason)
            report.problems.append(f"{label} was lost: {reason}.")
            session.variables.told.add(label)
            session.variables.release(label, event, reason)
        elif label:
            session.variables.released.pop(label, None)
    report.problems += receiver.problems
    session.note_variables(None)


async def _resume(
    session: Session, continuation: Continuation, report: Report, title: str, freed: str
) -> None:
    frontend, progress, then = session.frontend, continuation.progress, continuation.then
    history.mark(history.CONTEXT_BEGAN, frontend.count)

    def report_and_set_up() -> None:
        with loop.interrupts(allowed=False):
            seconds = time.monotonic() - continuation.started
            report.headline = f"{title} took {seconds:.2f} s. {freed}"
            session.last_report = report
            if not progress.quiet:
                progress.show(report_text.output(report))
            elif news := report_text.news(report, session.variables.told):
                frontend.warn("\n".join(news))
        try:
            frontend.begin()
            if then.before_set_up:
                then.before_set_up()
        finally:
            try:
                frontend.run_set_up(session.on_reset)
            finally:
                frontend.announce_ready()
        if then.after_set_up:
            then.after_set_up(report)

    await frontend.resume(report_and_set_up)
