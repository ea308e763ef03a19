"""gzip files that are being written. After a flush, a new compressor can go on with the stream."""

import gc
import gzip
import io
import zlib
from typing import Any

from afresh import _native
from afresh.adapters.files import by_its_attributes
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import set_attributes
from afresh.process import supervisor, writers

_SAMPLE = b"".join(b"%d," % (n * n % 1009 % (n % 97 + 1)) for n in range(12000))


def _compressor(level: int) -> Any:
    return zlib.compressobj(level, zlib.DEFLATED, -zlib.MAX_WBITS, zlib.DEF_MEM_LEVEL, 0)


def _level(compressor: Any) -> int:
    """Nothing keeps it, but each level compresses a sample in its own way."""

    def sampled(trial: Any) -> bytes:
        trial.flush(zlib.Z_FULL_FLUSH)
        return bytes(trial.compress(_SAMPLE) + trial.flush())

    own = sampled(compressor.copy())
    return next((level for level in range(9, -1, -1) if sampled(_compressor(level)) == own), 9)


def _resume(file: Any, state: tuple[dict[str, Any], int]) -> None:
    attributes, level = state
    writers.claim(attributes["name"])  # a trial's blocks would spoil the context's stream
    set_attributes(file, attributes | {"compress": _compressor(level)})
    file.compress.flush(zlib.Z_SYNC_FLUSH)  # so that flushing the file writes no empty block
    if "_buffer" in attributes:  # from Python 3.12
        stream = gzip._WriteBufferStream(file)  # type: ignore[attr-defined]
        file._buffer = io.BufferedWriter(stream, file._buffer_size)


def _without_streams(file: gzip.GzipFile) -> dict[str, Any]:
    return {k: None if k in ("compress", "_buffer") else v for k, v in vars(file).items()}


def _reduce_writer(file: Any, carry: Carry) -> Reduced:
    # A snapshot's compressor holds what the context may have written since.
    if not carry.reopens(file) or not supervisor.is_context():
        carry.release("a file open for writing")
    if not isinstance(file.fileobj, io.BufferedWriter | io.BufferedRandom | io.FileIO):
        carry.release("a file open for writing")
    carry.load_last()
    for holder in _native.tracked((io.TextIOWrapper,)):
        if any(part is file for part in gc.get_referents(holder)):
            holder.flush()
    file.flush()
    state = _without_streams(file), _level(file.compress)
    return by_its_attributes(file, state, _resume)


class Gzip(Adapter):
    module = "gzip"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, gzip.GzipFile)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if obj.closed:
            return by_its_attributes(obj, _without_streams(obj))
        return _reduce_writer(obj, carry) if obj.writable() else None


ADAPTER = Gzip()
