"""What Keras 2 and 3 share in keeping a model: its graph, its layers' names and its optimizer."""

import re
from collections.abc import Callable
from typing import Any


def upstream(
    layer: Any, producers: Callable[[Any], list[Any]], linked: set[int]
) -> list[tuple[Any, list[Any]]]:
    """A graph as a flat list: following its edges would nest as deeply as the model is long."""
    links, waiting = [], [layer]
    while waiting:
        layer = waiting.pop()
        if id(layer) not in linked:
            linked.add(id(layer))
            links.append((layer, list(layer._inbound_nodes)))
            waiting += (found for node in layer._inbound_nodes for found in producers(node))
    return links


def rekey(optimizer: object, renamed: dict[Any, Any]) -> None:
    """Mends its tables, whose keys stood for variables of the old context."""
    for table in vars(optimizer).values():
        if isinstance(table, dict) and not renamed.keys().isdisjoint(table):
            entries = {renamed.get(key, key): value for key, value in table.items()}
            for key in list(table):
                del table[key]  # TensorFlow's proxy would not see clear(), and then refuse to save
            table.update(entries)
        elif isinstance(table, set) and not renamed.keys().isdisjoint(table):
            members = {renamed.get(key, key) for key in table}
            table.clear()
            table.update(members)


def split_name(name: str) -> tuple[str, int]:
    """Keras names layers dense, dense_1, dense_2 and so on."""
    numbered = re.fullmatch(r"(.*)_(\d+)", name)
    return (numbered[1], int(numbered[2])) if numbered else (name, 0)
