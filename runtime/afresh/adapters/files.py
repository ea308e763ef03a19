"""Open files, layer by layer. A reader keeps its position, and its file even if that has gone."""

import codecs
import contextlib
import functools
import gc
import io
import os
import stat
import sys
from typing import Any, cast

from afresh import _native
from afresh.pickling.native_fields import Field
from afresh.plugins.api import Adapter, Carry, Contents, Reduced
from afresh.plugins.transfer import same, set_attributes
from afresh.process import numbers, snapshots, supervisor, writers

FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_IN_MEMORY = io.StringIO, io.BytesIO
_ABSTRACT = {"_IOBase", "_RawIOBase", "_BufferedIOBase", "_TextIOBase", "object"}
_COMPRESSED = {"gzip.GzipFile", "bz2.BZ2File", "lzma.LZMAFile"}
_MARKING_CODECS = "encodings.utf_8_sig", "encodings.utf_16", "encodings.utf_32"
_IMMUTABLE_TYPE = 1 << 8  # among a type's flags; no class statement makes one
_LANDMARK_SIZE = 1024
_BYTES_PER_CHARACTER = 8  # at most: a CRLF in UTF-32


def _closed_file(name: Any, mode: str, buffered: bool) -> Any:
    with open(os.devnull, mode.replace("x", "w"), buffering=-1 if buffered else 0) as file:
        raw: Any = getattr(file, "buffer", file)
        getattr(raw, "raw", raw).name = name
    return file


def _closed_stream(cls: Any) -> Any:
    with cls() as stream:
        return stream


def _text_file(cls: type[io.TextIOWrapper], buffer: Any, *options: Any) -> Any:
    file = io.TextIOWrapper.__new__(cls)
    io.TextIOWrapper.__init__(file, buffer, *options)
    return file


def _decoder_of(file: Any) -> Any:
    coders = (part for part in gc.get_referents(file) if hasattr(part, "getstate"))
    return next(coder for coder in coders if hasattr(coder, "decode"))


def _set_newlines(file: Any, newlines: str | tuple[str, ...] | None = None) -> None:
    """The attribute tells which kinds the decoder has met, so it is shown those."""
    if file.newlines != newlines:
        kinds = [newlines] if isinstance(newlines, str) else newlines or ()
        decoder = _decoder_of(file)
        state = decoder.getstate()
        decoder.reset()
        decoder.decode(" ".join(kinds).encode(file.encoding), True)
        decoder.setstate(state)


def _closed_text_file(cls: type[io.TextIOWrapper], buffer: Any, *options: Any) -> Any:
    """None can be made around a buffer that is closed already. `newlines` may follow `options`."""
    file = _text_file(cls, io.BytesIO(), *options[:5])
    _set_newlines(file, *options[5:])
    _native.replace_field(file, file.buffer, buffer)
    return file


def _is_pure_python(cls: type) -> bool:
    native = (base for base in cls.__mro__ if base.__flags__ & _IMMUTABLE_TYPE)
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return not has_slots and all(base.__name__ in _ABSTRACT for base in native)


def _bottom(file: Any) -> Any:
    if isinstance(file, io.TextIOWrapper):
        return _bottom(file.buffer)
    return file.raw if type(file) in FILES and type(file) is not io.FileIO else file


def _raw_file(descriptor: int, mode: str, number: int) -> io.FileIO:
    if mode == "rb":  # with an offset of its own
        shared, descriptor = descriptor, os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        os.close(shared)
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    file = io.FileIO(numbers.state.place(descriptor, number), mode)
    if "a" in mode:  # it has gone to the end, and moved the sender's offset with its own
        file.seek(position)
    return file


def _twin(twin: Any, _layer_beneath: object) -> Any:
    return twin


def _text_twin(twin: Any, buffer: Any, *options: Any) -> Any:
    if _text_options(twin) != options:  # reconfigure() would refuse once it has been read
        io.TextIOWrapper.__init__(twin, buffer, *options)
    return twin


def _fill(file: Any, state: tuple[dict[str, Any], int | None]) -> None:
    attributes, position = state
    vars(file).update(attributes)
    if position is not None:
        if type(file) is io.BufferedReader and type(file.raw) is io.FileIO:
            file.seek(0, os.SEEK_END)  # makes a twin forget its buffer
        file.seek(position)


@functools.cache
def _text_fields() -> tuple[Field, Field, Field]:
    """A text file's `newline`, the text that it has decoded, and how much of that it has given."""
    line = "x" * 76 + "\r\n"
    specimen = io.TextIOWrapper(io.BytesIO(2 * line.encode()), "ascii", newline="\r\n")
    next(specimen)
    held = {part: id(part) for part in gc.get_referents(specimen) if type(part) is str}
    return (
        Field.find(specimen, "P", held["\r\n"]),
        Field.find(specimen, "P", held[2 * line]),
        Field.find(specimen, "n", len(line)),
    )


def _decoder(encoding: str, errors: str, newline: str | None) -> Any:
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    return decoder if newline else io.IncrementalNewlineDecoder(decoder, newline is None)


def _text_position(file: Any) -> Any:
    """While a text file is being iterated over, tell() refuses. Then it is described instead."""
    try:
        return file.tell()
    except OSError:
        _, decoded, given = (field.read(file) for field in _text_fields())
        return file.buffer.tell(), (decoded or "")[given:], _decoder_of(file).getstate()


def _find_position(file: Any, end: int, waiting: str, state: tuple[bytes, int]) -> int:
    """The place from which the bytes up to `end` decode as the text that was `waiting`."""
    newline = _text_fields()[0].read(file)
    decoder = _decoder(file.encoding, file.errors, newline)
    flags = state[1] if newline else state[1] & ~1  # the lowest bit is a CR that awaits its LF
    start = max(0, end - _BYTES_PER_CHARACTER * (len(waiting) + 2))
    file.buffer.seek(start)
    window = file.buffer.read(end - start)
    for size in range(len(waiting), len(window) + 1):
        decoder.setstate((b"", flags))
        try:
            if decoder.decode(window[len(window) - size :]) != waiting:
                continue
        except UnicodeError:
            continue
        if decoder.getstate() == state:
            return end - size | flags << 64  # as tell() would have it
    raise OSError(f"the place where reading had stopped in {file!r} is not to be found")


def _fill_text(file: Any, state: tuple[dict[str, Any], Any, Any]) -> None:
    attributes, position, newlines = state
    if type(position) is tuple:
        position = _find_position(file, *position)
    _fill(file, (attributes, position))
    _set_newlines(file, newlines)


def _fill_text_writer(file: Any, state: tuple[dict[str, Any], Any]) -> None:
    attributes, newlines = state
    vars(file).update(attributes)
    if _begins_with_a_mark(file) and file.buffer.tell():
        file.seek(0, os.SEEK_CUR)  # or a twin that has written nothing would write the mark again
    _set_newlines(file, newlines)


def _begins_with_a_mark(file: Any) -> bool:
    return isinstance(file, io.TextIOWrapper) and bool("".encode(file.encoding))


def _text_options(file: Any) -> tuple[Any, ...]:
    newline = _text_fields()[0].read(file)
    return file.encoding, file.errors, newline, file.line_buffering, file.write_through


def _reduce_layer(file: Any, carry: Carry, *, is_reader: bool) -> Reduced:
    cls, is_plain = type(file), type(_bottom(file)) is io.FileIO
    # The host's own object has the same descriptor, and is the one that its libraries hold.
    twin = carry.twin(file) if is_plain else None
    attributes = dict(vars(file))
    make: Reduced
    if isinstance(file, io.TextIOWrapper):
        layers = file.buffer, *_text_options(file)
        make = (_text_file, (cls, *layers)) if twin is None else (_text_twin, (twin, *layers))
        if not is_reader:
            return *make, (attributes, file.newlines), None, None, _fill_text_writer
        return *make, (attributes, _text_position(file), file.newlines), None, None, _fill_text
    if cls is not io.FileIO:
        make = (cls, (file.raw,)) if twin is None else (_twin, (twin, file.raw))
    elif twin is None:
        make = _raw_file, (carry.descriptor(file.fileno()), file.mode, file.fileno())
    else:
        make = same, (twin,)
    return *make, (attributes, file.tell() if is_reader else None), None, None, _fill


def _has_read_ahead(file: Any) -> bool:
    if not isinstance(file, io.TextIOWrapper):
        return False
    _, decoded, given = (field.read(file) for field in _text_fields())
    return bool((decoded or "")[given:])


def _reduce_wrapper(file: Any, carry: Carry) -> Reduced:
    """A writer that is not directly on a file. What it writes to must go on too."""
    cls = type(file)
    if not carry.reopens(file) or _has_read_ahead(file):
        carry.release("a file open for writing")
    carry.load_last()
    if _is_pure_python(cls):
        if full_name(cls) in _COMPRESSED:
            carry.release("a compressed file open for writing")
        return by_its_attributes(file, vars(file))
    if not isinstance(file, io.TextIOWrapper) or not _leads_to_a_descriptor(file):
        carry.release("a file open for writing")
    _flush_text(file, carry)
    return _reduce_layer(file, carry, is_reader=False)


def _leads_to_a_descriptor(file: Any) -> bool:
    try:
        return bool(file.fileno() >= 0)
    except (OSError, AttributeError):
        return False


def _flush_text(file: Any, carry: Carry) -> None:
    """For those that a context does not find and flush as it ends."""
    if not supervisor.is_context():
        carry.release("a file open for writing")
    file.flush()


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _reduce_writer(file: Any, carry: Carry) -> Reduced:
    """It goes on through the same open file, so at the same offset and with the same locks."""
    raw = _bottom(file)
    if type(raw) is not io.FileIO:
        return _reduce_wrapper(file, carry)
    if snapshots.host.is_parent and carry.twin(file) is not None and not _has_read_ahead(file):
        file.flush()  # a gpu_scope's parent has the same open file, pipe or terminal
        return _reduce_layer(file, carry, is_reader=False)
    if not raw.closefd or _has_read_ahead(file):
        carry.release("a file open for writing")
    # After a crash, only a log's descriptor still leads to its file.
    found = os.fstat(raw.fileno())
    is_null = os.path.samestat(found, os.stat(os.devnull))
    if not (is_null or stat.S_ISREG(found.st_mode)):
        carry.release("a file open for writing")
    if carry.twin(raw) is None and not carry.reopens(raw):
        carry.release("a file open for writing")
    if type(file) not in FILES:
        _flush_text(file, carry)
    if raw.readable():
        file.flush()  # which puts the offset where reading has got to
    if (raw.mode != "ab" and not is_null) or _begins_with_a_mark(file):
        carry.load_last()
    return _reduce_layer(file, carry, is_reader=False)


def _blank(cls: Any) -> Any:
    return cls.__new__(cls)


def by_its_attributes(file: object, state: Any, fill: Any = set_attributes) -> Reduced:
    """For a file whose class is written in Python."""
    return _blank, (type(file),), state, None, None, fill


def _start_decompressing(reader: Any, attributes: dict[str, Any]) -> None:
    set_attributes(reader, attributes)
    source = reader._fp.file if full_name(type(reader._fp)) == "gzip._PaddedFile" else reader._fp
    start = 0 if reader._pos or reader._eof else source.tell()
    reader._rewind()
    source.seek(start)


def _look_ahead(file: Any) -> bytes:
    """Meeting the end must leave no trace, since the file may grow."""
    end = {name: getattr(file.raw, name) for name in ("_eof", "_size")}
    try:
        return bytes(file.peek()[:_LANDMARK_SIZE])
    except EOFError:
        return b""
    finally:
        vars(file.raw).update(end)


def _landmark(file: Any) -> bytes | int | None:
    """Of where a compressed file's buffer is: what comes next, or else gzip's checksum so far."""
    if file.tell() == file.raw.tell() and hasattr(file.raw, "_crc"):
        return file.raw._crc if getattr(file.raw, "_stream_size", 0) else None
    return _look_ahead(file) if file.raw.tell() else None


def _catch_up(file: Any, state: tuple[dict[str, Any], int, bytes | int | None]) -> None:
    """Nothing keeps where in its file a compressed stream began, so this assumes the start."""
    attributes, position, landmark = state
    _fill(file, (attributes, position))
    if isinstance(landmark, bytes):
        ahead = _look_ahead(file)
        is_there = landmark.startswith(ahead[: len(landmark)]) and bool(ahead) == bool(landmark)
    else:
        is_there = landmark is None or landmark == file.raw._crc
    if not is_there:
        raise OSError("its compressed stream does not begin at the start of its file")


def _decompresses(cls: type) -> bool:
    return any(base.__name__ == "DecompressReader" for base in cls.__mro__)


def _reduce_reader(file: Any, carry: Carry) -> Reduced | None:
    cls = type(file)
    if full_name(cls) in _COMPRESSED:
        return by_its_attributes(file, vars(file))
    if file.closed or not file.seekable() or not getattr(_bottom(file), "closefd", True):
        return None
    if cls is io.BufferedReader and _decompresses(type(file.raw)):
        state = dict(vars(file)), file.tell(), _landmark(file)
        return cls, (file.raw,), state, None, None, _catch_up
    if _decompresses(cls):
        # The buffer around it then seeks, which decompresses up to that point again.
        attributes = vars(file) | {"_decompressor": None}
        return by_its_attributes(file, attributes, _start_decompressing)
    if cls in FILES or isinstance(file, io.TextIOWrapper):
        return _reduce_layer(file, carry, is_reader=True)
    return None


def _reduce_closed(file: Any, carry: Carry) -> Reduced | None:
    cls, mode = type(file), getattr(file, "mode", None)
    if isinstance(file, io.TextIOWrapper):
        recipe = cls, file.buffer, *_text_options(file), file.newlines
        return _closed_text_file, recipe, vars(file), None, None, set_attributes
    if cls in FILES and isinstance(mode, str):
        recipe = file.name, mode, cls is not io.FileIO
        return _closed_file, recipe, vars(file), None, None, set_attributes
    if _is_pure_python(cls):  # its own pickling may open it again
        return by_its_attributes(file, vars(file))
    return _reduce_reader(file, carry)


class Files(Adapter):
    module = "io"

    def contents(self, obj: Any) -> Contents | None:
        if issubclass(type(obj), io.StringIO | io.BytesIO):
            return Contents(state=[obj.closed or hash(obj.getvalue())])
        return None

    def handles(self, cls: type) -> bool:
        if issubclass(cls, _IN_MEMORY):
            return cls in _IN_MEMORY
        return hasattr(cls, "close") and issubclass(cls, io.IOBase)  # which asks all below it

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if type(obj) in _IN_MEMORY:
            return (_closed_stream, (type(obj),)) if obj.closed else None
        if obj.closed:
            return _reduce_closed(obj, carry)
        return _reduce_writer(obj, carry) if obj.writable() else _reduce_reader(obj, carry)

    def rejoin(self, since: float) -> None:
        """A new encoder writes no mark unless the file is empty. Seeking would race with trials."""
        if not sys.modules.keys().isdisjoint(_MARKING_CODECS):  # else it is not worth a search
            for file in cast(list[Any], writers.written_files()):
                with contextlib.suppress(OSError, ValueError):  # it has been read, or closed
                    if _begins_with_a_mark(file) and file.buffer.tell():
                        file.reconfigure(encoding=file.encoding, errors=file.errors)


ADAPTER = Files()
