"""afresh.refit and afresh.isolated."""

import contextlib
import functools
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from afresh.session.current import current_session
from afresh.trials import losses
from afresh.trials.interrupts import Interrupts
from afresh.trials.local_runner import local_runner
from afresh.trials.records import Record, Records
from afresh.trials.sweep import CannotStart, OpenRunner, Runner, Spec, Sweep
from afresh.trials.table import Table
from afresh.trials.trial import Arguments

TRIAL_LIMIT = 100_000
JOB_LIMIT = 128

P = ParamSpec("P")
R = TypeVar("R")


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return int(value)


def _list_trials(trials: Any) -> list[Any]:
    if isinstance(trials, str | bytes | Mapping) or not isinstance(trials, Iterable):
        raise TypeError(
            f"trials must be a list with one item for each trial, not {type(trials).__name__}; "
            'for example range(5) or [{"lr": 0.1}, {"lr": 0.01}]'
        )
    if hasattr(trials, "columns"):  # iterating would give their names
        raise TypeError('trials cannot be a data frame; for its rows, pass .to_dict("records")')
    listed = list(itertools.islice(trials, TRIAL_LIMIT + 1))
    if len(listed) > TRIAL_LIMIT:
        raise ValueError(f"one call is limited to {TRIAL_LIMIT:,} trials")
    return listed


def _check_timeout(timeout: Any) -> float | None:
    if timeout is None or timeout == math.inf:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if not 0 < float(timeout) < 1e9:
        raise ValueError(f"timeout must be above 0 and below 1e9 seconds, not {timeout}")
    return float(timeout)


def _check_shrink(shrink: Any, trials: list[Any]) -> None:
    if not isinstance(shrink, str):
        raise TypeError(f"shrink must be the name of a parameter, not {shrink!r}")
    for number, trial in enumerate(trials):
        if not isinstance(trial, Mapping) or shrink not in trial:
            raise ValueError(
                f"shrink needs each trial to be a dict with {shrink!r}; trial {number} is not"
            )
        whole_number(f"{shrink!r} of trial {number}", trial[shrink], 1)


def check_function(fn: Any) -> None:
    if not callable(fn):
        raise TypeError(f"fn must be a function, not {type(fn).__name__}")
    # Calling one runs none of its body, which would then run here.
    if inspect.isgeneratorfunction(fn):
        raise TypeError("fn cannot be a generator function; return a list from it instead")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError("fn cannot be an async function, since nothing would await it")


def refit(
    fn: Callable[[Any], Any],
    trials: Iterable[Any],
    *,
    jobs: int = 1,
    retries: int = 0,
    timeout: float | None = None,
    shrink: str | None = None,
    on: str | None = None,
) -> Records:
    """Calls `fn(trial)` for each trial, each in a fresh context, and returns a record of each.

    A trial that raises, crashes or runs past `timeout` seconds fails alone, and is run again up to
    `retries` times. If it ran out of memory, the parameter named by `shrink` is halved first.
    `jobs` trials run at once, spread over the visible GPUs, or over a cluster with `on="ray"`.
    An interrupt ends the running trials, and the call returns with the finished ones.
    Changes to the notebook's data stay in the trial, so return what you need.
    """
    check_function(fn)
    if on not in (None, "ray"):
        raise ValueError(f'on must be None or "ray", not {on!r}')
    jobs, retries = whole_number("jobs", jobs, 1, JOB_LIMIT), whole_number("retries", retries, 0)
    timeout = _check_timeout(timeout)
    spec = Spec(fn, _list_trials(trials), jobs, retries, timeout, shrink)
    if shrink is not None:
        _check_shrink(shrink, spec.trials)
    records = Records(Record(trial) for trial in spec.trials)
    if not records:
        return records
    open_runner: OpenRunner = local_runner
    if on == "ray":
        from afresh.trials.ray_runner import ray_runner

        open_runner = ray_runner
    session = current_session()
    table = Table(records, session.frontend if session.surroundings.can_update_output else None)
    with Interrupts() as interrupts:
        sweep = Sweep(spec, records, interrupts, table.refresh)
        try:
            sweep.run(open_runner)
        except CannotStart:
            table.finish()
            raise
        table.finish()
        losses.tell(sweep.left_behind)
    return records


def call_once(spec: Spec, on_value: Callable[[Any], object] = id) -> tuple[Any, set[str]]:
    """Returns the value, and the names of the data whose changes stayed behind.

    `on_value` is given the value while the template's carry is still open.
    """
    __tracebackhide__ = True
    record = Record(None)

    @contextlib.contextmanager
    def open_runner(spec: Spec, interrupts: Interrupts) -> Iterator[Runner]:
        with local_runner(spec, interrupts) as runner:
            yield runner
            if record.state == "done":
                on_value(record.value)

    with Interrupts() as interrupts:
        sweep = Sweep(spec, [record], interrupts)
        sweep.run(open_runner)
    if interrupts.arrived:  # even if the call got to its end, the loop around it must stop
        raise KeyboardInterrupt
    if record.error is not None:
        raise record.error
    return record.value, sweep.left_behind


def call_aside(fn: Callable[[Any], R], argument: Any, *, hide_gpus: bool = False) -> R:
    """One call in a fresh context, beside the live one. `fn` answers for what it changes there."""
    value: R = call_once(Spec(fn, [argument], hide_gpus=hide_gpus, is_watched=False))[0]
    return value


def isolated(fn: Callable[P, R]) -> Callable[P, R]:
    """Makes each call of `fn` run in a fresh context, and return its value or raise its error."""
    check_function(fn)
    told_in: dict[str, int] = {}  # the cell that each name was last mentioned in

    @functools.wraps(fn)
    def call_in_fresh_context(*arguments: P.args, **keywords: P.kwargs) -> R:
        __tracebackhide__ = True
        value: R
        value, left_behind = call_once(Spec(fn, [Arguments(arguments, keywords)]))
        cell = current_session().frontend.count
        losses.tell(label for label in left_behind if told_in.get(label) != cell)
        told_in.update(dict.fromkeys(left_behind, cell))
        return value

    return call_in_fresh_context
