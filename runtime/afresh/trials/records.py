"""What a trial leaves behind."""

import reprlib
import warnings
from collections.abc import Mapping
from typing import Any

from afresh.pickling.parcel import Parcel
from afresh.plugins.waiting import Waiting
from afresh.trials.trial import Outcome
from afresh.util.errors import assign, summarise


class _Brief(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        """reprlib fails on a huge int, and on any class that is named like a built-in one."""
        try:
            return super().repr1(x, level)
        except Exception:
            return f"<{type(x).__name__}>"

    def repr_Waiting(self, stand_in: Waiting, _level: int) -> str:
        """Showing its value would start a framework here, and take the card from the trials."""
        return f"<{stand_in.__class__.__name__}>"


brief = _Brief().repr


class ContextDied(RuntimeError):
    """The process that ran a trial crashed or was killed."""


class TrialTraceback(Exception):
    """Stands as an error's cause, so that where it was raised is shown along with it."""


class Record:
    """One trial. `params` are those of its last attempt, so they show what `shrink` arrived at."""

    def __init__(self, params: Any) -> None:
        self.params = params
        self.error: BaseException | None = None
        self.traceback: str | None = None
        self.seconds: float | None = None
        self.gpu_peak: int | None = None  # bytes; None if unknown
        self.attempts = 0
        self.state = "waiting"  # then running, and done, failed, interrupted or not started
        self._value: Any = None
        self._parcel: Parcel | None = None

    @property
    def value(self) -> Any:
        """A model is built on first use: until then it takes no GPU memory and starts nothing."""
        if self._parcel is not None:
            self._value, problems = self._parcel.unpack()
            self._parcel = None
            for problem in problems:
                warnings.warn(problem, stacklevel=2)
        return self._value

    def describe_value(self) -> str:
        return "(built on first use)" if self._parcel else brief(self._value)

    def conclude(self, outcome: Outcome) -> None:
        self.seconds, self.gpu_peak = outcome.seconds, outcome.gpu_peak
        self.error, self.traceback = error_of(outcome), None
        if self.error is None:
            self._parcel = outcome.parcel
            try:
                if self._parcel and not self._parcel.starts_a_framework:
                    self._value = self.value
            except Exception as error:
                self._parcel, self.error = None, error
        if self.error is not None:
            last_line = "" if outcome.summary else f"{summarise(self.error)}\n"
            self.traceback = outcome.traceback + last_line
        self.state = "done" if self.error is None else "failed"

    def __repr__(self) -> str:
        result = f"value={self.describe_value()}" if self.error is None else f"error={self.error!r}"
        return f"Record(params={brief(self.params)}, {result})"


def error_of(outcome: Outcome, who: str = "the context that ran it") -> BaseException | None:
    """It shows where it was raised: by its own frames, or else by its cause."""
    error = _rebuild_error(outcome, who)
    if error is None:
        return None
    if error.__traceback__:  # of which the first is the runtime's
        assign(error, "__traceback__", error.__traceback__.tb_next)
    elif outcome.traceback:
        assign(error, "__cause__", TrialTraceback(f"\n{outcome.traceback}"))
    return error


def _rebuild_error(outcome: Outcome, who: str) -> BaseException | None:
    if outcome.timed_out:
        return TimeoutError(
            f"the trial ran past its timeout, and was ended after {outcome.seconds:.1f} s"
        )
    if outcome.ending:
        return ContextDied(f"{who} {outcome.ending}")
    if not outcome.summary:
        return None
    try:
        error = outcome.parcel and outcome.parcel.unpack()[0]
    except Exception:
        error = None
    return error if isinstance(error, BaseException) else RuntimeError(outcome.summary)


class Records(list[Record]):
    """A record for each trial, in the trials' order."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Records(found) if isinstance(index, slice) else found

    @property
    def values(self) -> list[Any]:
        """None for a trial that failed."""
        return [record.value for record in self]

    def to_frame(self) -> Any:
        """A pandas DataFrame. Parameters that are dicts get a column each."""
        import pandas

        fields = ("value", "error", "seconds", "gpu_peak", "attempts")
        rows = []
        for record in self:
            params = (
                record.params if isinstance(record.params, Mapping) else {"params": record.params}
            )
            row = {f"params.{name}" if name in fields else name: v for name, v in params.items()}
            rows.append(row | {field: getattr(record, field) for field in fields})
        return pandas.DataFrame(rows, columns=None if rows else fields)
