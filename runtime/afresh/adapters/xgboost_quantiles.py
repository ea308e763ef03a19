"""A QuantileDMatrix, which has only its rows' bins and cannot be saved.

XGBoost takes bins only from another matrix. So a small one is made whose values are the bins'
edges, and it is checked to give the very same.
"""

from typing import Any, NamedTuple

import numpy as np
import xgboost

_MARGIN = np.float32(1e-5)
_NEGATIVE = -np.exp2(np.arange(-40, 127, 1 / 16, dtype=np.float32))


class Bins(NamedTuple):
    rows: Any  # sparse, with a value from each bin
    edges: Any  # rows that give the same bins
    max_bin: int | None
    types: Any
    categories: list[Any] | None  # for each feature, its names if it has any


def _edge_beyond(value: Any, precision: type) -> Any:
    return (value + (np.abs(value, dtype=precision) + _MARGIN)).astype(np.float32)


def _extreme(outer: Any, inner: Any, precision: type) -> Any:
    """A value above `inner` that has the last edge, `outer`, beyond it. Empty if there is none."""
    half = np.float32((float(outer) - float(_MARGIN)) / 2)
    tried = half + np.array([0, -1, 1, -2, 2], np.float32) * np.spacing(half)
    # For a negative value the edge is the margin, as rounded at that value's size.
    tried = np.concatenate([tried, [np.nextafter(np.float32(inner), np.float32(0))], _NEGATIVE])
    return tried[(_edge_beyond(tried, precision) == outer) & (tried > inner)][:1]


def _values_for(cuts: Any) -> Any:
    """For a numeric feature. Its first and last edges lie beyond its values."""
    inner, is_open = cuts[1:-1], np.isneginf(cuts[0])  # as XGBoost 3.4 has the first
    precision = np.float32 if is_open else np.float64
    if cuts[0] > 0:  # it has no value
        return inner
    if not len(inner):
        if is_open or cuts[-1] > -cuts[0]:
            return _extreme(cuts[-1], -np.inf, precision)
        return -_extreme(-cuts[0], -np.inf, precision)
    if is_open:
        lowest = np.nextafter(inner[:1], cuts[0])
    else:
        lowest = -_extreme(-cuts[0], -inner[0], precision)
    is_highest_an_edge = _edge_beyond(inner[-1], precision) == cuts[-1]
    highest = [] if is_highest_an_edge else _extreme(cuts[-1], inner[-1], precision)
    return np.concatenate([lowest, inner, highest])


def _matrix(rows: Any, bins: Bins, **options: Any) -> Any:
    if bins.categories is None:
        options["feature_types"] = bins.types
    else:  # only a frame can bring their names
        import pandas as pd

        if not isinstance(rows, np.ndarray):
            entries, rows = rows.tocoo(), np.full(rows.shape, np.nan, np.float32)
            rows[entries.row, entries.col] = entries.data
        rows = pd.DataFrame(rows)
        for column, names in enumerate(bins.categories):
            if names is not None:
                rows[column] = pd.Categorical.from_codes(rows[column].fillna(-1).astype(int), names)
    return xgboost.QuantileDMatrix(rows, max_bin=bins.max_bin, enable_categorical=True, **options)


def _categories(matrix: Any) -> list[Any] | None:
    if not hasattr(matrix, "get_categories") or matrix.get_categories().empty():
        return None
    columns = matrix.get_categories(export_to_arrow=True).to_arrow()
    return [None if names is None else names.to_numpy(zero_copy_only=False) for _, names in columns]


def read(matrix: Any) -> Bins | None:
    """None if the bins would not be the same."""
    starts, cuts = matrix.get_quantile_cut()
    types = matrix.feature_types or [None] * matrix.num_col()
    features = zip(np.split(cuts, starts[1:-1].astype(int)), types, strict=True)
    columns = [own if kind == "c" else _values_for(own) for own, kind in features]
    edges = np.full((max(map(len, columns)), len(columns)), np.nan, np.float32)
    for number, values in enumerate(columns):
        edges[: len(values), number] = values
    bins = Bins(matrix.get_data(), edges, matrix.max_bin, matrix.feature_types, _categories(matrix))
    found = _matrix(edges, bins, nthread=1).get_quantile_cut()
    return bins if all(map(np.array_equal, found, (starts, cuts))) else None


def build(bins: Bins, threads: int) -> Any:
    return _matrix(bins.rows, bins, nthread=threads, ref=_matrix(bins.edges, bins, nthread=1))
