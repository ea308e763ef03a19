"""Trials on this machine.

The live context carries everything to a fork of the host, as for a reset, but keeps its own place.
That fork parks as the *template*, and each trial is a fork of it. template.py is the other side.
"""

import contextlib
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from afresh import _native, devices, overview, shell, snapshots
from afresh.carry.attempts import CarryError, carried
from afresh.carry.link import Helper
from afresh.carry.scopes import EXTRAS
from afresh.carry.sender import Orders, Sender
from afresh.loop import loop
from afresh.report import Report
from afresh.trials import template
from afresh.trials.sweep import Plan
from afresh.trials.trial import TIMEOUT_GRACE_S, Outcome

POLL_S = 0.2

_carrying = threading.Lock()  # a carry changes the recursion limit and other process-wide state


@dataclass
class _Running:
    link: Helper
    crash_log: int
    baseline: int  # GPU memory in use before it started
    started: float = field(default_factory=time.monotonic)
    peak: int | None = None


def _memory_in_use(reading: devices.Reading) -> int:
    return sum(device.used or 0 for device in reading.devices)


def _visible_gpus(reading: devices.Reading) -> list[str]:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:  # by UUID, since CUDA and NVML may number the cards differently
        return [device.uuid for device in reading.devices]
    return chosen.replace(",", " ").split()


class LocalRunner:
    def __init__(self, plan: Plan, template_pid: int, shared_classes: list[type]) -> None:
        self.plan = plan
        self.template_pid = template_pid
        self.shared_classes = shared_classes
        self.running: dict[int, _Running] = {}
        self.reading = devices.reading()
        self.gpus = _visible_gpus(self.reading) if plan.jobs > 1 else []
        if plan.hide_gpus:
            self.gpus = [""]

    def start(self, slot: int, number: int, changes: dict[str, Any]) -> None:
        gpu = self.gpus[slot % len(self.gpus)] if self.gpus else None
        with loop.interrupts(allowed=False):  # a trial that nobody knows of could not be ended
            link = Helper(self.template_pid)
            trial = _Running(link, os.memfd_create("afresh-trial"), _memory_in_use(self.reading))
            self.running[slot] = trial
            with contextlib.suppress(EOFError, ConnectionError):  # wait() will find it dead
                link.await_greeting()
                link.send(template.TRIAL)
                link.send((number, changes, gpu, self.plan.timeout))
                with socket.socket(fileno=os.dup(link.fileno())) as duplicate:
                    socket.send_fds(duplicate, [b"."], [trial.crash_log])

    def gpu_peak(self, slot: int) -> int | None:
        return self.running[slot].peak

    def _sample(self) -> None:
        if not self.reading.devices:
            return
        latest = devices.reading()
        self.reading = latest if latest.devices else self.reading
        listed = [p for device in self.reading.devices for p in device.processes or ()]
        for trial in self.running.values():
            used = [p.used for p in listed if p.pid == trial.link.pid and p.used is not None]
            if not used and self.plan.jobs == 1:  # in a container, the listed pids are not ours
                used = [max(0, _memory_in_use(self.reading) - trial.baseline)]
            if used:
                trial.peak = max(trial.peak or 0, sum(used))

    def wait(self) -> dict[int, Outcome]:
        poller = select.poll()
        for trial in self.running.values():
            poller.register(trial.link, select.POLLIN)
        ready = {descriptor for descriptor, _ in poller.poll(POLL_S * 1000)}
        self._sample()
        limit = (self.plan.timeout or float("inf")) + TIMEOUT_GRACE_S
        return {
            slot: self._finish(slot, has_spoken=trial.link.fileno() in ready)
            for slot, trial in list(self.running.items())
            if trial.link.fileno() in ready or time.monotonic() - trial.started > limit
        }

    def _finish(self, slot: int, *, has_spoken: bool) -> Outcome:
        trial, outcome = self.running[slot], None
        with contextlib.suppress(EOFError, ConnectionError):
            outcome = trial.link.receive() if has_spoken else None
        seconds, pid = time.monotonic() - trial.started, trial.link.pid
        ending = trial.link.end()
        outcome = outcome or Outcome.of_death(ending, trial.crash_log, seconds, self.plan.timeout)
        os.close(self.running.pop(slot).crash_log)
        outcome.gpu_peak = trial.peak
        if self.reading.devices:  # or the next trial could find the card still full
            devices.await_release(self.reading, [pid])
            self._sample()
        return outcome

    def close(self) -> None:
        for trial in self.running.values():
            trial.link.end()
            os.close(trial.crash_log)


def _warn_of_held_memory() -> None:
    if _native.cuda_is_initialised():
        held = devices.describe_held(devices.reading(), [os.getpid(), *overview.children()])
        print(
            f"afresh: this notebook is using the GPU, and trials cannot have its share. {held} "
            "Run %reset_gpu first to give it to them.",
            file=sys.stderr,
        )


def _require_job(sender: Sender) -> None:
    for key, what in ((template.FUNCTION, "the function"), (template.TRIALS, "its arguments")):
        fate = sender.fate_of((EXTRAS, key))
        if fate and fate.released:
            raise TypeError(f"{what} cannot be taken to a fresh context: {fate.released}")


def _make_template(stack: contextlib.ExitStack, plan: Plan) -> LocalRunner:
    extras = {template.FUNCTION: plan.fn, template.TRIALS: plan.trials}
    orders = Orders(template.TEMPLATE, extras, stay_clean=True)
    sender = stack.enter_context(carried(shell.current(), orders, force=True, review=_require_job))
    report = Report.of(sender, snapshots.host.moment)
    if report.stale:
        print(
            f"afresh: trials see {', '.join(report.stale)} as of {report.host_moment}.",
            file=sys.stderr,
        )
    users = sender.names.find_user_classes()
    shared = {name: cls for name, cls in users.items() if name in sender.terms.theirs.classes}
    sender.link.send((report.released, list(shared)))
    if obstacle := sender.link.receive():
        raise CarryError(f"no fork could take over from it: {obstacle}")
    return LocalRunner(plan, sender.link.pid, [*shared.values(), *sender.first_classes])


@contextlib.contextmanager
def local_runner(plan: Plan) -> Iterator[LocalRunner]:
    if not plan.hide_gpus:
        _warn_of_held_memory()
    with contextlib.ExitStack() as stack:
        try:
            with _carrying:
                runner = _make_template(stack, plan)
        except (CarryError, EOFError, ConnectionError) as error:
            raise RuntimeError(f"could not make a fresh context: {error}") from None
        try:
            yield runner
        finally:
            with loop.interrupts(allowed=False):
                runner.close()
