"""LightGBM. A Dataset that has been trained on has dropped its rows, and has only their bins."""

import contextlib
import copy
import copyreg
import ctypes
import logging
import pathlib
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from lightgbm import basic

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes
from afresh.process import snapshots

_LEFT_OUT = "init_score", "position"  # of its binary file
_ROUNDED = "split_gain", "internal_value", "internal_weight"  # to six digits, in a model's text


@contextlib.contextmanager
def _scratch_file() -> Iterator[pathlib.Path]:
    """LightGBM tells of each file that it saves or loads."""
    silent = logging.Logger("silent", logging.CRITICAL + 1)
    names = basic._LOGGER, basic._INFO_METHOD_NAME, basic._WARNING_METHOD_NAME
    basic.register_logger(silent)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield pathlib.Path(folder, "dataset")
    finally:
        basic.register_logger(*names)


def _fill_dataset(dataset: Any, state: tuple[dict[str, Any], bytes, dict[str, Any]]) -> None:
    attributes, image, fields = state
    vars(dataset).update(attributes)
    handle, parameters = ctypes.c_void_p(), basic._param_dict_to_str(dataset.get_params())
    with _scratch_file() as path:
        path.write_bytes(image)
        create = basic._LIB.LGBM_DatasetCreateFromFile
        basic._safe_call(create(bytes(path), parameters.encode(), None, ctypes.byref(handle)))
        dataset._handle = handle
        for name, values in fields.items():
            dataset.set_field(name, values)
    dataset.version = attributes["version"]


def _reduce_dataset(dataset: Any) -> Reduced:
    with _scratch_file() as path:
        dataset.save_binary(path)
        image = path.read_bytes()
    names = (name for name in _LEFT_OUT if name in basic._FIELD_TYPE_MAPPER)
    fields = {name: values for name in names if (values := dataset.get_field(name)) is not None}
    return by_attributes(dataset, (vars(dataset) | {"_handle": None}, image, fields), _fill_dataset)


def _splits(tree: dict[str, Any]) -> list[dict[str, Any]]:
    nodes = [tree["tree_structure"]]
    for node in nodes:
        nodes += (node[side] for side in ("left_child", "right_child") if side in node)
    return sorted((node for node in nodes if "split_index" in node), key=lambda n: n["split_index"])


def _unrounded(text: str, booster: Any) -> str:
    """`train` rounds its own result so. Others' digits are in their dump, which is slow to make."""
    gains = (each.feature_importance("gain", -1).tolist() for each in (booster, copy.copy(booster)))
    if next(gains) == next(gains):
        return text
    text = re.sub(r"^tree_sizes=.*\n", "", text, flags=re.MULTILINE)  # it can do without
    head, *parts = text.split("\nTree=")
    for number, splits in enumerate(map(_splits, booster.dump_model(-1)["tree_info"])):
        for name in _ROUNDED if splits else ():
            line = f"\n{name}={' '.join(repr(split[name]) for split in splits)}"
            parts[number] = re.sub(rf"\n{name}=.*", line, parts[number], count=1)
    return "\nTree=".join([head, *parts])


class LightGBM(Adapter):
    module = "lightgbm"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, (basic.Dataset, basic.Booster, basic._InnerPredictor))

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if snapshots.is_lifeboat() and hasattr(basic._LIB, "LGBM_SetMaxThreads"):
            basic._LIB.LGBM_SetMaxThreads(1)  # or it would wait for threads that are gone
        if isinstance(obj, basic.Dataset):
            return None if obj._handle is None else _reduce_dataset(obj)
        # Its attributes hold only a handle, and its own pickling reads what is behind that.
        state = obj.__getstate__()
        if isinstance(obj, basic.Booster) and type(text := state.get("_handle")) is str:
            state["_handle"] = _unrounded(text, obj)
        return copyreg.__newobj__, (type(obj),), state  # type: ignore[attr-defined]


ADAPTER = LightGBM()
