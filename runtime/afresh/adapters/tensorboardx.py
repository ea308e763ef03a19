"""tensorboardX's event writers. They go on in the same file."""

import copy
import io
import multiprocessing
import threading
import time
from typing import Any

from tensorboardX.event_file_writer import EventFileWriter, _EventLoggerThread

from afresh import _native
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes

_POLL_S = 0.005


class _Direct:
    """Stands for a writer's queue and thread. Each record is one write, so forks can share it."""

    _maxsize = 0

    def __init__(self, events: Any) -> None:
        self._events = events

    def put(self, event: Any) -> None:
        records = self._events._py_recordio_writer
        draft = copy.copy(records)
        draft._writer = io.BytesIO()
        draft.write(event.SerializeToString())
        with self._events._lock:
            records._writer.write(draft._writer.getvalue())
            records._writer.flush()

    def is_alive(self) -> bool:
        return False

    def stop(self) -> None:
        pass

    close = stop


def _can_be_direct(events: Any) -> bool:
    """To flush a remote file is to upload it."""
    return type(events._py_recordio_writer._writer) is io.BufferedWriter


def _resume(writer: Any, state: tuple[dict[str, Any], int]) -> None:
    attributes, queue_size = state
    vars(writer).update(attributes)
    if _can_be_direct(writer._ev_writer):
        writer._event_queue = writer._worker = _Direct(writer._ev_writer)
        writer._closed = False
    else:
        writer._event_queue = multiprocessing.Queue(queue_size)
        writer.reopen()


def _workers() -> list[Any]:
    return [thread for thread in threading.enumerate() if type(thread) is _EventLoggerThread]


def _drain(worker: Any) -> None:
    while worker.is_alive() and worker._queue.qsize():
        time.sleep(_POLL_S)


def _retire(worker: Any, writer: Any) -> Any:
    """Returns the queue's own thread. A worker outlives a writer that was never closed."""
    if writer:
        writer._event_queue = writer._worker = _Direct(worker._record_writer)
    worker.stop()
    worker._queue.close()
    worker._queue.join_thread()
    return worker._queue._thread


class TensorBoardX(Adapter):
    module = "tensorboardX"

    def handles(self, cls: type) -> bool:
        return cls is EventFileWriter

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if obj._closed:
            return None
        if not carry.reopens(obj):
            carry.release("a TensorBoard writer")
        carry.load_last()
        _drain(obj._worker)
        stopped = {"_event_queue": None, "_worker": None, "_closed": True}
        return by_attributes(obj, (vars(obj) | stopped, obj._event_queue._maxsize), _resume)

    def flush(self) -> None:
        for worker in _workers():
            _drain(worker)

    def retire_threads(self) -> list[threading.Thread]:
        workers = [worker for worker in _workers() if _can_be_direct(worker._record_writer)]
        found = _native.tracked((EventFileWriter,)) if workers else ()
        writers = {vars(writer).get("_worker"): writer for writer in found}
        return workers + [_retire(worker, writers.get(worker)) for worker in workers]


ADAPTER = TensorBoardX()
