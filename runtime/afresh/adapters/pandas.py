"""pandas: its options, and the bookkeeping of copy-on-write.

Two frames may share memory until one is written to, which they know through a shared `refs`
object. Pickle drops that. Since memory stays shared across a reset, `refs` must too, or writing
to one frame would change the other.
"""

import contextlib
import io
import warnings
from typing import Any

import pandas as pd
from pandas._config import config
from pandas._libs.internals import BlockPlacement, BlockValuesRefs
from pandas.core import groupby, window
from pandas.core.arrays import ExtensionArray
from pandas.core.generic import NDFrame
from pandas.core.internals.blocks import Block
from pandas.core.internals.managers import SingleBlockManager
from pandas.io.parsers import TextFileReader

from afresh.plugins.api import Adapter, Carry, Contents, Reduced
from afresh.plugins.transfer import by_attributes, with_public_attributes

_ROWS_AT_ONCE = 100_000
_ARRAY_FIELDS = "_ndarray", "_data", "_mask", "_pa_array", "_sparse_values"


def _block(cls: type, values: Any, placement: Any, ndim: int, refs: Any) -> Any:
    return cls(values, placement=BlockPlacement(placement), ndim=ndim, refs=refs)


def _index(rebuild: Any, arguments: tuple[Any, ...], refs: Any) -> Any:
    index = rebuild(*arguments)
    index._references = refs
    refs.add_index_reference(index)
    return index


def _reduce_index(index: Any) -> Reduced:
    """By its own pickling, since its attributes hold hash tables."""
    rebuild, arguments, *_ = index.__reduce__()
    if isinstance(index, pd.RangeIndex) or getattr(index, "_references", None) is None:
        return rebuild, arguments
    return _index, (rebuild, arguments, index._references)


def _fill_frame(frame: Any, state: tuple[Any, dict[str, Any]]) -> None:
    frame.__setstate__(state[0])
    vars(frame).update(state[1])


def _reduce_frame(frame: Any) -> Reduced | None:
    """Pickle drops the attributes that people put on frames, such as `df.name`."""
    own = {"_attrs", *frame._internal_names_set, *frame._metadata}
    extra = {k: v for k, v in vars(frame).items() if k not in own and not hasattr(type(frame), k)}
    if not extra:
        return None
    make, arguments, state = frame.__reduce_ex__(2)[:3]
    return make, arguments, (state, extra), None, None, _fill_frame


def _resume_reading(reader: Any, state: tuple[dict[str, Any], type]) -> None:
    attributes, engine = state
    vars(reader).update(attributes)
    reader.handles.handle.seek(0)
    reader._engine = engine(reader.handles.handle, **reader.options)
    with warnings.catch_warnings():  # those of the rows so far have been shown
        warnings.simplefilter("ignore")
        for start in range(0, reader._currow, _ROWS_AT_ONCE):
            reader._engine.read(min(_ROWS_AT_ONCE, reader._currow - start))


def _reduce_reader(reader: Any) -> Reduced | None:
    """The C parser has read ahead, and shows nothing of that. So a new one skips as many rows."""
    options = reader.options
    calls_back = options.get("converters") or callable(options.get("skiprows"))
    is_own_file = reader.handles and any(
        isinstance(handle, io.IOBase) and not handle.closed and hasattr(handle, "name")
        for handle in reader.handles.created_handles
    )
    if reader.engine != "c" or calls_back or not is_own_file:
        return None
    state = vars(reader) | {"_engine": None}, type(reader._engine)
    return by_attributes(reader, state, _resume_reading)


def _options() -> dict[str, Any]:
    found = {}
    for name in config._registered_options.keys() - config._deprecated_options.keys():
        group, key = config._get_root(name)
        found[name] = group[key]
    return found


def _progress_methods() -> list[tuple[type, str, Any]]:
    """Those that tqdm.pandas() adds."""
    groups = groupby.GroupBy, groupby.DataFrameGroupBy, groupby.SeriesGroupBy
    return [
        (cls, name, method)
        for cls in (pd.DataFrame, pd.Series, *groups, window.Rolling, window.Expanding)
        for name, method in vars(cls).items()
        if name.startswith("progress_")
    ]


class Pandas(Adapter):
    module = "pandas"

    def handles(self, cls: type) -> bool:
        parts = Block, BlockValuesRefs, SingleBlockManager
        return issubclass(cls, (*parts, pd.Index, NDFrame, TextFileReader))

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, NDFrame):
            return _reduce_frame(obj)
        if isinstance(obj, TextFileReader):
            return _reduce_reader(obj)
        if isinstance(obj, BlockValuesRefs):
            return BlockValuesRefs, ()
        if isinstance(obj, Block):
            return _block, (type(obj), obj.values, obj.mgr_locs.indexer, obj.ndim, obj.refs)
        if isinstance(obj, SingleBlockManager):
            return SingleBlockManager, (obj.blocks[0], obj.axes[0])
        return with_public_attributes(obj, _reduce_index(obj))

    def contents(self, obj: Any) -> Contents | None:
        if issubclass(type(obj), NDFrame):
            arrays = [block.values for block in obj._mgr.blocks]
            names = [name for axis in obj.axes for name in axis.names]
            return Contents(parts=[*arrays, obj.attrs], state=[*arrays, *obj.axes, *names])
        if issubclass(type(obj), ExtensionArray):
            arrays = [getattr(obj, name) for name in _ARRAY_FIELDS if hasattr(obj, name)]
            return Contents(parts=arrays, state=arrays)
        return None

    def save_settings(self) -> Any:
        return _options(), _progress_methods()

    def restore_settings(self, settings: Any) -> None:
        (options, methods), current = settings, _options()
        for cls, name, method in methods:
            setattr(cls, name, method)
        for name, value in options.items():
            if name in current and current[name] != value:
                with warnings.catch_warnings(), contextlib.suppress(ValueError):
                    warnings.simplefilter("ignore")
                    pd.set_option(name, value)


ADAPTER = Pandas()
