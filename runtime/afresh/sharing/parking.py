"""%park_gpu: giving the GPU back without losing the models.

The models become a bundle. The driver's checkpoint then keeps the very process, with the bundle as
a spare, but every CUDA call blocks until gate.py undoes it. Otherwise the bundle becomes an
ordinary variable, and a reset follows. The models are rebuilt for the first cell that may use one,
and the bundle is dropped only once that has worked.
"""

import functools
import os

from afresh.carry.namespace import Namespace, variables_of
from afresh.gpu import devices, ownership, vendor
from afresh.plugins.state import Salvage
from afresh.process import snapshots, supervisor
from afresh.process.writers import never_freed
from afresh.reset import outgoing
from afresh.reset.messages import Then
from afresh.session import bundle, inventory, mentions, report_text
from afresh.session.bundle import Bundle
from afresh.session.cell import Cell
from afresh.session.current import Session, current_session
from afresh.session.report import Report
from afresh.sharing import checkpoint, gate, parked
from afresh.sharing.parked import ParkError, say
from afresh.sharing.state import PARKED_VARIABLE
from afresh.trials.api import call_aside
from afresh.util.errors import in_brief
from afresh.util.sizes import format_size

_COPIES_BY_RESET = 3  # the bundle, the rehearsal's copy of it, and what that unpacks
_COPIES_TO_PACK = 2
_RAM_MARGIN = 0.8  # near the limit the kernel drops snapshots, which parking relies on


def park(session: Session, *, by_reset: bool, force: bool) -> None:
    if not _is_at_its_last_line(session.frontend.cell):
        raise ParkError("%park_gpu must be the last line of its cell, at the top level.")
    reading = devices.reading()
    if checkpoint.is_held() or (parked.names(session) and not vendor.is_initialised()):
        say("The GPU is parked already.")
    elif not by_reset and not reading.devices:
        say(f"Nothing to park. {devices.describe_absence(reading)}")
    elif not by_reset and reading.holders.isdisjoint([os.getpid(), *supervisor.children()]):
        say("Nothing to park: this notebook is not using the GPU.")
    else:
        _park(session, by_reset, force)


def _is_at_its_last_line(cell: Cell | None) -> bool:
    if cell is None or cell.steps[0].index != len(cell.statements) - 1:
        return False
    return mentions.magic_of(cell.statements[-1]) == "park_gpu"


def _park(session: Session, by_reset: bool, force: bool) -> None:
    if parked.names(session):  # so that all can share one bundle
        parked.bring_back(session, anywhere=True)
    names, size = _find_models(session.namespace)
    reading, lack = devices.reading(), _lack_of_ram(_COPIES_BY_RESET * size)
    why_not = "--reset was given" if by_reset else _obstacle_to_checkpoint(reading, size)
    packed = None
    if why_not is None:
        packed = _bundle_up(session.namespace, names, force)
        why_not = _try_checkpoint(session, packed, reading)
        if why_not is None:
            return
    if lack:
        need = f"keeping the models through a reset would take {lack}"
        raise ParkError(f"nothing was parked: {need} ({why_not}).")
    _park_by_reset(session, packed or _bundle_up(session.namespace, names, force), why_not, force)


def _find_models(namespace: Namespace) -> tuple[list[str], int]:
    """Their names, and their size on devices, in which what they share counts once."""
    names = set().union(*inventory.model_groups(namespace))
    models = {name: value for name, value in variables_of(namespace).items() if name in names}
    together = inventory.Inspector(namespace, exact=True).inspect("", list(models.values()))
    return list(models), together.device_bytes


def _bundle_up(namespace: Namespace, names: list[str], force: bool) -> Bundle:
    others = variables_of(namespace)
    models = {name: others.pop(name) for name in names}
    packed, failures = bundle.pack_for_later(namespace, models, others)
    if failures and not force:
        name, why = next(iter(failures.items()))
        raise ParkError(
            f"nothing was parked: {name} would be lost, as {why}. --force parks anyway."
        )
    return packed


def _lack_of_ram(size: int) -> str | None:
    available = ownership.host_memory().available
    if size <= _RAM_MARGIN * available:
        return None
    return f"{format_size(size)} of RAM, too much of the {format_size(available)} available"


def _obstacle_to_checkpoint(reading: devices.Reading, models_size: int) -> str | None:
    if not reading.holders.isdisjoint(supervisor.children()):
        return "a child process holds GPU memory too"
    if not snapshots.ENABLED:
        return "the driver's checkpoint needs snapshots"
    held = sum(checkpoint.sizes(reading).values())
    lack = _lack_of_ram(max(models_size + held, _COPIES_TO_PACK * models_size))
    return f"the driver's checkpoint would take {lack}" if lack else None


def _try_checkpoint(session: Session, spare: Bundle, reading: devices.Reading) -> str | None:
    """Returns why it did not work."""
    gate.install()
    try:
        outcome = checkpoint.take(session, spare, reading)
    except checkpoint.Stranded as error:
        raise ParkError(f"{error}. The next cell tries again.") from None
    if isinstance(outcome, str):
        return outcome
    freed = outcome.describe()
    say(f"Parked by the driver's checkpoint. {freed} All returns when Python next runs.")
    return None


def _waiting(names: list[str]) -> str:
    return f"Parked until a cell needs one: {', '.join(names)}."


def fall_back_on_spare() -> Salvage | None:
    """In a rescue, parks the models of a context that died in a checkpoint."""
    lost = checkpoint.inherited()
    if lost is None:
        return None
    session, entries = current_session(), current_session().namespace.entries
    # Cells that need no GPU may have run since, and bound or deleted some of the names.
    names = [name for name, model in lost.models.items() if entries.get(name) is model]
    if names:
        parked.set_aside(session, {name: entries[name] for name in names})
        entries[PARKED_VARIABLE] = Bundle(names, lost.spare.parcel)
    ending = f"was given up, because {lost.failure}" if lost.failure else None
    return Salvage([_waiting(names)] if names else [], ending)


def _park_by_reset(session: Session, packed: Bundle, why_not_checkpoint: str, force: bool) -> None:
    entries = session.namespace.entries
    aside = {name: entries[name] for name in packed.names}
    parked.set_aside(session, aside)
    try:
        if aside:
            entries[PARKED_VARIABLE] = packed
            _prove_return(force)
        keep = frozenset([PARKED_VARIABLE] if aside else [])
        then = Then(after_set_up=functools.partial(_conclude, why_not_checkpoint))
        outgoing.reset(session, keep, force=force, quiet=True, then=then)
    except (Exception, KeyboardInterrupt):
        parked.put_back(session, aside)
        raise


def _rehearse(_: None) -> None:
    session = current_session()
    never_freed.append(parked.models(session).unpack(session.namespace))


def _prove_return(force: bool) -> None:
    try:
        call_aside(_rehearse, None, hide_gpus=True)
    except Exception as error:
        if not force:
            raise ParkError(
                "nothing was parked, because the models could not be rebuilt in a trial run "
                f"({in_brief(error)}). --force parks anyway."
            ) from None


def _conclude(why_not_checkpoint: str, report: Report) -> None:
    """In the new context."""
    names = parked.names(current_session())
    gate.install()
    report.restored.clear()
    waiting = _waiting(names) if names else "No model to keep."
    report.headline = f"Parked by a reset ({why_not_checkpoint}). {report.headline} {waiting}"
    say(report_text.text(report), report_text.output(report))
