"""A conversation between a worker and a helper that was forked for it."""

import contextlib
import errno
import json
import os
import pickle
import socket
import struct
from array import array
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from afresh import _native
from afresh.process import channel, snapshots
from afresh.process.descriptors import out_of_the_way
from afresh.process.ending import Ending

T = TypeVar("T")

_LENGTH = struct.Struct("Q")
_GREETING = struct.Struct("IIq")  # a frame's type, count of parts and number; see protocol/frame.c
_PART_LENGTH = struct.Struct("I")


def pack_spans(spans: Iterable[tuple[int, int]]) -> bytes:
    return array("Q", (number for span in spans for number in span)).tobytes()


class UnexpectedMessage(Exception):
    def __init__(self, message: Any) -> None:
        super().__init__(f"a {type(message).__name__} came out of turn")
        self.message = message


class Job:
    """What a helper is for. It is the first message on each link, so it must pickle."""

    async def run(self, link: "Link") -> None:
        """Called in the helper. It returns only if the helper has become the context."""
        raise NotImplementedError


class Link:
    """Any method raises EOFError or ConnectionError once the other process has gone."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        snapshots.own_descriptors.add(descriptor)

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_closed(self) -> bool:
        return self.fileno() < 0

    def close(self) -> None:
        snapshots.own_descriptors.discard(self.fileno())
        self._socket.close()

    def send_bytes(self, *pieces: Any) -> None:
        self._socket.sendall(_LENGTH.pack(sum(memoryview(piece).nbytes for piece in pieces)))
        for piece in pieces:
            self._socket.sendall(piece)

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            received = self._socket.recv_into(rest)
            if not received:
                raise EOFError("the other process has gone")
            rest = rest[received:]
        return data

    def receive_bytes(self) -> bytearray:
        return self._read(*_LENGTH.unpack(self._read(_LENGTH.size)))

    def drain(self) -> None:
        """So that the other process can finish what it is sending, and read what it was sent."""
        while self._socket.recv(1 << 20):
            pass

    def send(self, message: object) -> None:
        # In one write, since a carry sends one for each variable, and each write wakes the reader.
        pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._socket.sendall(_LENGTH.pack(len(pickled)) + pickled)

    def expect(self, *kinds: type[T]) -> T:
        """The next message, which must be of one of these types."""
        message = pickle.loads(self.receive_bytes())
        if not isinstance(message, kinds):
            raise UnexpectedMessage(message)
        return message

    def send_descriptors(self, descriptors: list[int]) -> None:
        for descriptor in descriptors:
            socket.send_fds(self._socket, [b"."], [descriptor])

    def receive_descriptor(self) -> int:
        mark, received, *_ = socket.recv_fds(self._socket, 1, 1)
        if not mark:
            raise EOFError("the other process has gone")
        if not received:  # Linux drops one that there is no room for
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        os.set_inheritable(received[0], False)
        return received[0]

    def send_memory(self, spans: bytes, step: int, on_sent: Callable[[int], object]) -> None:
        """After each `step` it says how many bytes have gone."""
        pipes = _native.make_lanes(spans)
        with contextlib.ExitStack() as writing:
            with contextlib.ExitStack() as reading:
                for reader, writer in pipes:
                    reading.callback(os.close, reader)
                    writing.callback(os.close, writer)
                self._socket.sendall(bytes([len(pipes)]))
                self.send_descriptors([reader for reader, _ in pipes])
            lanes = [writer for _, writer in pipes] or [self.fileno()]
            _native.transfer_spans(lanes, spans, step, on_sent)

    def receive_memory(self, spans: bytes) -> None:
        with contextlib.ExitStack() as stack:
            lanes = []
            for _ in range(*self._read(1)):
                lanes.append(self.receive_descriptor())
                stack.callback(os.close, lanes[-1])
            _native.transfer_spans(lanes or [self.fileno()], spans)


class Helper(Link):
    """The owner's end. The helper's first words are its pid.

    Making one, or awaiting its greeting, raises OSError with the errno if something ran out or no
    host could be started. A helper that merely died, or whose parent had, gives EOFError.
    """

    def __init__(self, parent: int = 0) -> None:
        """Forks the snapshot with pid `parent`, or else the host."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._request(parent, theirs.fileno())
            super().__init__(ours.detach())
        self.pid = 0

    def _request(self, parent: int, descriptor: int) -> None:
        channel.send(_native.FRAME_REVIVE, number=parent, descriptor=descriptor)

    def _ask_to_end(self) -> channel.Frame | None:
        return channel.call(_native.FRAME_END, number=self.pid)

    def await_greeting(self) -> None:
        kind, _, number = _GREETING.unpack(self._read(_GREETING.size))
        if kind == _native.FRAME_FAILED:
            why = self._read(*_PART_LENGTH.unpack(self._read(_PART_LENGTH.size)))
            raise OSError(number, why.decode(errors="replace"))
        self.pid = number

    def end(self) -> Ending:
        """Ends the helper and all that it started, unless it has ended by itself."""
        answer = self._ask_to_end() if self.pid else None
        self.close()
        self.pid = 0
        if answer is None:
            return Ending(circumstance="could not be started")
        return Ending(**json.loads(answer.parts[0]))


async def serve(descriptor: int) -> None:
    """The helper's end: does the job that it is given."""
    link = Link(out_of_the_way(descriptor))
    try:
        os.write(link.fileno(), _GREETING.pack(_native.FRAME_HELLO, 0, os.getpid()))
        await link.expect(Job).run(link)
    except (EOFError, ConnectionError):
        if link.is_closed:  # it has taken over, so that was no fault of the link's
            raise
        os._exit(0)
