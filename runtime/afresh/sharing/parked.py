"""The models that are parked in the notebook's variable, and bringing them back."""

import gc
from typing import Any

from IPython.core.error import InputRejected
from IPython.display import display

from afresh.process.channel import Json
from afresh.session.bundle import Bundle
from afresh.session.current import Session, current_session
from afresh.session.frontend import Output
from afresh.session.mentions import Mentions
from afresh.sharing import aliases, checkpoint
from afresh.sharing.state import PARKED_VARIABLE, state
from afresh.util.errors import in_brief

WHY_RELEASED = "it is parked, and returns for a cell that names it."


class ParkError(InputRejected):
    """The GPU was not parked, or the models could not return. Nothing was lost."""

    def _render_traceback_(self) -> list[str]:
        return [f"ParkError: {self}"]


def models(session: Session) -> Bundle:
    bundle: Bundle = session.namespace.entries[PARKED_VARIABLE]
    return bundle


def names(session: Session) -> list[str]:
    """A name that has been bound again since is no longer waiting, unless one of its aliases is."""
    entries = session.namespace.entries
    bundle = entries.get(PARKED_VARIABLE)
    if not isinstance(bundle, Bundle):
        return []
    bound = entries.keys() & bundle.names
    unwanted = bound - aliases.awaited(session.namespace, state.aliases, bound)
    bundle.names = [name for name in bundle.names if name not in unwanted]
    return bundle.names


def are_wanted(session: Session, used: Mentions) -> bool:
    return bool(aliases.wanted(used, state.aliases, names(session)))


def set_aside(session: Session, values: dict[str, Any]) -> None:
    state.aliases = aliases.unbind(session.namespace, values)
    session.variables.released |= dict.fromkeys(values, WHY_RELEASED)


def describe(session: Session) -> Json | None:
    if checkpoint.is_held():
        return {"method": "checkpoint", "names": []}
    waiting = names(session)
    return {"method": "reset", "names": waiting} if waiting else None


def say(text: str, output: Output | None = None) -> None:
    frontend = current_session().frontend
    if frontend.is_silent:  # the idle timer's cell
        frontend.tell_later(f"while the notebook was idle: {text}")
    else:
        display(output or {"text/plain": text}, raw=True)


def put_back(session: Session, values: dict[str, Any]) -> None:
    aliases.bind_again(session.namespace, state.aliases, values)
    session.namespace.entries.pop(PARKED_VARIABLE, None)
    for name in values:
        session.variables.released.pop(name, None)
    session.note_variables(None)


def bring_back(session: Session, *, anywhere: bool = False) -> None:
    """With `anywhere`, it will do if they are only on the CPU."""
    listed = ", ".join(names(session))
    try:
        values, problems = models(session).unpack(session.namespace)
    except Exception as error:
        values, problems = {}, [f"{in_brief(error)}."]
    if problems and not (anywhere and values):
        del values
        gc.collect()
        raise ParkError(
            f"the cell was not run, because {listed} could not return. {' '.join(problems)}\n"
            "All is still parked, and nothing is lost. Run the cell again when the GPU has room "
            "(%gpu shows who holds it), or put %%cpu on its first line."
        )
    put_back(session, values)
