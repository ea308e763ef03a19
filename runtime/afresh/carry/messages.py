"""What the two ends of a carry say to each other.

The receiver is a fork of the host, so it has an older state of the same program, at the same
addresses. The sender asks what it has, decides alone what must go, and delivers that.

    sender                                   receiver
    ------ exchange.py ------
    a Job              ------------------>   which calls receiver.receive
    Opening, and names ------------------>   takes the environment, imports libraries
      both take a census
                       <------------------   Layout, and its census in pieces
    Summons            ------------------>
                       <------------------   Testimony, and the places of the names
    Questions          ------------------>
                       <------------------   Answers
    SuspectMemory      ------------------>
                       <------------------   Hashes
    ------ decision.py: nothing is said ------
    ------ delivery.py ------
    Manifest           ------------------>   allocates the new arrays
                       <------------------   RoomMade
    memory, buffers,
    descriptors and    ------------------>
    pickles, as bytes  <------------------   Loading, before each variable
                       <------------------   Loaded

The names are those of the objects in the libraries that the sender has imported late, and their
places are the receiver's addresses for them. Both may be megabytes, so they go as plain bytes.

The receiver may send a Setback in place of any message. retry.py then starts again with another.
Nothing here changes the sender's own state, so it can always go on instead.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from afresh import _native
from afresh.carry.modules import Imports
from afresh.carry.process_state import ProcessState
from afresh.pickling.exams import Digest
from afresh.pickling.file_guard import FileChangeError
from afresh.pickling.packer import Holdings


@dataclass(frozen=True)
class Opening:
    process: ProcessState
    imports: Imports
    saved: dict[str, Any]  # by each state provider
    host_token: str  # empty if the receiver must not trust its own objects
    stay_clean: bool  # stop at the first step that would keep the receiver from becoming the host


@dataclass(frozen=True)
class Layout:
    """Here and below, addresses are packed as unsigned 64-bit numbers."""

    is_related: bool  # the two have the same host
    holdings: Holdings
    variables: bytes  # the addresses that its own are bound to


class Summons(NamedTuple):
    addresses: bytes  # of objects whose hashes differ


class Testimony(NamedTuple):
    parts: bytes  # what each of those holds in the receiver


class Questions(NamedTuple):
    addresses: bytes  # of objects that the census cannot see into
    keepers: set[int]  # of those, the ones that are to be read by their hooks


class Answers(NamedTuple):
    digests: dict[int, Digest | None]
    regions: set[Hashable]  # the bulk memory in those objects


@dataclass(frozen=True)
class SuspectMemory:
    """The memory that both ends have, less what is proved unchanged."""

    spans: bytes


@dataclass(frozen=True)
class Hashes:
    chunks: bytes


@dataclass(frozen=True)
class Manifest:
    bindings: dict[str, dict[Hashable, int]]  # by scope and name, a root's number
    in_place: dict[int, int]  # roots that the receiver has already, each with its reference
    first: list[int]  # roots in the pickle stream, in order
    last: list[int]  # and those that follow, to be loaded after the host is taken
    regions: list[tuple[Hashable | None, int, tuple[Any, ...]]]  # a key if it has one, size, recipe
    patches: bytes
    buffer_count: int
    descriptor_count: int
    references: bytes  # to all the twins that pickles ask for
    outlived: bytes  # the addresses of the receiver's objects that the sender no longer has
    modules_with_arrays: set[str]  # that go back to a device
    watched: set[int]  # roots with pickling hooks that afresh knows nothing of
    unprovable: set[int]  # roots that may fail in a rehearsal, and yet load in the end


@dataclass(frozen=True)
class Cargo:
    """What follows the manifest, in order."""

    patches: bytes  # these two are spans of this process's memory
    new_memory: bytes
    buffers: list[memoryview]
    descriptors: list[int]
    first_pickles: list[bytes | bytearray]
    last_pickles: list[bytes | bytearray]

    @property
    def size(self) -> int:
        pieces = *self.buffers, *self.first_pickles, *self.last_pickles
        return _native.spans_size(self.patches + self.new_memory) + sum(map(len, pieces))


class RoomMade:
    pass


class Loading(NamedTuple):
    """Should the receiver die, the sender knows which root to blame."""

    root: int | None


class Loaded:
    """All but the roots that come last, and those have been rehearsed."""


@dataclass(frozen=True)
class Setback:
    """The receiver cannot go on, and waits to be ended."""

    error: str | None  # None if the step worked, but made the receiver unclean
    module: str | None = None
    root: int | None = None
    refusal: FileChangeError | None = None
    strangers: tuple[int, ...] = ()  # references to twins that have turned out to be none
    last_places: bytes = b""  # those of the names, after its last imports
    may_be_chance: bool = False  # as a kill from outside is, or a moment's lack of memory
