"""The feeder and its epochs. Both are plain data, apart from a pipeline that can be made again."""

import operator
import os
import re
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from afresh import _native
from afresh.feeder import frameworks
from afresh.feeder.batch import HOST, Batch
from afresh.feeder.sources import Source, accept, describe
from afresh.feeder.split import SplitPipeline
from afresh.util.sizes import format_size

# A host chunk should stay in the cache. An upload should dwarf the cost of starting it.
HOST_CHUNK_BYTES = 2 << 20
DEVICE_CHUNK_BYTES = 32 << 20
DEFAULT_THREADS = 8
MAX_THREADS = 64
BUFFERS = 3  # chunks that a plain loop keeps where the batches are; on the host, one more


def _integer(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def _ordinal(device: object) -> int | None:
    """None for whichever GPU is current."""
    name = str(device).lower()
    if name in ("cpu", "cpu:0"):
        return HOST
    if match := re.fullmatch(r"(?:cuda|gpu)|(?:cuda:|gpu:)?([0-9]{1,4})", name):
        return int(match[1]) if match[1] else None
    raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")


class _Running(NamedTuple):
    plan: tuple[Any, ...]
    pipeline: _native.Pipeline | SplitPipeline


def _pipeline(
    sources: tuple[Source, ...], places: list[int], views: object, sizes: tuple[int, int, int]
) -> _native.Pipeline | SplitPipeline:
    pipelines = []
    for place in sorted(set(places)):  # the host comes first
        chosen = tuple(source for source, at in zip(sources, places, strict=True) if at == place)
        pipelines.append(_native.Pipeline(Batch, chosen, views, *sizes, place))
    if len(pipelines) == 1:
        return pipelines[0]
    return SplitPipeline(pipelines[0], pipelines[1], [place == HOST for place in places])


class Feeder:
    """What `feed` returns. Each loop over it is one epoch."""

    def __init__(
        self,
        arrays: tuple[Any, ...],
        batch_size: int,
        chunk: int | None,
        shuffle: bool,
        device: object,
        seed: int | None,
        threads: int | None,
    ) -> None:
        self._idle: list[_Running] = []  # the last epoch's buffers
        if not arrays:
            raise TypeError("feed needs at least one array")
        self.arrays = tuple(accept(value, f"array {n}") for n, value in enumerate(arrays, 1))
        self._row_size = sum(source.row_size for source in describe(self.arrays)[0])
        self._ordinal = _ordinal(device)
        self._batch_size = _integer(batch_size, "batch_size", 1)
        if chunk is None:
            size = HOST_CHUNK_BYTES if self._ordinal == HOST else DEVICE_CHUNK_BYTES
            chunk = max(size // max(self._row_size, 64), self._batch_size)
        elif _integer(chunk, "chunk", 1) < self._batch_size:
            raise ValueError(f"chunk={chunk} cannot hold one batch of batch_size={batch_size} rows")
        self._chunk_batches = int(chunk) // self._batch_size
        self._threads = None if threads is None else _integer(threads, "threads", 0)
        self.shuffle = bool(shuffle)
        self.seed = secrets.randbits(63) if seed is None else _integer(seed, "seed", 0)
        self.epoch = 0  # the number of the next one

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def chunk(self) -> int:
        return self._chunk_batches * self._batch_size

    @property
    def device(self) -> str:
        if self._ordinal is None:
            return "cuda"
        return "cpu" if self._ordinal == HOST else f"cuda:{self._ordinal}"

    def __len__(self) -> int:
        return -(-len(self.arrays[0]) // self._batch_size)

    def __repr__(self) -> str:
        return (
            f"<Feeder of {len(self.arrays[0]):,} rows in {len(self):,} batches of "
            f"{self.batch_size:,}, chunk={self.chunk:,}, on {self.device}>"
        )

    def __iter__(self) -> "Epoch":
        return Epoch(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_idle"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _idle=[])

    def tensors(self, framework: str) -> "Tensors":
        """The same epochs, as tensors of "torch", "jax", "tensorflow", "cupy" or "numpy"."""
        return Tensors(self, framework)

    def keras(self) -> Any:
        """The same epochs, for Keras's `fit`, `evaluate` and `predict`."""
        from afresh.feeder.keras import KerasFeed

        return KerasFeed(self)

    def close(self) -> None:
        """Frees the buffers that are kept between epochs. The feeder can still be used."""
        self._idle.clear()

    def _too_large(self, cause: object) -> MemoryError:
        rows = min(self.chunk, len(self.arrays[0]))
        return MemoryError(
            f"a chunk of {rows:,} rows ({format_size(rows * self._row_size)}) does not fit on "
            f"{self.device}: {cause}. The feeder needs up to {BUFFERS + (self._ordinal == HOST)} "
            "chunks, and any batch that is still held keeps its own. Use a smaller chunk."
        )

    def _start(self, seed: list[int] | None, first_batch: int, framework: str | None) -> _Running:
        sources, views = describe(self.arrays)
        rows = sources[0].shape[0]
        threads = self._threads
        if threads is None:
            threads = min(max(len(os.sched_getaffinity(0)) - 1, 1), DEFAULT_THREADS)
        chunk_batches = min(self._chunk_batches, len(self))
        sizes = min(self._batch_size, rows), chunk_batches, min(threads, MAX_THREADS)
        places = frameworks.places(framework, self._ordinal, sources)
        plan = sources, places, sizes
        # Linux grants more than it has, and kills the process that uses it.
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if min(self.chunk * BUFFERS, rows) * self._row_size > memory:
            raise MemoryError(f"the host has {format_size(memory)} of memory")
        order = np.arange(rows, dtype=np.int64)
        if seed is not None:
            np.random.default_rng(seed).shuffle(order)
        idle, self._idle = self._idle, []
        if idle and idle[0].plan == plan:
            running = idle.pop()
            if running.pipeline.start(order, order.ctypes.data, first_batch):
                return running
        idle.clear()
        try:
            pipeline = _pipeline(sources, places, views, sizes)
        except RuntimeError as error:
            raise RuntimeError(
                f"cannot feed {self.device}: {error}. device='cpu' needs no GPU."
            ) from None
        pipeline.start(order, order.ctypes.data, first_batch)
        return _Running(plan, pipeline)


class Epoch:
    """One pass over the rows. It can be pickled, and goes on at the same batch."""

    def __init__(self, feeder: Feeder, framework: str | None = None) -> None:
        self._running: _Running | None = None
        self._busy = False
        self._feeder = feeder
        self._framework = framework
        self._convert = frameworks.converter(framework) if framework else None
        self._seed = [feeder.seed, feeder.epoch] if feeder.shuffle else None
        self._position, self._end = 0, len(feeder)
        feeder.epoch += 1

    def __iter__(self) -> "Epoch":
        return self

    def __length_hint__(self) -> int:
        return self._end - self._position

    def __next__(self) -> tuple[Any, ...]:
        if self._busy:
            raise ValueError("another thread is taking a batch from this epoch")
        position = self._position
        if position >= self._end:
            raise StopIteration
        self._busy = True
        try:
            # There is none to take at first, after an error, or in a fork.
            batch = self._running and self._running.pipeline.take(position)
            while not batch:
                self._running = self._feeder._start(self._seed, position, self._framework)
                batch = self._running.pipeline.take(position)
            converted = tuple(map(self._convert, batch)) if self._convert else batch
            self._position = position + 1
            if position + 1 == self._end:
                self.close()
            return converted
        except BaseException as error:
            self._running = None
            if isinstance(error, MemoryError):
                raise self._feeder._too_large(error) from None
            raise
        finally:
            self._busy = False

    def close(self) -> None:
        """Ends the epoch and its threads."""
        if running := self._running:
            running.pipeline.stop()
            self._running, self._feeder._idle = None, [running]
        self._position = self._end

    def __del__(self) -> None:
        if getattr(self, "_running", None):
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None, "_convert": None, "_busy": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._convert = frameworks.converter(self._framework) if self._framework else None


class Tensors:
    """A feeder whose batches come as one framework's tensors."""

    def __init__(self, feeder: Feeder, framework: str) -> None:
        frameworks.converter(framework)
        self.feeder = feeder
        self.framework = framework

    def __len__(self) -> int:
        return len(self.feeder)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return Epoch(self.feeder, self.framework)


def feed(
    *arrays: Any,
    batch_size: int = 32,
    chunk: int | None = None,
    shuffle: bool = True,
    device: object = "cuda",
    seed: int | None = None,
    threads: int | None = None,
) -> Feeder:
    """Batches of the arrays' rows, as tuples of DLPack arrays. Each loop over it is one epoch.

    arrays      NumPy arrays, memmaps or CPU tensors with the same number of rows. Not copied.
    batch_size  Rows in a batch. An epoch's last batch may be shorter.
    chunk       Rows that are gathered and uploaded at a time, rounded down to whole batches.
    shuffle     Whether each epoch has a new random order, over all the rows.
    device      "cuda" for the current GPU, "cuda:N" or "cpu".
    seed        Fixes the order of every epoch.
    threads     Threads that gather. By default one fewer than the CPUs, from 1 to 8.
    """
    return Feeder(arrays, batch_size, chunk, shuffle, device, seed, threads)
