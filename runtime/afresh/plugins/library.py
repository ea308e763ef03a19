"""What afresh may ask about a library, outside a carry. Unlike api.py, it is private."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from afresh.util.modules import is_library

# Those that put things on a GPU, by package, with the name to show.
FRAMEWORKS = {
    "torch": "PyTorch",
    "tensorflow": "TensorFlow",
    "cupy": "CuPy",
    "jax": "JAX",
    "xgboost": "XGBoost",
    "keras": "Keras",
}
_KNOWN: tuple[str, ...] = ("torch", "tensorflow", "cupy", "jax", "xgboost", "h5py", "lmdb", "numpy")
_KNOWN += "accelerate", "lightning_utilities", "filelock", "imageio"
# For those that are yet to be imported. JAX takes a hidden card for a broken one.
WITHOUT_A_GPU = {"JAX_PLATFORMS": "cpu"}
WANDB_SERVICE = "WANDB_SERVICE"  # the variable that has the address of a child process


class Gatherer(NamedTuple):
    """A kind of writer that gathers in memory, and has no file open meanwhile."""

    cls: type
    attribute: str  # where it gathers
    is_in_use: Callable[[Any], bool]  # so that a copy of it must not write
    refusal: str
    needs_closing: bool = False  # or what it has gathered is lost


class Library:
    """Subclasses are in adapters/libraries/, and every member is optional.

    Cards go by CUDA's numbers.
    """

    takes_a_stream = True  # in __dlpack__
    types_in_ram: tuple[str, ...] = ()  # it keeps these there, even when it says they are on a GPU

    def is_immutable(self, cls: type) -> bool:
        """Whether no object of this native class can be changed."""
        return False

    def quick_reducers(self) -> dict[type, Callable[[Any], Any]]:
        """For classes that people have very many of. Each returns a reduction, or None."""
        return {}

    def open_writers(self) -> list[Any]:
        """Files that are corrupt until they are closed, and that only the library can list."""
        return []

    def gatherers(self) -> list[Gatherer]:
        return []

    def obstacle(self) -> str | None:
        """What it has that a fork would lose."""
        return None

    def abort(self, obj: Any) -> str | None:
        """If it is a transaction that writes, ends it and returns a sentence for the report."""
        return None

    def attached_arrays(self, array: Any) -> list[Any]:
        """Those that an array keeps alive, unseen by the collector."""
        return []

    def reserving_setting(self) -> str | None:
        """If it has started, and takes most of a card: the setting that would stop that."""
        return None

    def cached_bytes(self) -> dict[int, int]:
        """By card, what it keeps for reuse. It is called only once CUDA has started."""
        return {}

    def why_on_cpu(self) -> str | None:
        """What to check when it has trained without a GPU."""
        return None

    def hide_gpus(self) -> None:
        """CUDA has been told to show none, and has not started."""

    def choose_gpu(self, gpu: int) -> None:
        """Makes it the card for new arrays, without starting CUDA."""

    def become_a_rank(self) -> None:
        """Forgets what it had concluded while it was in a process on its own."""

    def current_gpu(self) -> int:
        """The card that it makes new arrays on. Asking may start CUDA."""
        return 0

    def from_dlpack(self, array: Any) -> Any:
        """One of its own on the same memory."""
        raise NotImplementedError

    def is_array(self, value: object) -> bool:
        """Whether the next two methods apply to it."""
        return False

    def gpus(self) -> list[int] | None:
        """The cards that it means by 0, 1 and so on. None if it counts as CUDA does."""
        return None

    def on_gpu(self, gpu: int) -> contextlib.AbstractContextManager[object]:
        """A block in which it can export an array that is on this card."""
        return contextlib.nullcontext()


def named(package: str) -> Library:
    """One that knows nothing, unless afresh knows the package and it has been imported."""
    if package not in _KNOWN or not is_library(package):
        return Library()
    found: Library = importlib.import_module(f"afresh.adapters.libraries.{package}").LIBRARY
    return found


def imported() -> dict[str, Library]:
    return {package: named(package) for package in _KNOWN if package in sys.modules}
