"""The backends of scipy.fft, which its native dispatcher holds."""

from typing import Any

from scipy._lib import uarray

from afresh.plugins.api import Adapter

_DOMAIN = "numpy.scipy.fft"


class SciPyFFT(Adapter):
    module = "scipy.fft"

    def save_settings(self) -> Any:
        return uarray.get_state()._pickle()[0].get(_DOMAIN)

    def restore_settings(self, settings: Any) -> None:
        """uarray's own set_state would reach only this thread."""
        (backend, coerce, only), registered, try_last = settings
        uarray.clear_backends(_DOMAIN, registered=True, globals=True)
        if backend is not None:
            uarray.set_global_backend(backend, coerce, only, try_last=try_last)
        for each in registered:
            uarray.register_backend(each)


ADAPTER = SciPyFFT()
