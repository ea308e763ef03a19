"""Which trial runs when, and what is done about one that fails."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from afresh.trials.records import Record
from afresh.trials.trial import Outcome


@dataclass
class Plan:
    fn: Callable[[Any], Any]
    trials: list[Any]
    jobs: int = 1
    retries: int = 0
    timeout: float | None = None
    shrink: str | None = None
    hide_gpus: bool = False


class Runner(Protocol):
    """Runs at most one trial in each slot. Closing it ends those that are still running."""

    shared_classes: list[type]

    def start(self, slot: int, number: int, changes: dict[str, Any]) -> None:
        """Starts the trial with this number, with `changes` made to its parameters."""

    def wait(self) -> dict[int, Outcome]:
        """Waits briefly. Returns the outcome of each slot whose trial has ended."""

    def gpu_peak(self, slot: int) -> int | None:
        """So far."""


class Sweep:
    def __init__(
        self,
        plan: Plan,
        runner: Runner,
        records: Sequence[Record],
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.plan = plan
        self.runner = runner
        self.records = records
        self.on_progress = on_progress
        self.waiting = deque(range(len(records)))
        self.running: dict[int, tuple[int, float]] = {}  # by slot: a trial, and when it started
        self.changes: dict[int, dict[str, Any]] = {}

    def run(self) -> None:
        try:
            while self.waiting or self.running:
                self._fill_slots()
                self.on_progress()
                for slot, outcome in self.runner.wait().items():
                    self._conclude(self.running.pop(slot)[0], outcome)
                for slot, (number, started) in self.running.items():
                    self.records[number].seconds = time.monotonic() - started
                    self.records[number].gpu_peak = self.runner.gpu_peak(slot)
        except KeyboardInterrupt:
            for record in self.records:
                if record.state in ("waiting", "running"):
                    record.state, record.error = "interrupted", KeyboardInterrupt()

    def _fill_slots(self) -> None:
        for slot in range(self.plan.jobs):
            if self.waiting and slot not in self.running:
                number = self.waiting.popleft()
                record = self.records[number]
                record.state, record.seconds = "running", 0.0
                record.attempts += 1
                self.running[slot] = number, time.monotonic()
                self.runner.start(slot, number, self.changes.get(number, {}))

    def _conclude(self, number: int, outcome: Outcome) -> None:
        record, shrink = self.records[number], self.plan.shrink
        if outcome.parcel:
            outcome.parcel.address_to(self.runner.shared_classes)
        record.conclude(outcome)
        if record.error is None or record.attempts > self.plan.retries:
            return
        if shrink and outcome.out_of_memory:
            self.changes[number] = {shrink: max(1, record.params[shrink] // 2)}
            record.params = {**record.params, **self.changes[number]}
        record.state = "waiting"
        self.waiting.appendleft(number)
