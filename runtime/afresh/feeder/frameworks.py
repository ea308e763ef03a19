"""Turning a batch into each framework's tensor, without a copy."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from afresh.feeder.batch import Batch

Converter = Callable[[Batch], Any]
_DLPACK_CPU = (1, 0)


def _torch() -> Converter:
    from_dlpack = importlib.import_module("torch").from_dlpack

    def convert(batch: Batch) -> Any:
        # On the host there is no stream to agree on, and a bare capsule is much quicker.
        on_host = batch.__dlpack_device__() == _DLPACK_CPU
        return from_dlpack(batch.__dlpack__() if on_host else batch)

    return convert


def _tensorflow() -> Converter:
    from_dlpack = importlib.import_module("tensorflow").experimental.dlpack.from_dlpack
    return lambda batch: from_dlpack(batch.__dlpack__())


_CONVERTERS: dict[str, Callable[[], Converter]] = {
    "torch": _torch,
    "tensorflow": _tensorflow,
    "jax": lambda: importlib.import_module("jax.numpy").from_dlpack,
    "cupy": lambda: importlib.import_module("cupy").from_dlpack,
    "numpy": lambda: np.asarray,
}


def converter(framework: str) -> Converter:
    if framework not in _CONVERTERS:
        raise ValueError(f"framework must be one of {', '.join(_CONVERTERS)}, not {framework!r}")
    return _CONVERTERS[framework]()
