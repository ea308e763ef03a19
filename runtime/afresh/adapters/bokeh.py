"""Bokeh: without output_notebook()'s setting, show() would look for a browser on the server."""

from typing import Any

from bokeh.io.state import curstate

from afresh.adapters import Adapter


class Bokeh(Adapter):
    module = "bokeh.io"

    def save_settings(self) -> Any:
        return curstate().notebook_type if curstate().notebook else None

    def restore_settings(self, settings: Any) -> None:
        curstate().output_notebook(settings)


ADAPTER = Bokeh()
