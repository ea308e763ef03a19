"""SciPy: what its special functions do about errors."""

from typing import Any

import scipy.special

from afresh.plugins.api import Adapter


class SciPy(Adapter):
    module = "scipy.special"

    def save_settings(self) -> Any:
        return scipy.special.geterr()

    def restore_settings(self, settings: Any) -> None:
        scipy.special.seterr(**settings)


ADAPTER = SciPy()
