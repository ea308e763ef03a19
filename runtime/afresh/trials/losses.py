"""What is said about the changes that stay behind in a trial's context."""

import sys
from collections.abc import Iterable

from afresh.trials.reach import Place

NAMES_SHOWN = 10


class LostWriteError(RuntimeError):
    """A function's work was a change to the caller's data, which cannot leave its fresh context."""


def _listed(labels: Iterable[str]) -> str:
    names = sorted(set(labels))
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def mistake(changes: list[Place], value: object) -> str | None:
    certain = [place.label for place in changes if place.is_certain]
    if value is not None or not certain:
        return None
    return (
        f"the function returned nothing, and its changes to {_listed(certain)} stayed in its fresh "
        "context. Return the new values, and store them after the call: they are its result, or "
        "for refit its `.values`. If the changes are not needed, return any value"
    )


def left_behind(changes: list[Place], value: object) -> list[str]:
    """What the function has changed and then returned does reach the caller."""
    returned = {id(value)}
    if isinstance(value, tuple | list):
        returned.update(map(id, value))
    elif isinstance(value, dict):
        returned.update(map(id, dict.values(value)))
    return sorted({p.label for p in changes if p.root is None or id(p.root) not in returned})


def tell(labels: Iterable[str]) -> None:
    if names := _listed(labels):
        print(
            f"afresh: changes to {names} stayed in the fresh context that made them. "
            "Return what you need.",
            file=sys.stderr,
        )
