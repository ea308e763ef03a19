"""afresh.reset_gpu, and the steps that it shares with %reset_gpu.

Plain Python may import this, so whatever needs the kernel is imported only once there is one.
"""

import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from afresh.reset.errors import CANNOT_RESUME, NO_KERNEL, ResetError
from afresh.session.current import Session, session_if_any

if TYPE_CHECKING:
    from afresh.reset.messages import Then


def reset_gpu(
    keep: str | Iterable[str] = (),
    *,
    offload: str | Iterable[str] = (),
    device: int | Iterable[int] | None = None,
    force: bool = False,
    quiet: bool = False,
) -> None:
    """Gives all GPU memory back by replacing the process that runs cells. Data is kept.

    This is %reset_gpu as a function, with variables named in strings. Those in `keep`, such as
    `["model", "optimizer"]`, are put back on their device. Those in `offload` wait in RAM until
    they are next used. `device` is the card or cards that later code sees, numbered as in %gpu.
    With `force` it goes on without values that cannot be loaded. With `quiet` it shows no report.

    The call must be a statement of its own, at a cell's top level or in a `for`, `while`, `if` or
    `try` there, in the afresh kernel. Elsewhere it raises ResetError and nothing is lost: use
    `with afresh.gpu_scope():` there.
    """
    session = session_if_any()
    if session is None or not session.surroundings.can_reset:
        raise ResetError(NO_KERNEL)
    names = names_in_option("keep", keep), names_in_option("offload", offload)
    run(session, *names, cards_in_option(device), force=force, quiet=quiet)


def names_in_option(parameter: str, given: object) -> list[str]:
    """One string may have several, as a magic's words may."""
    names = []
    for name in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if not isinstance(name, str):
            raise TypeError(
                f'{parameter} takes the names of variables, as in {parameter}=["model"], '
                f"not a {type(name).__name__}"
            )
        names += name.replace(",", " ").split()
    return names


def cards_in_option(device: object) -> list[str]:
    if device is None:
        return []
    cards = list(device) if isinstance(device, Iterable) else [device]
    if not cards or any(type(c) is bool or not isinstance(c, numbers.Integral) for c in cards):
        raise TypeError(f"device must be a card's number, or a list of them, not {device!r}")
    return [str(card) for card in cards]


def _variables(session: Session, words: Sequence[str], option: str) -> frozenset[str]:
    from afresh.sharing import parked

    names = frozenset(names_in_option(option, words))
    if not names.isdisjoint(parked.names(session)):  # the gate does not look into strings
        parked.bring_back(session)
    if missing := names - session.namespace.entries.keys():
        error = NameError(f"name {min(missing)!r} is not defined", name=min(missing))
        session.variables.explain(error)
        raise ResetError(f"nothing was reset, because {option}'s {error}")
    return names


def run(
    session: Session,
    keep: Sequence[str],
    offload: Sequence[str],
    cards: Sequence[str],
    *,
    force: bool,
    quiet: bool,
    is_dry: bool = False,
    then: "Then | None" = None,
) -> None:
    """Only a dry run returns."""
    from afresh.reset import device_option, outgoing
    from afresh.session import report_text
    from afresh.sharing import offloading

    if not is_dry and not outgoing.can_resume(session):
        raise ResetError(CANNOT_RESUME)
    kept, offloaded = _variables(session, keep, "--keep"), _variables(session, offload, "--offload")
    if both := kept & offloaded:
        raise ResetError(f"nothing was reset, because {min(both)} is in --keep and --offload")
    with (
        device_option.visible(cards),
        offloading.in_ram(session, offloaded, kept, force=force) as packed,
    ):
        if not is_dry:
            outgoing.reset(session, kept | packed, force=force, quiet=quiet, then=then)
        forecast = outgoing.dry_run(session, kept | packed, force=force)
        session.frontend.show(report_text.output(forecast))
