"""Matplotlib's rcParams, what a canvas has drawn, and the pages of a PDF."""

from typing import Any

import matplotlib as mpl

from afresh.plugins.api import Adapter, Carry, Contents, Reduced

_REMEDY = (
    "a page was added to a PdfPages in a fresh context, where the file's index cannot follow it. "
    "Return the figure, and save it after the call"
)


def _renderer(cls: Any, options: tuple[Any, ...], pixels: bytes) -> Any:
    renderer = cls(*options)
    renderer.buffer_rgba().cast("B")[:] = pixels
    return renderer


class Matplotlib(Adapter):
    module = "matplotlib"

    def handles(self, cls: type) -> bool:
        return (cls.__module__, cls.__name__) == ("matplotlib.backends.backend_agg", "RendererAgg")

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        """Its own pickling gives a blank one."""
        pixels = bytes(obj.buffer_rgba())
        return (
            (_renderer, (type(obj), (obj.width, obj.height, obj.dpi), pixels)) if pixels else None
        )

    def contents(self, obj: Any) -> Contents | None:
        if not any(base.__name__ == "PdfPages" for base in type(obj).__mro__):
            return None
        pages = [len(getattr(obj._file, "pageList", ()))]  # asking for the count would open it
        return Contents(state=pages, vital=pages, remedy=_REMEDY)

    def save_settings(self) -> Any:
        # Past RcParams' own lookup, which would choose a backend and import pyplot.
        settings = dict(dict.items(mpl.rcParams))
        if not isinstance(settings.get("backend"), str):
            settings.pop("backend", None)
        return settings

    def restore_settings(self, settings: Any) -> None:
        backend = settings.pop("backend", None)
        if backend and backend != dict.get(mpl.rcParams, "backend"):
            mpl.use(backend, force=False)
        dict.update(mpl.rcParams, settings)


ADAPTER = Matplotlib()
