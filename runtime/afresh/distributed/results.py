"""What a launch returns or raises, given how its ranks ended."""

import re
from typing import Any

from afresh.trials import losses
from afresh.trials.records import Record, error_of
from afresh.trials.trial import Outcome
from afresh.util.errors import assign

# What gloo, NCCL and the store raise in a rank whose peer has gone.
_LOST_PEER = re.compile(
    r"(RuntimeError|Dist\w*Error): .*(Connection (closed|reset) by (remote )?peer|Broken pipe"
    r"|Connection refused|Socket (unexpectedly )?closed|ncclRemoteError|remote process exit)",
    re.DOTALL,
)


def has_failed(outcome: Outcome) -> bool:
    return not outcome.has_returned


def is_knock_on(outcome: Outcome) -> bool:
    return bool(_LOST_PEER.match(outcome.summary))


def values(outcomes: dict[int, Outcome], size: int) -> list[Any]:
    """`outcomes` is in the order in which the ranks ended."""
    __tracebackhide__ = True
    if failed := [rank for rank, outcome in outcomes.items() if has_failed(outcome)]:
        first = min(failed, key=lambda rank: is_knock_on(outcomes[rank]))
        raise _error(first, outcomes, size)
    records = [_record(outcomes[rank]) for rank in range(size)]
    # It is usual for one rank to return the result, and for the others to return nothing.
    in_vain = {rank for rank, outcome in outcomes.items() if outcome.summary}
    for rank, record in enumerate(records):
        if record.error and rank not in in_vain:
            raise _noted(record.error, f"The value of rank {rank} of {size} could not be loaded.")
    found = [record.value for record in records]
    if in_vain and all(value is None for value in found):
        error = records[min(in_vain)].error
        assert error is not None
        raise error from None
    changed = {label for outcome in outcomes.values() for label in outcome.changed}
    for rank in outcomes.keys() - in_vain:  # less what some rank has returned
        changed -= set(outcomes[rank].changed) - set(outcomes[rank].left_behind)
    losses.tell(changed)
    return found


def _record(outcome: Outcome) -> Record:
    record = Record(None)
    record.conclude(outcome)
    return record


def _error(rank: int, outcomes: dict[int, Outcome], size: int) -> BaseException:
    outcome, who = outcomes[rank], f"rank {rank} of {size}"
    error = error_of(outcome, who)
    assert error is not None
    if outcome.ending:
        return error
    note = f"It was raised in {who}."
    returned = [str(other) for other in sorted(outcomes) if not has_failed(outcomes[other])]
    if returned and is_knock_on(outcome):
        note += (
            f" Rank {', '.join(returned)} had already returned: every rank must make the same "
            "collective calls, and so the same number of steps."
        )
    return _noted(error, note)


def _noted(error: BaseException, note: str) -> BaseException:
    """As add_note, which Python 3.10 lacks."""
    assign(error, "__notes__", [*getattr(error, "__notes__", ()), note])
    return error
