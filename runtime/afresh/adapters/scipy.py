"""SciPy: what its special functions do about errors, and the streams of its samplers."""

import gc
from typing import Any

import numpy as np
import scipy.special

from afresh.plugins.api import Adapter, Carry, Reduced


def _set_stream(sampler: Any, stream: Any) -> None:
    sampler.set_random_state(stream)


class SciPy(Adapter):
    module = "scipy.special"

    def handles(self, cls: type) -> bool:
        is_unurans = str(cls.__module__).startswith("scipy.stats._unuran")
        return is_unurans and hasattr(cls, "set_random_state")

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        """Its own pickling would start again from the seed."""
        kinds = np.random.RandomState, np.random.Generator
        stream = next((held for held in gc.get_referents(obj) if isinstance(held, kinds)), None)
        return None if stream is None else (*obj.__reduce__(), stream, None, None, _set_stream)

    def save_settings(self) -> Any:
        return scipy.special.geterr()

    def restore_settings(self, settings: Any) -> None:
        scipy.special.seterr(**settings)


ADAPTER = SciPy()
