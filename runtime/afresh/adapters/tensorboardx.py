"""tensorboardX's event writers. They go on in the same file, with a new queue and thread."""

import multiprocessing
import os
import queue
import threading
import time
from typing import Any

from tensorboardX.event_file_writer import EventFileWriter, _EventLoggerThread

from afresh import _native
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes

_POLL_S = 0.005


def _resume(writer: Any, state: tuple[dict[str, Any], int]) -> None:
    attributes, queue_size = state
    vars(writer).update(attributes, _event_queue=multiprocessing.Queue(queue_size))
    writer.reopen()


class _Direct:
    """In place of a writer's queue, once its thread has been stopped."""

    def __init__(self, events: Any, maxsize: int) -> None:
        self._events, self._maxsize = events, maxsize

    def put(self, event: Any) -> None:
        self._events.write_event(event)
        self._events._py_recordio_writer._writer.flush()  # its own flush waits for the disk

    def close(self) -> None:
        pass


def _workers() -> list[Any]:
    return [thread for thread in threading.enumerate() if type(thread) is _EventLoggerThread]


def _drain(worker: Any) -> None:
    while worker.is_alive() and worker._queue.qsize():
        time.sleep(_POLL_S)


def _retire(worker: Any, writer: Any) -> threading.Thread:
    """Returns the queue's own thread. A worker outlives a writer that was never closed."""
    pending = worker._queue
    if writer:
        writer._event_queue = _Direct(worker._record_writer, pending._maxsize)
    worker.stop()
    worker._queue = queue.Queue()  # closing the writer stops it again
    pending.close()
    pending.join_thread()
    return pending._thread  # type: ignore[no-any-return]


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
        # To flush any other file is to upload it.
        workers = [w for w in _workers() if os.path.isfile(w._record_writer._file_name)]
        found = _native.tracked((EventFileWriter,)) if workers else ()
        writers = {vars(writer).get("_worker"): writer for writer in found}
        return workers + [_retire(worker, writers.get(worker)) for worker in workers]


ADAPTER = TensorBoardX()
