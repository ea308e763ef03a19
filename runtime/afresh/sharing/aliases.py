"""The names that scripts and the user's modules have for models that travel in a bundle.

%run copies a script's names into the notebook, but the script's functions go on using its own.
"""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from afresh.carry.namespace import Namespace, Scope
from afresh.carry.scopes import ModuleGlobals, find_scopes
from afresh.pickling.names import Names
from afresh.session.mentions import Mentions
from afresh.util.modules import is_users_name


class Alias(NamedTuple):
    scope: str
    name: str
    variable: str  # the notebook's name for the same object
    is_a_modules: bool  # not a script's


def _scopes(namespace: Namespace) -> dict[str, Scope]:
    return {key: s for key, s in find_scopes(namespace, Names(), []).items() if s.prefix}


def find(namespace: Namespace, variables: dict[str, Any]) -> list[Alias]:
    names = {id(value): name for name, value in variables.items()}
    return [
        Alias(key, name, names[id(value)], isinstance(scope, ModuleGlobals))
        for key, scope in (_scopes(namespace) if names else {}).items()
        for name, value in scope.read().items()
        if id(value) in names
    ]


def _may_run_a_module(used: Mentions) -> bool:
    """One of the user's. What those read, and which others they call, is not followed."""
    packages = used.names.union(*(holding.packages for holding in used.holdings)) - {"__main__"}
    return any(map(is_users_name, packages))


def wanted(used: Mentions, aliases: list[Alias], variables: Collection[str]) -> set[str]:
    """Those that a cell may use, by any name."""
    indirectly = {
        alias.variable
        for alias in aliases
        if used.may_use(alias.name) or (alias.is_a_modules and _may_run_a_module(used))
    }
    return {name for name in variables if name in indirectly or used.may_use(name)}


def _tables(
    namespace: Namespace, aliases: list[Alias], values: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], str, Any]]:
    scopes = _scopes(namespace) if aliases else {}
    for key, name, variable, _ in aliases:
        if key in scopes and variable in values:
            yield scopes[key].entries, name, values[variable]


def bind(namespace: Namespace, aliases: list[Alias], values: dict[str, Any]) -> None:
    """Both the notebook's names and their aliases."""
    namespace.entries.update(values)
    for table, name, value in _tables(namespace, aliases, values):
        table[name] = value


def unbind(namespace: Namespace, variables: dict[str, Any]) -> list[Alias]:
    """Likewise. Returns what `bind_again` needs."""
    aliases = find(namespace, variables)
    for table, name, _ in _tables(namespace, aliases, variables):
        del table[name]
    for name in variables:
        del namespace.entries[name]
    return aliases


def awaited(namespace: Namespace, aliases: list[Alias], variables: Collection[str]) -> set[str]:
    """Those that have an alias which is still unbound."""
    aliases = [alias for alias in aliases if alias.variable in variables]
    tables = _tables(namespace, aliases, {name: name for name in variables})
    return {variable for table, name, variable in tables if name not in table}


def bind_again(namespace: Namespace, aliases: list[Alias], values: dict[str, Any]) -> None:
    """A name that has been given another value meanwhile keeps it."""
    for name, value in values.items():
        namespace.entries.setdefault(name, value)
    for table, name, value in _tables(namespace, aliases, values):
        table.setdefault(name, value)
