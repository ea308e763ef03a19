"""A DataLoader's persistent workers. They end with the context, and their random streams go on.

Each is asked for its generators' states. The loader's next epoch starts new workers with those, and
draws from the main process's generators only what it would have drawn for the old ones.
"""

import contextlib
import hashlib
import os
import pickle
import queue
import time
import weakref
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
_STATEFUL_WORKERS = "_StatefulMultiProcessingDataLoaderIter"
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


def _resume(states: States | None) -> NoReturn:
    """Runs in a worker as `_answer` does: after its start, which may draw from the dataset."""
    if states is None:
        torch_streams.reseed()
    else:
        torch_streams.write(states)
    raise queue.Empty


class _Idle:
    """A loader that has no batches to ask for, and a generator of its own."""

    _index_sampler = ()

    def __init__(self, loader: Any) -> None:
        self.loader, self.generator = loader, torch.Generator()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)


def _idle_workers(cls: Any, loader: Any, seed: int) -> Any:
    fixed = property(lambda self: seed, lambda self, drawn: None)
    seeded = type(cls.__name__, (cls,), {"_base_seed": fixed})
    workers = seeded(_Idle(loader)) if cls is Workers else seeded(_Idle(loader), None)
    workers.__class__ = cls
    workers._base_seed, workers._index_sampler = seed, loader._index_sampler
    return workers


@dataclass(repr=False)
class Resumption:
    """In the place of a loader's iterator, which the loader resets at the start of each epoch."""

    cls: type
    seed: int
    states: list[States] | None

    def _reset(self, loader: Any) -> None:
        if _is_a_trial or (self.states and len(self.states) != loader.num_workers):
            loader._iterator = loader._get_iterator()
            return
        workers = loader._iterator = _idle_workers(self.cls, loader, self.seed)
        for number, orders in enumerate(workers._index_queues):
            orders.put(Pickled((_resume, (self.states[number] if self.states else None,))))
        workers._reset(loader)

    def _shutdown_workers(self) -> None:
        pass


def _next_seed(seed: int) -> int:
    return int.from_bytes(hashlib.blake2b(str(seed).encode(), digest_size=7).digest(), "little")


def _resumption(loader: Any, carry: Carry) -> Resumption | None:
    workers = loader._iterator
    if type(workers) is Resumption:
        return workers
    if type(workers) is ResumableProgress:
        return workers.resumption
    cls = type(workers)
    is_known = cls is Workers or cls.__name__ == _STATEFUL_WORKERS
    if not is_known or workers._shutdown or not carry.reopens(loader):
        return None
    states, deadline = [], time.monotonic() + PATIENCE_S
    for worker, orders in zip(workers._workers, workers._index_queues, strict=True):
        if not (found := _ask(worker, orders, deadline)):
            return Resumption(cls, _next_seed(workers._base_seed), None)
        states.append(found)
    return Resumption(cls, workers._base_seed, states)


@dataclass(repr=False)
class Progress:
    """In the place of the iterator that torchdata's loader asks for its checkpoint."""

    state: Any
    _finished = True

    def state_dict(self) -> Any:
        return self.state

    def _reset(self, loader: Any) -> None:
        loader._iterator = loader._get_iterator()


@dataclass(repr=False)
class ResumableProgress(Progress):
    resumption: Resumption

    def _reset(self, loader: Any) -> None:
        self.resumption._reset(loader)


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
    is_resumable = loader.persistent_workers and not attributes.get(_NOT_BEGUN)
    if is_resumable and (resumption := _resumption(loader, carry)):
        return {**attributes, "_iterator": ResumableProgress(batches.state_dict(), resumption)}
    del attributes["_iterator"]
    crossing = Droppable([] if getattr(batches, "_num_workers", 1) else [batches])
    return Pickled((_with_iterator, (attributes, crossing, batches.state_dict())))


def start_anew() -> None:
    """Or all trials would see the same augmentations, whatever their seeds."""
    global _is_a_trial
    _is_a_trial = True
