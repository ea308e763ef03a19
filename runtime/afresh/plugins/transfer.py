"""What adapters share: common reductions, reading arrays out, and putting kept ones back."""

import operator
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from afresh.plugins.api import Carry, Reduced


def same(value: Any) -> Any:
    return value


def blank(cls: type) -> Any:
    return object.__new__(cls)


def set_attributes(obj: object, attributes: dict[str, Any]) -> None:
    vars(obj).update(attributes)


def replace_state(obj: object, state: dict[str, Any]) -> None:
    object.__setattr__(obj, "__dict__", dict(state))


def by_attributes(
    obj: object, state: Any, fill: Callable[[Any, Any], None] = set_attributes
) -> Reduced:
    """Past the class's own pickling, constructor and __setattr__. Cycles through `state` work."""
    return blank, (type(obj),), state, None, None, fill


def with_public_attributes(obj: object, reduced: Reduced) -> Reduced:
    """Adds those that the user has put on `obj`, to a reduction that has no state."""
    public = {name: value for name, value in vars(obj).items() if not name.startswith("_")}
    return (*reduced, public, None, None, set_attributes) if public else reduced


@dataclass
class Pickled:
    """Stands for the result of a reduction, among the arguments of another."""

    reduced: Reduced

    def __reduce__(self) -> Reduced:
        return self.reduced


@dataclass
class Droppable:
    """Pickles as a list of those items that can cross. It is for caches, which can do without."""

    items: list[Any]

    def __reduce__(self) -> Reduced:
        return list, (self.items,)


# What is to be called once the value that is being loaded is whole, cycles and all.
afterwards: deque[Callable[[], object]] = deque()


def _allocate(shape: tuple[int, ...], dtype: Any, _source: str) -> tuple[Any, int]:
    import numpy as np

    array = np.empty(shape, dtype)
    return array, array.ctypes.data


def as_numpy(source: object, values: Any, carry: Carry) -> Reduced:
    """A writable array, or a scalar, with the `values` that were read from `source`.

    Immutable arrays may share memory with each other or with NumPy's. What they become must not.
    """
    import numpy as np

    if isinstance(values, bytes):  # a string scalar, whose trailing zeros NumPy would strip
        return same, (values,)
    array = np.asarray(values, order="C")
    if array.dtype.hasobject:
        return same, (array[()],)
    recipe = _allocate, array.shape, array.dtype, hex(id(source))  # a number would follow it
    reduced = carry.memory(array, array.ctypes.data, array.nbytes, *recipe)
    return reduced if array.ndim else (operator.getitem, (Pickled(reduced), ()))


class Homecoming:
    """Puts kept arrays back on their devices. From the first failure on, they stay on the host."""

    def __init__(self, library: str, instead: str) -> None:
        self.library = library
        self.instead = instead
        self.failure: str | None = None

    def attempt(self, device: object, upload: Callable[[], Any], stay: Callable[[], Any]) -> Any:
        if self.failure is None:
            try:
                return upload()
            except Exception as error:
                cause = str(error).strip().partition("\n")[0]
                self.failure = f"{device} ({type(error).__name__}: {cause})"
        return stay()

    def problems(self) -> list[str]:
        failure, self.failure = self.failure, None
        if failure is None:
            return []
        return [f"Kept {self.library} objects could not go back to {failure}. {self.instead}"]


class Wrapper:
    """A base for what `Adapter.iterate` returns, if that only watches another iterator."""

    inner: Iterator[Any]
