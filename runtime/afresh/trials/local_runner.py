"""Trials on this machine: starting them, watching them and the GPUs, and ending them."""

import contextlib
import os
import select
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from afresh import _native
from afresh.gpu import devices, vendor, visibility
from afresh.process import channel, parents, supervisor
from afresh.process.link import Helper
from afresh.process.writers import flush_all
from afresh.session.current import current_session
from afresh.trials import deadline
from afresh.trials.captures import has_displays_captured, has_warnings_recorded
from afresh.trials.forks import Forks, end
from afresh.trials.interrupts import Interrupts
from afresh.trials.messages import Accepted
from afresh.trials.own_forks import forks_for
from afresh.trials.sweep import CannotStart, Spec
from afresh.trials.template import RunTrial
from afresh.trials.trial import Outcome

POLL_S = 0.2


@dataclass
class _Running:
    link: Helper
    crash_log: int
    shared_classes: list[type]
    own_cards: set[str]  # the UUIDs of those that it shares with no other trial
    baseline: int  # the memory in use on them before it started
    started: float = field(default_factory=time.monotonic)
    peak: int | None = None


def _memory_in_use(reading: devices.Reading, uuids: set[str]) -> int:
    return sum(device.used or 0 for device in reading.devices if device.uuid in uuids)


def visible_gpus(reading: devices.Reading) -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES to deal out."""
    visible = visibility.visible(reading)
    if trespass := visibility.trespass(visible.values(), reading):
        raise ValueError(f"nothing was run, because of what a cell has made visible: {trespass}")
    if not reading.devices:  # there is nothing to check them against
        return (visibility.setting() or "").replace(",", " ").split()
    return list(visible)


class LocalRunner:
    def __init__(self, spec: Spec, forks: Forks) -> None:
        self.spec = spec
        self.forks = forks
        self.running: dict[int, _Running] = {}
        self.reading = devices.reading()
        self.gpus = visible_gpus(self.reading) if spec.jobs > 1 else []
        if spec.hide_gpus:
            self.gpus = [""]

    def start(
        self, slot: int, number: int, changes: dict[str, Any], job: RunTrial | None = None
    ) -> None:
        gpu = self.gpus[slot % len(self.gpus)] if self.gpus else None
        orders = replace(
            job or RunTrial(number, changes, gpu, self.spec.timeout),
            captures_displays=self.spec.is_watched and has_displays_captured(),
            records_warnings=self.spec.is_watched and has_warnings_recorded(),
            request=parents.latest() | {"buffers": []},
        )
        try:
            crash_log = _native.memory_file()
        except OSError as error:
            raise CannotStart(str(error)) from None

        def instruct(link: Helper) -> None:
            link.send(orders)
            link.send_descriptors([crash_log])
            link.expect(Accepted)

        try:
            link = self.forks.start(instruct)
        except BaseException:
            os.close(crash_log)
            raise
        own = self._own_cards(gpu)
        in_use = _memory_in_use(self.reading, own)
        self.running[slot] = _Running(link, crash_log, self.forks.shared_classes, own, in_use)

    def _own_cards(self, gpu: str | None) -> set[str]:
        if self.spec.jobs > max(1, len(self.gpus)):
            return set()
        visible = visibility.visible(self.reading)
        return {device.uuid for entry, device in visible.items() if gpu in (None, entry)}

    def gpu_peak(self, slot: int) -> int | None:
        return self.running[slot].peak

    def _sample(self) -> None:
        if not self.reading.devices:
            return
        try:
            latest = devices.reading()
        except OSError:  # out of descriptors; the trials matter more than their peaks
            return
        self.reading = latest if latest.devices else self.reading
        listed = [p for device in self.reading.devices for p in device.processes or ()]
        for trial in self.running.values():
            used = [p.used for p in listed if p.pid == trial.link.pid and p.used is not None]
            if not used and trial.own_cards:  # in a container or under WSL2, the list is no help
                used = [max(0, _memory_in_use(self.reading, trial.own_cards) - trial.baseline)]
            if used:
                trial.peak = max(trial.peak or 0, sum(used))

    def wait(self) -> dict[int, Outcome]:
        poller = select.poll()
        for trial in self.running.values():
            poller.register(trial.link, select.POLLIN)
        ready = {descriptor for descriptor, _ in poller.poll(POLL_S * 1000)}
        self._sample()
        limit = (self.spec.timeout or float("inf")) + deadline.GRACE_S
        return {
            slot: self._finish(slot, has_spoken=trial.link.fileno() in ready)
            for slot, trial in list(self.running.items())
            if trial.link.fileno() in ready or time.monotonic() - trial.started > limit
        }

    def _finish(self, slot: int, *, has_spoken: bool) -> Outcome:
        trial, outcome = self.running[slot], None
        with contextlib.suppress(EOFError, ConnectionError):
            outcome = trial.link.expect(Outcome) if has_spoken else None
        seconds, pid = time.monotonic() - trial.started, trial.link.pid
        ending = end(trial.link)
        outcome = outcome or Outcome.of_death(ending, trial.crash_log, seconds, self.spec.timeout)
        os.close(self.running.pop(slot).crash_log)
        outcome.gpu_peak = trial.peak
        if outcome.captured:
            outcome.captured.hand_over(trial.shared_classes)
        if outcome.parcel:
            outcome.parcel.address_to(trial.shared_classes)
        if self.reading.devices:  # or the next trial could find the card still full
            with contextlib.suppress(OSError):
                devices.await_release(self.reading, [pid])
            self._sample()
        return outcome

    def close(self) -> None:
        for trial in self.running.values():
            end(trial.link)
            os.close(trial.crash_log)
        self.forks.close()


def _warn_of_held_memory() -> None:
    if vendor.is_initialised():
        held = devices.describe_held(devices.reading(), [os.getpid(), *supervisor.children()])
        holder, remedy = "notebook", "Run %reset_gpu first to give it to them."
        if not channel.has_kernel:
            holder, remedy = "program", "Use it only in trials, or in an afresh.gpu_scope."
        current_session().frontend.warn(
            f"this {holder} is using the GPU, and new contexts cannot have its share. "
            f"{held} {remedy}"
        )


@contextlib.contextmanager
def local_runner(spec: Spec, interrupts: Interrupts) -> Iterator[LocalRunner]:
    with forks_for(spec, interrupts) as forks:
        if not spec.hide_gpus:
            _warn_of_held_memory()
        flush_all()  # trials may write to the same files, and their lines come after ours
        with contextlib.closing(LocalRunner(spec, forks)) as runner:
            yield runner
