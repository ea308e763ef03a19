"""Matplotlib's rcParams, and what a canvas has drawn."""

from typing import Any

import matplotlib as mpl

from afresh.plugins.api import Adapter, Carry, Reduced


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
