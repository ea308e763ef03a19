"""%reset_gpu --offload: models that wait in RAM until they are next used.

They become a bundle, and each of their names a stand-in, which any reset takes as plain data.
"""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from afresh.carry.namespace import Namespace, variables_of
from afresh.gpu import visibility
from afresh.plugins import waiting
from afresh.plugins.waiting import Recipe, Waiting
from afresh.process.snapshots import Woken
from afresh.process.writers import never_freed
from afresh.reset.errors import ResetError
from afresh.session import bundle, inventory
from afresh.session.bundle import Bundle
from afresh.session.current import Session, current_session
from afresh.sharing import aliases
from afresh.util.errors import in_brief


class OffloadError(RuntimeError):
    """Offloaded models could not return. Nothing was lost."""


def _unpack(packed: Bundle) -> dict[str, Any]:
    values, problems = packed.unpack(current_session().namespace)
    if problems and visibility.setting() != "":  # where no card is wanted, the CPU will do
        del values
        gc.collect()
        raise OffloadError(
            f"{', '.join(packed.names)} could not return. {problems[0].partition('. Th')[0]}. "
            "Nothing is lost. Try again when the GPU has room; %gpu shows who holds it."
        )
    return values


def _take(values: dict[str, Any], name: str) -> Any:
    """The others in its group are bound too, or their stand-ins would keep all on the card."""
    entries = current_session().namespace.entries
    for other, value in values.items():
        stand_in = entries.get(other)
        recipe = waiting.recipe_of(stand_in)
        if recipe and recipe.make is _take and waiting.value_of(recipe.arguments[0]) is values:
            waiting.fulfil(entries[other], value)
            entries[other] = value
    return values[name]


def stand_ins(
    namespace: Namespace, models: dict[str, Any], others: dict[str, Any]
) -> tuple[dict[str, Waiting], dict[str, str]]:
    """For variables that share weights, and so return together. Also says why of any without."""
    packed, failures = bundle.pack_for_later(namespace, models, others)
    group = waiting.for_(Recipe(dict, _unpack, (packed,)))
    recipes = {name: Recipe(type(models[name]), _take, (group, name)) for name in packed.names}
    return {name: waiting.for_(recipe) for name, recipe in recipes.items()}, failures


def _stand_ins_for(session: Session, names: set[str], force: bool) -> dict[str, Waiting]:
    others = variables_of(session.namespace)
    models = {name: others.pop(name) for name in sorted(names)}
    made, failures = stand_ins(session.namespace, models, others)
    if failures and not force:
        name, why = next(iter(failures.items()))
        raise ResetError(f"nothing was reset, because {name} cannot be offloaded: {why}.")
    return made


def _rehearse(names: list[str]) -> None:
    entries = current_session().namespace.entries
    never_freed.extend(waiting.woken(entries[name]) for name in names)


def _prove_return(names: list[str]) -> None:
    from afresh.trials.api import call_aside  # which both ends of any reset would have to import

    try:
        call_aside(_rehearse, names, hide_gpus=True)
    except Exception as error:
        raise ResetError(
            "nothing was reset, because what is to be offloaded could not be rebuilt in a trial "
            f"run ({in_brief(error)}). Use --force to go on anyway."
        ) from None


@contextlib.contextmanager
def in_ram(
    session: Session, names: frozenset[str], keep: frozenset[str], *, force: bool
) -> Iterator[frozenset[str]]:
    """Around a reset, which must keep the names that this yields. If it returns, all is undone."""
    entries, originals = session.namespace.entries, dict[str, Any]()
    also: list[aliases.Alias] = []
    groups = inventory.model_groups(session.namespace) if names else []
    try:
        for group in (group for group in groups if group & names):
            if shared := group & keep:
                raise ResetError(
                    f"nothing was reset, because {min(group & names)} shares weights with "
                    f"{min(shared)}, so one cannot be offloaded and the other kept."
                )
            made = _stand_ins_for(session, group, force)
            originals |= (models := {name: entries[name] for name in made})
            also += aliases.find(session.namespace, models)
            aliases.bind(session.namespace, also, made)
        if originals and not force:
            _prove_return(list(originals))
        yield names.union(originals)
    except Woken:  # this is a fork of a snapshot that was taken meanwhile
        originals.clear()
        raise
    finally:
        aliases.bind(session.namespace, also, originals)
