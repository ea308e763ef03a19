"""Shapely. A geometry's own pickling leaves out its precision, and that it has been prepared."""

from typing import Any

import shapely

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled


def _geometry(geometry: Any, grid_size: float, is_prepared: bool) -> Any:
    if grid_size:  # its points are on the grid already
        geometry = shapely.set_precision(geometry, grid_size, mode="pointwise")
    if is_prepared:
        shapely.prepare(geometry)
    return geometry


class Shapely(Adapter):
    module = "shapely"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, shapely.Geometry)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        left_out = float(shapely.get_precision(obj)), bool(shapely.is_prepared(obj))
        return (_geometry, (Pickled(obj.__reduce__()), *left_out)) if any(left_out) else None


ADAPTER = Shapely()
