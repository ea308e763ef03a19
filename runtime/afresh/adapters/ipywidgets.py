"""ipywidgets: a widget keeps its comm, its values and its observers, which pickle would drop."""

import weakref
from typing import Any

from ipywidgets import CallbackDispatcher, Widget
from ipywidgets.widgets import widget as widget_module

from afresh.jupyter.comms import manager
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import replace_state

_open_widgets: dict[str, Any] = widget_module._instances


def _widget_for(cls: Any, model_id: str | None) -> Any:
    """The host's own, if it has one: libraries there may refer to it."""
    twin = _open_widgets.get(model_id or "")
    if type(twin) is cls:
        return twin
    widget = object.__new__(cls)
    vars(widget)["_trait_values"] = {"comm": None}  # enough for __del__
    if model_id:
        if twin is not None:  # add_traits has changed its class since; it must not close the comm
            twin._trait_values["comm"] = None
        _open_widgets[model_id] = widget
    return widget


def _forget(model_id: str) -> None:
    if (widget := _open_widgets.pop(model_id, None)) is not None:
        widget._trait_values["comm"] = None


def _send_state(model_id: str) -> None:
    if model_id in _open_widgets:
        _open_widgets[model_id].send_state()


class Widgets(Adapter):
    module = "ipywidgets"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, Widget | CallbackDispatcher)

    def reduce(self, obj: Any, carry: Carry) -> Reduced:
        # tqdm's box has a weak proxy to its bar, and the bar's own adapter puts that back.
        state = {k: v for k, v in vars(obj).items() if type(v) not in weakref.ProxyTypes}
        comm = obj._trait_values.get("comm")
        model_id = comm.comm_id if comm is not None and not comm._closed else None
        return _widget_for, (type(obj), model_id), state, None, None, replace_state


manager.on_dropped.append(_forget)
manager.on_rolled_back.append(_send_state)
ADAPTER = Widgets()
