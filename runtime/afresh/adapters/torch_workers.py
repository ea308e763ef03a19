"""A DataLoader's persistent workers. They end with the context, and their random streams go on.

Each is asked for its generators' states. The loader's next epoch starts new workers with those, and
draws from the main process's generators only what it would have drawn for the old ones.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import queue
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import connection
from typing import Any, NoReturn

import torch
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter as Workers

from afresh.adapters import torch_streams
from afresh.adapters.torch_streams import States
from afresh.plugins.api import Carry
from afresh.plugins.transfer import Droppable, Pickled

PATIENCE_S = 60  # a worker first finishes the batches that it was asked for in advance
_NOT_BEGUN = "_initial_iter_for_state_dict"  # torchdata's next epoch is to use this very iterator
_is_a_trial = False
_silent: weakref.WeakSet[Any] = weakref.WeakSet()  # a carry would wait for each several times


def _answer(path: str, pipe: os.stat_result) -> NoReturn:
    """Runs in a worker, as it unpickles a message. To its loop, no message has come."""
    states = None
    with contextlib.suppress(Exception):
        states = torch_streams.read()
    with contextlib.suppress(OSError):
        place = os.open(path, os.O_PATH)
        try:
            if os.path.samestat(os.fstat(place), pipe):  # or the number has been used again
                number = os.open(f"/proc/self/fd/{place}", os.O_WRONLY | os.O_NONBLOCK)
                os.set_blocking(number, True)
                with connection.Connection(number) as reply:
                    reply.send_bytes(pickle.dumps(states))
        finally:
            os.close(place)
    raise queue.Empty


def _ask(worker: Any, orders: Any, deadline: float) -> States | None:
    """None if it is dead or slow, or if this is a fork of its parent, as after a crash."""
    if worker._parent_pid != os.getpid() or worker in _silent or not worker.is_alive():
        return None
    replies, for_worker = connection.Pipe(duplex=False)
    with replies, for_worker:
        path = f"/proc/{os.getpid()}/fd/{for_worker.fileno()}"
        orders.put(Pickled((_answer, (path, os.stat(path)))))
        if replies in connection.wait([replies, worker.sentinel], deadline - time.monotonic()):
            states: States | None = pickle.loads(replies.recv_bytes())
            return states
    _silent.add(worker)
    return None


def _begin(initialise: Callable[[int], object] | None, states: list[States] | None, n: int) -> None:
    if initialise:
        initialise(n)
    if states is None:
        torch_streams.reseed()
    else:
        torch_streams.write(states[n])


class _Idle:
    """A loader that has no batches to ask for, and a generator of its own."""

    _index_sampler = ()

    def __init__(self, loader: Any, states: list[States] | None) -> None:
        self.loader, self.generator = loader, torch.Generator()
        self.worker_init_fn = functools.partial(_begin, loader.worker_init_fn, states)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)


class _Seeded(Workers):  # type: ignore[misc]
    _base_seed = property(lambda self: self._seed, lambda self, drawn: None)

    def __init__(self, loader: _Idle, seed: int) -> None:
        self._seed = seed
        super().__init__(loader)


@dataclass(repr=False)
class Resumption:
    """In the place of a loader's iterator, which the loader resets at the start of each epoch."""

    seed: int
    states: list[States] | None

    def _reset(self, loader: Any) -> None:
        if _is_a_trial or (self.states and len(self.states) != loader.num_workers):
            loader._iterator = loader._get_iterator()
            return
        workers = _Seeded(_Idle(loader, self.states), self.seed)
        workers.__class__ = Workers
        workers._base_seed, workers._index_sampler = self.seed, loader._index_sampler
        loader._iterator = workers
        workers._reset(loader)

    def _shutdown_workers(self) -> None:
        pass


def _next_seed(seed: int) -> int:
    return int.from_bytes(hashlib.blake2b(str(seed).encode(), digest_size=7).digest(), "little")


def _resumption(loader: Any, carry: Carry) -> Resumption | None:
    workers = loader._iterator
    if type(workers) is Resumption:
        return workers
    if type(workers) is not Workers or workers._shutdown or not carry.reopens(loader):
        return None
    states, deadline = [], time.monotonic() + PATIENCE_S
    for worker, orders in zip(workers._workers, workers._index_queues, strict=True):
        if not (found := _ask(worker, orders, deadline)):
            return Resumption(_next_seed(workers._base_seed), None)
        states.append(found)
    return Resumption(workers._base_seed, states)


@dataclass(repr=False)
class Progress:
    """In the place of the iterator that torchdata's loader asks for its checkpoint."""

    state: Any
    _finished = True

    def state_dict(self) -> Any:
        return self.state

    def _reset(self, loader: Any) -> None:
        loader._iterator = loader._get_iterator()


def _with_iterator(attributes: dict[str, Any], crossed: list[Any], state: Any) -> dict[str, Any]:
    if crossed:
        return {**attributes, "_iterator": crossed[0]}
    if not attributes.get(_NOT_BEGUN):
        return {**attributes, "_iterator": Progress(state)}
    return {**attributes, "_iterator": None, _NOT_BEGUN: False, "next_iter_state": state}


def attributes_of(loader: Any, carry: Carry) -> Any:
    """One that wraps another loader, as accelerate's does, has no iterator of its own."""
    attributes = dict(vars(loader))
    if (batches := attributes.get("_iterator")) is None:
        return attributes
    if not hasattr(batches, "state_dict"):
        return {**attributes, "_iterator": _resumption(loader, carry)}
    del attributes["_iterator"]
    crossing = Droppable([] if getattr(batches, "_num_workers", 1) else [batches])
    return Pickled((_with_iterator, (attributes, crossing, batches.state_dict())))


def start_anew() -> None:
    """Or all trials would see the same augmentations, whatever their seeds."""
    global _is_a_trial
    _is_a_trial = True
