"""What afresh knows about each library, behind an interface that users can implement too."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

# What pickle's __reduce__ returns: a callable, its arguments, and optionally a state and so on.
Reduced = tuple[Any, ...]
MOVE_LIMIT = 16 << 20  # of device arrays, for each variable


def derives(cls: type, bases: tuple[type, ...]) -> bool:
    """As issubclass, less virtual subclasses. For those, an abstract base asks all below it."""
    return any(type.__subclasscheck__(base, cls) for base in bases)


def with_subclasses(cls: Any) -> Iterator[Any]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from with_subclasses(subclass)


class Carry(Protocol):
    """What an adapter can ask for, and say, about the object that it is reducing."""

    @property
    def may_wait(self) -> bool:
        """Whether a framework's value may wait in RAM. A trial's result is wanted as NumPy's."""

    def release(self, what: str) -> NoReturn:
        """Releases each variable that holds the object. `what` is a noun: "a Keras model"."""

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        """Call before reading a framework's array to bring it back as something else, `to`.

        It does not return if the array must not be read: after a crash, past a variable's 16 MiB
        of device arrays, or when afresh is only looking.
        """

    def keeps(self, obj: object) -> bool:
        """Whether --keep covers `obj`. If so, it is rebuilt after the old context has ended."""

    def reopens(self, obj: object) -> bool:
        """Whether something that writes to a file is to go on. In a carry it is."""

    def twin(self, obj: object) -> object | None:
        """If the host has this very object, what unpickles as its copy there, in that state."""

    def incidental(self, obj: object, place: str) -> object:
        """For a part that is not worth a release: itself if it is sure to cross, or a marker."""

    def descriptor(self, number: int) -> object:
        """What unpickles as a new descriptor for the same open file."""

    def vouch(self, owner: object, holder: object) -> None:
        """Says that `owner`, which is made on demand, is as old as the `holder` that gave it."""

    def load_last(self) -> None:
        """Says that rebuilding the object starts threads or CUDA, or opens a file for writing."""

    def instances(self, cls: type) -> list[Any]:
        """All that variables and modules lead to, for an object that hides what it is part of."""

    def memory(
        self,
        owner: object,
        address: int,
        size: int,
        allocate: Callable[..., tuple[Any, int]],
        *arguments: Any,
        borrowed: bool = False,
    ) -> Reduced:
        """Reduces an object that is nothing but `size` bytes of host memory.

        Only the bytes that the new context lacks are copied. `allocate(*arguments)` must return a
        blank object like `owner`, and the address of its memory. `borrowed` says that the memory
        may belong to some other object.
        """

    def lender(self, address: int, size: int) -> object | None:
        """If other carried memory contains this range, what unpickles as a buffer on it."""


@dataclass(frozen=True, slots=True)
class Contents:
    """The user's data in a library's object, without its caches: what a trial is watched for."""

    parts: Sequence[object] = ()  # objects to be watched in their turn
    state: Sequence[object] = ()  # compared: numbers and strings by value, others by identity
    memory: tuple[int, int] = (0, 0)  # the address and size of bytes that the object keeps alive
    vital: Sequence[object] = ()  # the part of `state` that it is always a mistake to change
    remedy: str = ""  # the error's message then


class Adapter:
    """Override what the library needs. It is used only once the user has imported `module`."""

    module = "builtins"
    # Whether `reduce` gives all that matters of a native object's attributes, so that the rest,
    # such as its library's machinery, need not be compared.
    covers_attributes = False
    # Whether the library's own fork handlers discard its settings, so a gpu_scope restores them.
    forks_lose_settings = False

    def handles(self, cls: type) -> bool:
        """Whether `reduce` should see objects of this class. The answer is cached."""
        return False

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        """As __reduce__, or None to pickle the object as usual. It may be called several times."""
        return None

    def stamp(self, obj: Any) -> tuple[int, Hashable] | None:
        """For a device array: its size, and what differs once it has been written to, if known."""
        return None

    def save_settings(self) -> Any:
        """The library's global settings and random state, or None."""
        return None

    def entrusted(self) -> list[object]:
        """Those objects in the settings that change, and that variables may share. Without this,
        whatever a framework holds is taken to be as the host has it."""
        return []

    def read_device_settings(self) -> None:
        """Called after each cell once CUDA has started. After a crash, `save_settings` runs
        without the device, and can only give what this has noted."""

    def restore_settings(self, settings: Any) -> None:
        """Applies them in the new context. It must start neither threads nor CUDA."""

    def finish(self) -> list[str]:
        """Called when all is loaded and the old context is gone. Returns problems to report."""
        return []

    def revived(self) -> None:
        """Called first in each fork of the host or for a gpu_scope, to renew what must differ."""

    def rejoin(self, since: float) -> None:
        """Other processes may have written to this one's files `since` then, in st_mtime's terms.
        Called as a trial starts, and after trials or a gpu_scope."""

    def reseed(self) -> None:
        """Called in each trial, so that trials which set no seed draw different numbers."""

    def contents(self, obj: Any) -> Contents | None:
        """None for a class that it does not know. Such a class is not offered again."""
        return None

    def flush(self) -> None:
        """Writes out what the library has buffered, before a context or a trial ends."""

    def stop_threads(self) -> list[threading.Thread]:
        """Stops, and returns, helper threads that the library will start again by itself."""
        return []

    def retire_threads(self) -> list[threading.Thread]:
        """Before a gpu_scope or trials are forked: stops, and returns, those that the library can
        be made to do without."""
        return []

    def close_idle_connections(self) -> bool:
        """Closes those that the library will open again by itself. Returns whether it had any."""
        return False

    def iterate(self, iterable: Any) -> Iterator[Any] | None:
        """For a loop that holds a reset: an iterator that can be pickled, if iter() gives none."""
        return None


class Renewing(Adapter):
    """For one whose `revived` must also see to what a carry has brought."""

    def finish(self) -> list[str]:
        self.revived()
        return []
