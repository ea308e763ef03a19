"""The worker's end of its channel to the kernel. protocol/frame.h lists the frames.

Forks that no kernel supervises use channels of the same kind, with `to`.
"""

import base64
import contextlib
import datetime
import errno
import json
import math
import numbers
import os
import pickle
import socket
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from afresh import _native
from afresh.process import parents
from afresh.util.errors import bare_copy

Json = dict[str, Any]


class Frame(NamedTuple):
    kind: int
    number: int
    parts: list[bytes]
    descriptor: int


has_kernel = False  # in any other program, that descriptor is someone else's
NEEDS_THE_KERNEL = "this needs the afresh kernel; choose 'Python 3 (afresh)' in Jupyter"


def _or_the_kernels(channel: int | None) -> int:
    if channel is None and not has_kernel:
        raise RuntimeError(NEEDS_THE_KERNEL)
    return _native.CHANNEL if channel is None else channel


def pair() -> tuple[int, int]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    for end in ours, theirs:
        end.setblocking(True)  # whatever the default timeout
    return ours.detach(), theirs.detach()


def send(
    kind: int, *parts: bytes, number: int = 0, descriptor: int = -1, to: int | None = None
) -> None:
    _native.send(_or_the_kernels(to), kind, number, parts, descriptor)


def call(
    kind: int, *parts: bytes, number: int = 0, timeout: float | None = None, to: int | None = None
) -> Frame | None:
    """Returns the answer, or None if there was none in time. OSError if there was no room."""
    milliseconds = -1 if timeout is None else int(timeout * 1000)
    reply = _native.call(_or_the_kernels(to), kind, number, parts, milliseconds)
    return Frame(*reply) if reply else None


def receive_from(channel: int) -> Frame | None:
    """None once it has closed."""
    frame = _native.receive(channel)
    return Frame(*frame) if frame else None


def ask(channel: int, function: Callable[..., Any], *arguments: object) -> Any:
    """Has the process at the other end make the call. It must all pickle."""
    __tracebackhide__ = True
    reply = call(_native.FRAME_INPUT, pickle.dumps((function, arguments)), to=channel)
    value, error = pickle.loads(reply.parts[0]) if reply else (None, EOFError())
    if error is not None:
        raise error
    return value


def answer(question: Frame) -> None:
    """The other half of `ask`. The caller closes the question's descriptor."""
    function, arguments = pickle.loads(question.parts[0])
    try:
        reply = pickle.dumps((function(*arguments), None))
    except Exception as error:
        reply = pickle.dumps((None, bare_copy(error)))
    with contextlib.suppress(ConnectionError):
        send(_native.FRAME_ANSWER, reply, to=question.descriptor)


def receive() -> Frame:
    """A frame that there was no room for comes as FRAME_FAILED, and the kernel has been told."""
    try:
        frame = _native.receive(_native.CHANNEL)
    except (OSError, MemoryError) as error:
        number = getattr(error, "errno", None) or errno.ENOMEM
        send(_native.FRAME_FAILED, number=number)
        return Frame(_native.FRAME_FAILED, number, [], -1)
    if frame is None:
        os._exit(1)
    return Frame(*frame)


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent to a Jupyter client")


_encoder = json.JSONEncoder(default=_as_json, ensure_ascii=False, allow_nan=False)


def encode(value: object) -> bytes:
    try:
        text = _encoder.encode(value)
    except ValueError:  # JSON has no NaN or Infinity, so they go as their names
        names = {"NaN": repr(math.nan), "Infinity": repr(math.inf), "-Infinity": repr(-math.inf)}
        lenient = json.dumps(value, default=_as_json)
        text = json.dumps(json.loads(lenient, parse_constant=names.get), ensure_ascii=False)
    return text.encode(errors="replace")


def publish(
    kind: str,
    content: Json,
    *,
    metadata: Json | None = None,
    buffers: Iterable[Any] = (),
    parent: Json | None = None,
) -> None:
    """Broadcasts after all output written so far, by default as the current request's."""
    parent = parent or parents.explicit_header()
    call(
        _native.FRAME_PUBLISH,
        kind.encode(),
        encode(parent) if parent else b"",
        encode(metadata) if metadata else b"",
        encode(content),
        *(bytes(memoryview(buffer)) for buffer in buffers),
    )
