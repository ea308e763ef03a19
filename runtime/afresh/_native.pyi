"""Processes, bytes and memory, from runtime/bindings/ and runtime/heap/."""

from collections.abc import Callable
from types import FrameType
from typing import Any

_Frame = tuple[int, int, list[bytes], int]  # type, number, parts, descriptor or -1
_Auditor = Callable[[str, tuple[Any, ...]], None]
_Triple = tuple[int, int, int]

CHANNEL: int
CRASH_LOG: int
LATER_STDERR: int

FRAME_START: int
FRAME_RESCUE: int
FRAME_LINK: int
FRAME_SHUTDOWN: int
FRAME_ANSWER: int
FRAME_FAILED: int
FRAME_HELLO: int
FRAME_READY: int
FRAME_BEGIN: int
FRAME_AWAITING: int
FRAME_PUBLISH: int
FRAME_SYNC: int
FRAME_INPUT: int
FRAME_REPLY: int
FRAME_COMM_DONE: int
FRAME_OFFER: int
FRAME_STATUS: int
FRAME_DEVICES: int
FRAME_REVIVE: int
FRAME_END: int
FRAME_TAKE_OVER: int
FRAME_HISTORY: int
FRAME_JOURNAL: int
FRAME_DEBUG: int
FRAME_DEBUG_PUT: int
FRAME_DEBUG_GET: int
FRAME_EXIT: int
FRAME_LEISURE: int
FRAME_ERRAND: int
FRAME_STANDBY: int
FROM_STANDBY: int
FRAME_RETAKE: int

def fork_first_host() -> bool:
    """In the launcher. True in the fork, of which there is none unless the process is pristine."""

def inherit() -> None:
    """In that fork: waits for the descriptors that the kernel gives a worker."""

# Channels, such as CHANNEL to the kernel. None means that it closed, or that the time ran out.
def send(
    channel: int, kind: int, number: int, parts: tuple[bytes, ...], descriptor: int, /
) -> None: ...
def call(
    channel: int, kind: int, number: int, parts: tuple[bytes, ...], timeout_ms: int, /
) -> _Frame | None: ...
def receive(channel: int, /) -> _Frame | None: ...
def open_streams(
    streams: tuple[object, object],
    pipes: tuple[int, int],
    get_parent: Callable[[], object],
    latest: list[Any],
    otherwise: Callable[[Any, str], int],
    /,
) -> Any:
    """A `write` method for stdout and stderr.

    It writes to the pipe if this thread calls it while get_parent() is latest[0].
    """

def write_text(stream: object, text: str, /) -> int: ...
def lend_descriptor(stream: object, /) -> int:
    """Its number. From now on, each write makes sure that it has not been redirected."""

def expect_redirection() -> None: ...
def rebound(namespace: dict[str, Any], addresses: dict[str, int], /) -> list[str]:
    """The names whose values are not at `addresses`, which it brings up to date."""

def module_names() -> bytes:
    """Those in sys.modules, in its order and in UTF-8, each followed by a NUL."""

def module_globals(name: str, /) -> dict[str, Any]:
    """By module, the global of this name in each that has one."""

def tracked(types: tuple[type, ...], /) -> list[Any]:
    """Their instances among gc.get_objects(), and the frozen. It writes to no other object."""

def classes_named(name: str, /) -> list[type]:
    """Those whose names end as this does after any last dot, up to a static one that has it all."""

def classes_of(modules: dict[str, Any], /) -> list[type]:
    """All whose `__module__` is one of these."""

def unusual_modules(mark: str, folders: tuple[str, ...], /) -> dict[str, Any]:
    """sys.modules, less those with a spec of their name that have no file, or a library's.

    A library's is in one of `folders`, or has `mark` in its path. Always pass the same.
    """

def watch_imports(
    bootstrap: object,
    loader: type,
    is_users: Callable[[Any], bool],
    on_module: Callable[[Any], None],
    on_import: Callable[[str], None],
    /,
) -> None:
    """`on_module` is called whenever this kind of loader has run a module to its end.

    `on_import` is given the name of each import that has added modules, unless a library's import
    is still under way around it.
    """

def murmur2(text: bytes, seed: int, /) -> int: ...
def getenv(name: bytes, /) -> bytes | None:
    """Unlike os.environ, it sees what os.putenv and C code have set."""

def before_environment_change(callback: Callable[..., None], /) -> None:
    """Has `callback(name, value)` called as os.putenv begins, and `callback(name)` for unsetenv."""

# Objects.
AGE_HOST: int
AGE_RECORDED: int
AGE_IMPORT: int

def note_births() -> None:
    """Starts what `age` needs. Each clean snapshot makes every object the host's."""

def is_noting_births() -> bool: ...
def age(obj: object, /) -> int:
    """As in memory/births.h. It proves nothing of the types that Python keeps free lists of."""

def was_born_at(address: int, /) -> bool:
    """Whether an object with this id() may have been made since the host."""

def set_orders(sets: list[Any], /) -> bytes:
    """How their tables are laid out, as in heap/set_order.h."""

def order_sets(sets: list[Any], orders: bytes, /) -> None: ...
def weak_target(reference: object, /) -> Any:
    """What a weak reference or proxy points to, or None."""

def instance_dict(obj: object, /) -> dict[str, Any]:
    """Past any hook of its class. AttributeError if it has none."""

def set_instance_dict(obj: object, attributes: dict[str, Any], /) -> None: ...
def slots_of(obj: object, /) -> dict[str, Any]: ...
def set_slots(obj: object, slots: dict[str, Any], /) -> None:
    """It empties those that are not given."""

def set_member(cls: type, obj: object, name: str, value: object = ..., /) -> None:
    """Sets or deletes a field that a native class shows as a member, even a read-only one."""

def call_after(
    listener: Callable[..., object], function: Callable[..., Any], /, *more: Any, **keywords: Any
) -> Any:
    """Calls both with the other arguments. No frame comes between `function` and the caller."""

# Generators.
STAGE_UNSTARTED: int
STAGE_SUSPENDED: int
STAGE_RUNNING: int
STAGE_FINISHED: int
STAGE_UNKNOWN: int  # this Python's frames are not laid out in any way that is known
FIRST_VARIABLE: int  # among a frame's values, after its locals() and its exception

def generator_stage(generator: object, /) -> int: ...
def read_generator(
    generator: object, /
) -> tuple[dict[str, Any], int, bytes, bytes, tuple[Any, ...]]:
    """Of an unstarted or suspended one: its globals, where among the values its stack starts, its
    place in its code, the form of each value (an object, a bare number or nothing), and those."""

def fill_generator(
    generator: object, place: bytes, forms: bytes, values: tuple[Any, ...], /
) -> None:
    """With what was read from one that has equal code. Anything else may crash the process."""

def arm_generator(generator: object, is_armed: bool, /) -> bool:
    """Sets whether freeing it closes it. False if that cannot be done in this Python."""

# Changes to files.
def swap_auditor(auditor: _Auditor | None, /) -> _Auditor | None:
    """It is given this thread's audit events about files and processes. Returns the last one."""

def set_file_trap() -> int:
    """For good, makes calls that could change a file wait for the holder of this descriptor."""

def trapped_call(listener: int, /) -> tuple[int, str, int, str, str] | None:
    """Its id, verb, flags and two paths, as in os/file_trap.h. None if it has been withdrawn."""

def allow_call(listener: int, call: int, /) -> None: ...

# Processes. `own` lists the runtime's descriptors, which copies let go of.
def calibrate() -> None:
    """Learns how to fork, and how to tell threads apart."""

def attach(has_kernel: bool, /) -> None:
    """For a worker. All that is open now came from whoever started it."""

def inspect(own: tuple[int, ...], /) -> tuple[str, tuple[int, ...]]:
    """What makes this process unclean ("" if nothing), and its append-only descriptors."""

def postpone_thread(
    library: str, function: Callable[..., Any], arguments: tuple[Any, ...], /
) -> Any:
    """Calls it. The first thread that `library` starts meanwhile waits until it starts another."""

def start_postponed() -> None: ...
def snapshot(clean: bool, own: tuple[int, ...], /) -> bool:
    """False in the original. True in each fork of the copy."""

def fork_unnoticed(has_native_threads: bool, /) -> int:
    """As os.fork, for Python's only thread, but with none of Python's at-fork handlers.

    With no native threads either, none of C's run, and no SIGCHLD is sent.
    """

def survey_pages() -> None:
    """Adds the memory that is in use to that in which the hot pages are looked for."""

def unshare_hot_pages() -> None:
    """Spares the next cell its copy-on-write faults. Returns early if the kernel sends a frame."""

def copy_ahead(on: bool, /) -> None:
    """Speeds up rewrites of what a snapshot shares. Each snapshot, or test for threads, ends it."""

def become_snapshot() -> None:
    """This process, which must be clean, goes to sleep. Returns only in forks of it."""

def cuda_is_initialised() -> bool: ...
def driver_path() -> str | None:
    """The file of the GPU's driver, if that has been loaded."""

def hide_cards(driver_path: str, /) -> bool:
    """From the driver, in this process alone. See runtime/os/hidden_cards.h."""

def show_cards() -> None: ...
def device_holders() -> tuple[list[int], bool]:
    """The pids that have a GPU's device file open, or that cannot be looked into.

    Also whether any of those files is WSL2's.
    """

def checkpoint_device(patience: float) -> str | None:
    """Moves this process's GPU memory to RAM. Returns why not, if the driver declines.

    If it raises, on a failure, an interrupt or after `patience` seconds, CUDA is not to be used.
    """

def restore_device(patience: float) -> None:
    """Undoes checkpoint_device. If it raises, CUDA is not to be used again."""

def describe_ending(signal: int, code: int, oom: bool, hang: bool, /) -> str: ...
def memory_file() -> int:
    """As os.memfd_create, which conda's Python lacks."""

def process_file(pid: int, /) -> int:
    """As os.pidfd_open, which it lacks too."""

def logbook() -> memoryview: ...
def set_watchdog(armed: bool, /) -> None: ...
def flush_c_files() -> None: ...
def pool_sizes() -> list[tuple[bytes, int]]: ...
def set_pool_size(library: bytes, threads: int, /) -> None: ...
def c_random() -> bytes: ...
def set_c_random(saved: bytes, /) -> None: ...
def written_files() -> list[int]:
    """The descriptors of regular files that are open for writing."""

# Forks that no kernel supervises. os/family.h explains them.
def fork_obstacle(is_harmless: Callable[[bytes], bool], /) -> str:
    """CUDA or a thread, or "". The function is given the library that has started one."""

def join_family(parent: int, /) -> None: ...
def unshare_readers() -> None:
    """In a fork, so that its reading does not move the parent's files."""

def adopt_orphans(on: bool, /) -> bool: ...
def children() -> list[int]: ...
def end_children(spared: bytes, /) -> None:
    """The pids are packed as C ints."""

def begin_period() -> None:
    """All that exists counts as the host's: until end_period, or for good after keep_period."""

def keep_period() -> None: ...
def end_period() -> None: ...
def exit_undisturbed(
    function: Callable[[Any, Any], bool], kind: object, error: object, traceback: object, /
) -> bool:
    """An __exit__ that ignores SIGINT. It passes on the error, and what a pending signal raised."""

# Frames on this thread's stack, as in heap/frames.h. A wrong index or count may crash the process.
def read_slots(frame: FrameType, count: int, empty: object, /) -> list[Any]: ...
def write_slot(frame: FrameType, index: int, value: object = ..., /) -> None: ...
def swap_instructions(frame: FrameType, offset: int, patch: bytes, /) -> bytes:
    """Returns what was there."""

# Bulk memory. Spans are packed (address, size) pairs of unsigned 64-bit numbers.
def suspect_spans(regions: bytes, /) -> bytes:
    """The chunks of `regions` that page tracking cannot prove unchanged since the host."""

def unshared_spans(spans: bytes, /) -> bytes:
    """In a fork that has none of its own: all but those whose pages are still the parent's."""

def hash_spans(spans: bytes, /) -> bytes: ...
def digest(data: Any, /) -> bytes: ...
def differing_spans(spans: bytes, ours: bytes, theirs: bytes, /) -> bytes: ...
def make_lanes(spans: bytes, /) -> list[tuple[int, int]]:
    """As many pipes as are worth having to send these, and can be had."""

def want_huge_pages(spans: bytes, /) -> None: ...
def transfer_spans(
    lanes: list[int], spans: bytes, step: int = ..., on_sent: Callable[[int], object] = ..., /
) -> None:
    """With `on_sent` it sends them, and says after each `step` how many bytes have gone."""

def scatter(address: int, spans: bytes, /) -> None:
    """Fills them, in order, with the bytes that begin at `address`."""

def readable_spans() -> bytes: ...
def is_unmapped(address: int, /) -> bool: ...
def spans_cover(sorted_spans: bytes, address: int, size: int, /) -> bool: ...
def spans_size(spans: bytes, /) -> int: ...

# Values that wait in RAM.
def find_holders(
    values: list[Any], stops: list[Any], wanted: type, holders: list[Any], code: list[Any], /
) -> None:
    """Adds to `holders` all under `values`, that list included, that holds an object of `wanted`.

    It does not enter functions, classes or modules, but adds them to `code`.
    """

def replace_field(holder: object, old: object, new: object, /) -> None:
    """Among a tuple's items, or in any object's own fields."""

# What a trial has changed.
def parts_of(container: object, /) -> list[Any]:
    """What it refers to. For a dict, keys and values by turns."""

def walk_containers(
    start: object, seen: dict[int, object], stops: dict[int, Any], /
) -> tuple[list[Any], list[Any]]:
    """The lists, dicts and tuples under `start`, and the other objects in those.

    It skips the containers in `seen`, and adds the rest to it, by id. Those in `stops` count as
    other objects. None, numbers and strings are left out.
    """

def altered_objects(containers: list[Any], parts: list[list[Any]], /) -> list[int]:
    """The indices of those that no longer hold the very objects that parts_of gave."""

def altered_spans(spans: bytes, parent_memory: int, has_forks: bool, /) -> list[int]:
    """The indices of those that differ from the parent's. See runtime/memory/forked.h."""

# What a %%cpu cell has changed.
def note_parts(objects: list[Any], parts: list[Any], /) -> bytes:
    """Appends all that they hold to `parts`, and returns a ledger, as in bindings/ledger.c."""

def altered_since(objects: list[Any], ledger: bytes, /) -> list[int]:
    """The indices of those that hold something else now, or other bytes if they are arrays."""

def holders_then(parts: list[Any], ledger: bytes, sorted_addresses: bytes, /) -> list[int]:
    """The indices of the objects that held any of these."""

# The record of imports, as in heap/record.h.
def unrecorded_modules() -> dict[str, Any]:
    """Those in sys.modules that an import has made since the host, and that are not recorded."""

def record_modules(modules: dict[str, Any], /) -> None: ...
def keep_recorded(on: bool, /) -> None: ...
def unshare_recorded() -> None: ...
def recorded_names() -> bytes: ...
def resolve_names(names: bytes | bytearray, /) -> bytes:
    """For each of another process's names, this one's address or 0."""

def named_object(places: bytes, number: int, /) -> Any:
    """From what resolve_names gave. None for a name not found. Only while keep_recorded is on."""

# The difference between two heaps. heap/census.h and heap/difference.h explain these.
ROW_AGE: int
ROW_USERS: int
ROW_HELD_BACK: int
ROW_FRAMEWORK: int
ROW_STOP: int
ROW_FIXTURE: int
ROW_NAMES: int
ROW_BULK: int
ROW_PLAIN_ARRAY: int
ROW_TWIN: int
ROW_LATE: int
ROW_AWAITED: int
ROW_CHANGED: int
ROW_SEALED: int
ROW_LEADS: int
ROW_NEEDY: int
ROW_SOUND: int
ROW_SETTLED: int

TRAIT_PATCHABLE: int
TRAIT_IMMUTABLE: int
TRAIT_ATOM: int
TRAIT_ADAPTED: int
TRAIT_PLAIN: int
TRAIT_ORDINARY: int

class Census:
    """Objects that have been freed since the walk are left out of whatever it returns."""

    def __new__(cls, classify: Callable[[type], int], is_receiver: bool, /) -> Census: ...
    def add_roots(self, roots: list[Any], flags: int, /) -> None:
        """A fixture is known by its place in this list."""
    def add_modules(self, rules: dict[str, int], otherwise: int, /) -> None:
        """All in sys.modules, each with the flags of the nearest of `rules` that it is within."""
    def module_of(self, root: object, /) -> str | None:
        """The name of the one that this is, or has as its globals."""
    def walk(self) -> None: ...
    def flags(self, obj: object, /) -> int:
        """0 if it has no row."""
    def types(self, mask: int, wanted: int, /) -> list[type]:
        """Of the rows that have just the `wanted` flags among those in `mask`."""
    def select(self, mask: int, wanted: int, types: list[type] = ..., /) -> list[Any]: ...
    def path(self, obj: object, /) -> list[Any]:
        """From the object back to the root that it was reached from."""
    def lender(self, address: int, size: int, /) -> Any:
        """The NumPy array that owns this memory, or None."""
    def token(self, obj: object, /) -> int: ...
    def clear(self) -> None: ...
    def __len__(self) -> int: ...

    # The receiver's side. Addresses are packed as unsigned 64-bit numbers.
    def tally(self, first: int, count: int, /) -> bytearray:
        """These rows, for `match`. From here on, the host's objects among them count as twins."""
    def testify(self, addresses: bytes, /) -> bytes: ...
    def objects(self, addresses: bytes, /) -> list[Any]: ...
    def drop(self, addresses: bytes, /) -> None:
        """Says that these are no twins after all."""

    # The sender's side.
    def match(self, tally: bytes | bytearray, /) -> None: ...
    def summon(self) -> bytes:
        """The addresses that the receiver is to testify about."""
    def conclude(self, testimony: bytes, places: bytearray, variables: bytes, /) -> None:
        """`places` is from resolve_names, with 2 for a name that is not to be awaited.

        `variables` are the addresses that the receiver's own are bound to.
        """
    def outlived(self) -> bytes:
        """The addresses of the receiver's objects that have no twin here."""
    def examinees(self) -> list[Any]: ...
    def replace(self, twins: list[Any], /) -> None: ...
    def mark(self, obj: object, added: int, taken: int = 0, /) -> None:
        """ROW_LEADS and ROW_NEEDY spread to what holds it."""
    def mark_sound(self, objects: list[Any], /) -> None: ...
    def borrowed(self) -> list[tuple[Any, Any]]:
        """Each library's object that holds one of the user's with changes, and that one."""
    def entries(self, container: object, /) -> tuple[list[Any], list[int]]:
        """The keys that have changed, and the receiver's tokens for those that have gone."""
    def memory(self) -> bytes:
        """The spans of the plain arrays that both processes have."""
    def at(self, reference: int, /) -> Any:
        """The object with this address or place in the record, or None."""

PURPOSE_PACK: int
PURPOSE_PROBE: int
PURPOSE_INSPECT: int
PURPOSE_RECHECK: int
PURPOSE_DIGEST: int

class Guide:
    """One pickler's view of a census, as in heap/guide.h."""

    def __new__(
        cls,
        census: Census,
        purpose: int,
        take_apart: Callable[[Any], Any] | None = None,
        stand_in: Callable[[Any], object] | None = None,
        on_number: Callable[[int], object] | None = None,
        /,
    ) -> Guide: ...
    def refer(self, obj: object, /) -> object:
        """A pickler's persistent_id."""
    def reduce(self, obj: object, /) -> Any:
        """A pickler's reducer_override, which calls `take_apart` for all but ordinary objects."""
    def reference(self, twin: object, /) -> int: ...
    def below(self, twin: object, /) -> list[Any]: ...
    def references(self) -> bytes:
        """All that it has given out, as signed 64-bit numbers."""
    def take_sets(self) -> list[Any]:
        """Those that have been packed since the last call, and may have lost their order."""
    def take_met(self) -> list[Any]:
        """The user's twins that a digest has referred to since the last call."""
    def clear(self) -> None: ...

class Slice:
    """One array's part of a batch. Only a Pipeline makes them."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def _type(self) -> tuple[int, int]:
        """DLPack's type code, and bits."""
    def tobytes(self) -> bytes: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

class Pipeline:
    """Gathers batches from `sources`, whose memory `owners` keeps alive. Device -1 is RAM."""

    def __new__(
        cls,
        batch_type: type[Slice],
        sources: tuple[tuple[Any, ...], ...],
        owners: object,
        batch_size: int,
        chunk_batches: int,
        threads: int,
        device: int,
        /,
    ) -> Pipeline: ...
    def start(self, order: object, address: int, first_batch: int, /) -> bool:
        """`order` owns the int64 row numbers at `address`. False in a fork."""
    def take(self, batch: int, /) -> tuple[Any, ...] | None:
        """Batches are taken in order. None in a fork."""
    def stop(self) -> None: ...

# Devices. A failure is a RuntimeError, or a MemoryError.
def count_devices() -> int: ...
def open_device(ordinal: int, /) -> tuple[str, int, int, int]:
    """Its name, its architecture, afresh's stream on it, and the bytes that afresh holds there."""

def load_cudnn(path: bytes, /) -> int:
    """Returns its version."""

def check_device(ordinal: int, /) -> None:
    """Call load_cudnn first."""

def load_nvrtc(path: bytes, /) -> tuple[tuple[int, int], bytes]:
    """Its version, and the architectures that it knows as C ints."""

def compile_cuda(source: str, name: str, options: tuple[str, ...], /) -> tuple[bytes | None, str]:
    """The image, unless the source has errors, and the log. Call load_nvrtc first."""

def demangle(symbol: str, /) -> str: ...
def launch_kernel(
    ordinal: int,
    image: bytes,
    symbol: str,
    grid: _Triple,
    block: _Triple,
    shared: int,
    values: bytes,
    /,
) -> None:
    """Returns when the kernel has finished. Each value takes 8 bytes."""

def read_dlpack(capsule: object, /) -> tuple[int, _Triple, bytes, bytes | None, bool]:
    """The address; the type's code, bits and lanes; shape and strides as int64; if writable."""

def run_cell(path: bytes, own_libraries: bytes, has_threads: bool, notebook: object, /) -> int: ...

# Buffers.
def buffer_address(exporter: object, /) -> int:
    """Of its first item."""

def thread_storage(handle: int, /) -> tuple[int, int]:
    """The address and size of this thread's data in a dlopen'd library. Zeros until it has any."""

def file_mappings() -> list[tuple[int, int, int, int, str, str]]:
    """In order of address: the start, end, offset, inode, permissions and path of each."""

def map_file(descriptor: int, offset: int, size: int, writable: bool, /) -> tuple[object, int]:
    """An object that the mapping lasts as long as, and its address. It holds no descriptor."""

# Descriptors that code holds as numbers. runtime/snapshot/numbers.h explains them.
def watch_numbers(posix: object, /) -> None:
    """From now on, those that this module's functions give out are noted."""

def noted_numbers() -> list[tuple[int, bool, bool]]:
    """Each with whether it is the user's, not a library's, and whether it is a placeholder."""

def reserve_number(descriptor: int, /) -> bool: ...
def note_number(descriptor: int, is_users: bool, is_bare: bool, /) -> None: ...

# The container of a state. Both raise OSError, whose text is a clause about the state. They call
# `progress` with the bytes done and in all, and it may raise.
STATE_KEY_SIZE: int
LOAD_MANIFEST: int
LOAD_IF_SIGNED: int
LOAD_ANYONES: int
TROUBLE_NO_STATE: int
TROUBLE_NEWER: int
TROUBLE_FOREIGN: int

def save_state(
    path: bytes,
    key: bytes,
    piece_size: int,
    blobs: tuple[tuple[bool, bytes], ...],
    description: bytes,
    progress: Callable[[int, int], object],
    /,
) -> int:
    """Each blob is whether it is a pickle, and its spans. Returns how many bytes were new."""

def load_state(
    path: bytes, key: bytes | None, depth: int, progress: Callable[[int, int], object], /
) -> tuple[bytes, bool, int, list[tuple[object, int, int, bool]]]:
    """The description, whether the key has signed it, the size of all blobs, and the blobs.

    Each is the owner of its memory, its address, its size, and whether it is a pickle.
    """
