"""TensorBoard's event writers, which PyTorch's SummaryWriter uses. They go on in the same file."""

import contextlib
import os
import queue
import threading
from typing import Any

from tensorboard.summary.writer.event_file_writer import _AsyncWriter, _AsyncWriterThread

from afresh import _native
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes
from afresh.process import supervisor


class _Direct:
    """Stands for a writer's queue and thread. Each record is one write, so forks can share it."""

    exception = None
    maxsize = _flush_secs = 0

    def __init__(self, records: Any) -> None:
        self._records = records
        if getattr(file := records._writer, "_writable_file", None):  # TensorFlow's splits them
            file.close()
            records._writer = open(file.name, "ab")  # noqa: SIM115

    def put(self, record: bytes) -> None:
        self._records.write(record)
        self._records.flush()

    def is_alive(self) -> bool:
        return False

    def stop(self) -> None:
        pass

    join = stop


def _can_be_direct(records: Any) -> bool:
    """To flush a remote file is to upload it."""
    file = records._writer
    return hasattr(file, "raw") or os.path.isfile(getattr(file, "name", None) or file.filename)


def _resume(writer: Any, state: tuple[Any, int, float, bool]) -> None:
    records, queue_size, flush_seconds, is_closed = state
    writer._writer, writer._closed, writer._lock = records, is_closed, threading.Lock()
    if is_closed or _can_be_direct(records):
        writer._byte_queue = writer._worker = _Direct(records)
    else:
        writer._byte_queue = queue.Queue(queue_size)
        writer._worker = _AsyncWriterThread(writer._byte_queue, records, flush_seconds)
        writer._worker.start()


def _reduce_writer(writer: Any, carry: Carry) -> Reduced:
    if not writer._closed:
        if not carry.reopens(writer):
            carry.release("a TensorBoard writer")
        carry.load_last()
        if writer._worker.is_alive():  # after a crash, what was waiting may have been written
            writer.flush()
    state = writer._writer, writer._byte_queue.maxsize, writer._worker._flush_secs, writer._closed
    return by_attributes(writer, state, _resume)


def _append(file: Any, attributes: dict[str, Any]) -> None:
    vars(file).update(attributes | {"_FileIO__mode": "ab"})
    file._prewrite_check()
    vars(file)["_FileIO__mode"] = attributes["_FileIO__mode"]


def _reduce_tensorflows_file(file: Any, carry: Carry) -> Reduced | None:
    """TensorBoard writes through TensorFlow if that is installed."""
    if file._writable_file is None or file._read_buf is not None:
        return None
    if not carry.reopens(file) or not os.path.isfile(file.name):
        carry.release("a file open for writing")
    carry.load_last()
    if supervisor.is_context():  # a snapshot's buffer may have been written since
        file.flush()
    return by_attributes(file, vars(file) | {"_writable_file": None}, _append)


def _workers() -> list[Any]:
    return [thread for thread in threading.enumerate() if type(thread) is _AsyncWriterThread]


def _retire(worker: Any, writer: Any) -> None:
    """A worker outlives a writer that was dropped without being closed."""
    with writer._lock if writer else contextlib.nullcontext():
        worker.stop()
        worker._record_writer.flush()
        if writer:
            writer._byte_queue = writer._worker = _Direct(worker._record_writer)
        else:
            worker._record_writer.close()


class TensorBoard(Adapter):
    module = "tensorboard.summary.writer.event_file_writer"

    def handles(self, cls: type) -> bool:
        return cls is _AsyncWriter or (
            cls.__name__ == "GFile" and cls.__module__.startswith("tensorflow.")
        )

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if type(obj) is _AsyncWriter:
            return _reduce_writer(obj, carry)
        return _reduce_tensorflows_file(obj, carry)

    def flush(self) -> None:
        for worker in _workers():
            worker._queue.join()
            worker._record_writer.flush()

    def retire_threads(self) -> list[threading.Thread]:
        if workers := [worker for worker in _workers() if _can_be_direct(worker._record_writer)]:
            writers = {vars(w).get("_worker"): w for w in _native.tracked((_AsyncWriter,))}
            for worker in workers:
                _retire(worker, writers.get(worker))
        return workers


ADAPTER = TensorBoard()
