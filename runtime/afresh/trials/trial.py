"""What happens inside a trial's process, on this machine or another."""

import contextlib
import faulthandler
import inspect
import os
import re
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from afresh.gpu.failures import is_out_of_memory
from afresh.pickling.parcel import Parcel
from afresh.pickling.walker import Released
from afresh.plugins import adapters
from afresh.process.ending import Ending
from afresh.process.writers import closed_afterwards, flush_all, never_freed
from afresh.trials import deadline, gatherers, losses
from afresh.trials.captures import Captured
from afresh.trials.losses import LostWriteError
from afresh.trials.watch import Watch
from afresh.util.errors import summarise


class Arguments(NamedTuple):
    """As a trial, it stands for all of a call's arguments. Any other trial is the only one."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def by_name(self, fn: Callable[..., Any]) -> dict[str, object]:
        try:
            return dict(inspect.signature(fn).bind(*self.positional, **self.named).arguments)
        except (TypeError, ValueError):
            return {f"#{n}": value for n, value in enumerate(self.positional, 1)} | self.named


Prepared = tuple[Callable[..., Any], Any, Watch | None]  # a function, its trial, and their watch


@dataclass
class Outcome:
    seconds: float = 0.0
    parcel: Parcel | None = None  # the value, or the error if there is a `summary`
    summary: str = ""  # the error in one line
    traceback: str = ""
    ending: Ending | None = None  # how the process ended, if it did so without a result
    timed_out: bool = False
    out_of_memory: bool = False
    gpu_peak: int | None = None
    left_behind: list[str] = field(default_factory=list)  # the data that it changed in vain
    changed: list[str] = field(default_factory=list)  # and that which it also returned
    captured: Captured | None = None
    has_returned: bool = False  # it has a value, or its only fault is to have returned None

    @classmethod
    def of_death(
        cls, ending: Ending, crash_log: int, seconds: float, timeout: float | None
    ) -> "Outcome":
        log = os.pread(crash_log, 16 << 10, 0).decode(errors="replace")
        timed_out = timeout is not None and (ending.signal == deadline.SIGNAL or seconds >= timeout)
        # The frames below the trial's function are the runtime's.
        log = re.split(rf'(?m)^  File "{re.escape(__file__)}"', log)[0]
        killed = ending.was_killed and not timed_out  # nobody else here sends it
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
        parcel = Parcel.pack(value, shared_classes)
    except Released as what:
        raise TypeError(f"the trial's result cannot be brought back: it holds {what}") from None
    never_freed.append(value)  # it lives on as a copy, so a generator in it must not be closed
    return parcel


def _end_fork(error: BaseException | None) -> NoReturn:
    """One that the function has made ends with it, as with a script, and gives no outcome."""
    code = error.code if isinstance(error, SystemExit) else error
    if isinstance(code, BaseException):
        traceback.print_exception(code)
    flush_all()
    os._exit(code if isinstance(code, int) else int(code is not None))


def run(
    prepare: Callable[[], Prepared],
    shared_classes: list[type],
    crash_log: int,
    timeout: float | None,
    explain: Callable[[BaseException], object] = id,
    reseeds: bool = True,
) -> Outcome:
    """`prepare` may fail as the trial itself may."""
    faulthandler.enable(crash_log, all_threads=False)
    started, pid, ending = time.monotonic(), os.getpid(), contextlib.ExitStack()
    try:
        with deadline.after(timeout, crash_log):
            fn, trial, watch = prepare()
            ending.enter_context(closed_afterwards())
            arguments = trial if isinstance(trial, Arguments) else Arguments((trial,), {})
            if watch:
                watch.begin(arguments.by_name(fn))
            for adapter in adapters.active() if reseeds else ():
                adapter.reseed()
            try:
                with gatherers.callers_refused(ending) if watch else contextlib.nullcontext():
                    value = fn(*arguments.positional, **arguments.named)
            finally:  # a trial that is pruned, say, has lost its suggestions all the same
                if watch and (remedy := watch.remedy()):
                    raise LostWriteError(remedy)
        if os.getpid() != pid:
            _end_fork(None)
        changes = watch.changes() if watch else []
        if mistake := losses.mistake(changes, value):
            outcome = _failure(LostWriteError(mistake), shared_classes)
        else:
            left_behind = losses.left_behind(changes, value)
            outcome = Outcome(parcel=_pack_value(value, shared_classes), left_behind=left_behind)
        outcome.has_returned, outcome.changed = True, list({place.label for place in changes})
    except BaseException as error:
        if os.getpid() != pid:
            _end_fork(error)
        explain(error)
        outcome = _failure(error, shared_classes)
    ending.close()
    outcome.seconds = time.monotonic() - started
    return outcome
