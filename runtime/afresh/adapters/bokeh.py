"""Bokeh: its models, which pickle cannot load, its ids, and output_notebook()'s setting."""

from typing import Any

from bokeh.core import templates
from bokeh.core.has_props import HasProps
from bokeh.core.property.wrappers import PropertyValueContainer
from bokeh.io.state import curstate
from bokeh.util import serialization

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes, replace_state


def _plain_type(cls: type) -> Any:
    return next(base for base in (list, dict, set) if issubclass(cls, base))


def _blank_container(cls: type) -> Any:
    return _plain_type(cls).__new__(cls)


def _fill_container(container: Any, state: tuple[Any, list[tuple[Any, str]]]) -> None:
    """Without telling its owners, which may be half loaded."""
    items, owners = state
    _plain_type(type(container)).__init__(container, items)
    container._owners = {(owner, type(owner).lookup(name)) for owner, name in owners}


class Bokeh(Adapter):
    module = "bokeh.io"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, HasProps | PropertyValueContainer | type(templates.FILE))

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        cls = type(obj)
        if cls is type(templates.FILE):  # each document holds this Jinja template
            return (getattr, (templates, "FILE")) if obj is templates.FILE else None
        if isinstance(obj, HasProps):  # its own __new__ would use up an id
            return by_attributes(obj, dict(vars(obj)), replace_state)
        owners = [(owner, descriptor.name) for owner, descriptor in obj._owners]
        state = _plain_type(cls)(obj), owners
        return _blank_container, (cls,), state, None, None, _fill_container

    def save_settings(self) -> Any:
        state = curstate()
        return state.notebook_type if state.notebook else None, serialization._simple_id

    def restore_settings(self, settings: Any) -> None:
        notebook_type, serialization._simple_id = settings
        if notebook_type:
            curstate().output_notebook(notebook_type)


ADAPTER = Bokeh()
