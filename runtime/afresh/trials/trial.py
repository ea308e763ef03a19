"""What happens inside a trial's process, on this machine or another."""

import faulthandler
import os
import re
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from afresh import adapters
from afresh.carry.parcel import Parcel
from afresh.carry.walker import Released
from afresh.errors import summarise
from afresh.gpu.failures import is_out_of_memory

TIMEOUT_GRACE_S = 2.0  # a trial ends itself at its timeout, to leave a traceback; then it is killed


@dataclass
class Outcome:
    seconds: float = 0.0
    parcel: Parcel | None = None  # the value, or the error if there is a `summary`
    summary: str = ""  # the error in one line
    traceback: str = ""
    ending: str = ""  # how the process ended, if it did so without a result
    timed_out: bool = False
    out_of_memory: bool = False
    gpu_peak: int | None = None

    @classmethod
    def of_death(
        cls, ending: str, crash_log: int, seconds: float, timeout: float | None
    ) -> "Outcome":
        log = os.pread(crash_log, 16 << 10, 0).decode(errors="replace")
        timed_out = timeout is not None and seconds >= timeout
        # The frames below the trial's function are the runtime's.
        log = re.split(rf'(?m)^  File "{re.escape(__file__)}"', log)[0]
        killed = "SIGKILL" in ending and not timed_out  # nobody else here sends it
        return cls(seconds, traceback=log, ending=ending, timed_out=timed_out, out_of_memory=killed)


def _failure(error: BaseException, shared_classes: list[type]) -> Outcome:
    frames = error.__traceback__ and error.__traceback__.tb_next
    outcome = Outcome(
        summary=summarise(error),
        traceback="".join(traceback.format_exception(type(error), error, frames)),
        out_of_memory=is_out_of_memory(error),
    )
    try:
        outcome.parcel = Parcel.pack(error, shared_classes)
    except Exception:  # the summary and the traceback will have to do
        outcome.parcel = None
    return outcome


def _pack_value(value: object, shared_classes: list[type]) -> Parcel:
    try:
        return Parcel.pack(value, shared_classes)
    except Released as what:
        raise TypeError(f"the trial's result cannot be brought back: it holds {what}") from None


def run(
    prepare: Callable[[], tuple[Callable[[Any], Any], Any]],
    shared_classes: list[type],
    crash_log: int,
    timeout: float | None,
    explain: Callable[[BaseException], object] = id,
) -> Outcome:
    """`prepare` gives the function and its argument. It may fail as the trial itself may."""
    faulthandler.enable(crash_log, all_threads=False)
    if timeout is not None:
        faulthandler.dump_traceback_later(timeout, exit=True, file=crash_log)
    started = time.monotonic()
    try:
        fn, trial = prepare()
        for adapter in adapters.active():
            adapter.reseed()
        value = fn(trial)
        faulthandler.cancel_dump_traceback_later()
        outcome = Outcome(parcel=_pack_value(value, shared_classes))
    except BaseException as error:
        faulthandler.cancel_dump_traceback_later()
        explain(error)
        outcome = _failure(error, shared_classes)
    outcome.seconds = time.monotonic() - started
    return outcome
