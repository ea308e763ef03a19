"""Transports, signing, and messages that must run nothing."""

import json
import random

import pytest
import zmq
from jupyter_client.session import Session

from client import TIMEOUT, Kernel, wait_until

DELIMITER = b"<IDS|MSG>"
MIB = 1 << 20


class Wire:
    """One socket to the kernel, for frames that a client library would not send."""

    def __init__(self, kernel, port="shell"):
        info = kernel.manager.get_connection_info()
        self.session = Session(key=kernel.manager.session.key)
        self.socket = zmq.Context.instance().socket(zmq.XSUB if port == "iopub" else zmq.DEALER)
        if public_key := info.get("curve_publickey"):
            self.socket.curve_serverkey = public_key.encode()
            self.socket.curve_publickey, self.socket.curve_secretkey = zmq.curve_keypair()
        self.socket.linger, self.socket.rcvtimeo = 0, TIMEOUT * 1000
        self.socket.connect(f"tcp://{info['ip']}:{info[f'{port}_port']}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def frames(self, kind, content, *, header=None):
        header = header or json.dumps(self.session.msg_header(kind), default=str).encode()
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        body = [header, b"{}", b"{}", content]
        return [DELIMITER, self.session.sign(body), *body]

    def receive(self):
        return self.session.deserialize(
            self.session.feed_identities(self.socket.recv_multipart())[1]
        )

    def ask(self, frames):
        self.socket.send_multipart(frames)
        return self.receive()

    def replies_to(self, *messages):
        """Messages on one socket are taken in order, so a last question shows that all were."""
        for frames in (*messages, self.frames("kernel_info_request", {})):
            self.socket.send_multipart(frames)
        replies = []
        while (reply := self.receive())["msg_type"] != "kernel_info_reply":
            replies.append(reply)
        return replies


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("wire"))
    yield kernel
    kernel.stop()


@pytest.fixture
def wire(shared):
    shared.run("ran = 0")
    with Wire(shared) as wire:
        yield wire
    assert shared.status()["generation"] == 0


def cell(wire, **options):
    return wire.frames("execute_request", {"code": "ran += 1"}, **options)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_all_five_sockets_work(start_kernel, transport, tmp_path_factory):
    place = {"ip": str(tmp_path_factory.mktemp("ipc") / "k")} if transport == "ipc" else {}
    kernel = start_kernel(transport=transport, **place)
    msg_id = kernel.send("print(input('who? '))", allow_stdin=True)
    assert kernel.client.get_stdin_msg(timeout=TIMEOUT)["content"]["prompt"] == "who? "
    kernel.client.input("me")
    assert kernel.collect(msg_id).stdout == "me\n"
    kernel.client.control_channel.send(kernel.client.session.msg("kernel_info_request"))
    reply = kernel.client.get_control_msg(timeout=TIMEOUT)
    assert reply["content"]["implementation"] == "afresh"
    with kernel.manager.connect_hb() as heart:
        heart.send(b"\0any bytes")
        assert heart.poll(TIMEOUT * 1000) and heart.recv() == b"\0any bytes"


@pytest.mark.parametrize("length", [0, 1, 32, 64, 65, 1000])
def test_key_of_any_length(start_kernel, length):
    kernel = start_kernel(session=Session(key=b"k" * length))
    with open(kernel.manager.connection_file) as file:
        assert len(json.load(file)["key"]) == length
    assert kernel.value("6 * 7") == 42


def test_a_replay_does_not_run_again(shared, wire):
    frames = cell(wire)
    assert len(wire.replies_to(frames, frames)) == 1
    with Wire(shared) as another:
        assert another.replies_to(frames) == []
    assert shared.value("ran") == 1


def test_badly_signed_messages_run_nothing(shared, wire):
    start, signature, *body = cell(wire)
    others = Session(key=b"another key").sign(body)
    forged = [[start, bad, *body] for bad in (b"", others, signature[:-1], signature + b"0")]
    altered = [start, signature, *body[:3], b'{"code": "ran += 2"}']
    assert wire.replies_to(*forged, altered) == []
    assert shared.value("ran") == 0


def test_unsigned_shutdown_stops_nothing(shared):
    with Wire(shared, "control") as wire:
        start, _, *body = wire.frames("shutdown_request", {"restart": False})
        assert wire.replies_to([start, b"", *body]) == []
    assert shared.value("1") == 1


def test_truncated_and_random_messages_run_nothing(shared, wire):
    chance = random.Random(1)
    truncated = [cell(wire)[:count] for count in range(1, 6)] + [cell(wire)[1:]]
    noise = [
        [chance.choice([DELIMITER, b"", b"{}", chance.randbytes(40)]) for _ in range(count)]
        for count in (chance.randint(1, 9) for _ in range(200))
    ]
    assert wire.replies_to(*truncated, *noise) == []
    assert shared.value("ran") == 0


def test_malformed_headers_run_nothing(shared, wire):
    headers = [
        b"[]",
        b'{"msg_type": "execute_request"',
        b'{"msg_type": "execute_request"}',
        b'{"msg_type": 1, "msg_id": "a"}',
        b'{"msg_type": "execute_request", "msg_id": "b"} junk',
        b"[" * 50000,
    ]
    assert wire.replies_to(*(cell(wire, header=header) for header in headers)) == []
    assert shared.value("ran") == 0


@pytest.mark.parametrize("kind", ["execute", "complete", "inspect", "is_complete", "history"])
@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"{}", b'{"code": 1}', b'{"code": "ran += 1"', b"\xff", b"[" * 10**5],
    ids=lambda content: repr(content[:12]),
)
def test_malformed_content_gets_an_error(shared, wire, kind, content):
    reply = wire.ask(wire.frames(f"{kind}_request", content))
    assert (reply["content"]["status"], reply["content"]["ename"]) == ("error", "ValueError")
    assert shared.value("ran") == 0


def test_an_unknown_request_gets_an_error(wire):
    reply = wire.ask(wire.frames("juggle_request", {}))
    assert (reply["msg_type"], reply["content"]["status"]) == ("juggle_reply", "error")


def test_messages_just_over_a_limit_run_nothing(shared, wire):
    too_long = [*cell(wire), *[bytes(64 << 20)] * 4]
    too_many_frames = [*cell(wire), *[b""] * 16384]
    long_header = json.dumps({"msg_type": "execute_request", "msg_id": "x" * 70000}).encode()
    assert wire.replies_to(too_long, too_many_frames, cell(wire, header=long_header)) == []
    assert shared.value("ran") == 0


def peak_memory(kernel):
    with open(f"/proc/{kernel.pid}/status") as file:
        return int(file.read().partition("VmHWM:")[2].split()[0]) << 10


@pytest.fixture(params=["plain", "encrypted"])
def own(request, start_kernel):
    """A kernel whose peak memory is one test's doing."""
    options = {"transport_encryption": "required"} if request.param == "encrypted" else {}
    kernel = start_kernel(**options)
    kernel.run("ran = 0")
    return kernel


def send_until_disconnected(kernel, port, buffers):
    with Wire(kernel, port) as wire:
        with wire.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            wire.socket.send_multipart([*cell(wire), *buffers], copy=False)
            wait_until(lambda: monitor.poll(0) or peak_memory(kernel) > 300 * MIB, "the refusal")
            wire.socket.disable_monitor()
        assert peak_memory(kernel) < 300 * MIB


def test_a_message_far_over_a_limit_costs_its_connection_and_no_more_memory(own):
    send_until_disconnected(own, "shell", [bytes(257 * MIB)])
    send_until_disconnected(own, "shell", [b""] * 100000)
    for port in "shell", "control", "stdin", "hb", "iopub":
        send_until_disconnected(own, port, [b"x" * (20 * MIB)] * 60)
    assert own.value("ran") == 0


def test_messages_at_the_limits_all_run(own):
    with Wire(own) as wire:
        longest = [[*cell(wire), *[bytes(64 * MIB - 200)] * 4] for _ in range(2)]
        most_frames = [[*cell(wire), *[b""] * (16384 - 7)] for _ in range(3)]
        assert len(wire.replies_to(*longest, *most_frames)) == 5
    assert own.value("ran") == 5


def test_requests_that_wait_are_held_back_in_the_client(own):
    own.wait_for_output(busy := own.send("print('busy'); input()", allow_stdin=True), "busy")
    own.client.get_stdin_msg(timeout=TIMEOUT)
    with Wire(own) as wire:
        buffer = bytes(20 * MIB)
        for _ in range(50):
            wire.socket.send_multipart([*cell(wire), buffer], copy=False)
        peaks = []
        wait_until(
            lambda: (
                peaks.append(peak_memory(own))
                or peaks[-1] > 400 * MIB
                and peaks[-50:] == peaks[-1:] * 50
            ),
            "the kernel to stop reading",
        )
        own.client.input("")
        own.collect(busy)
        assert len(wire.replies_to()) == 50
    assert peak_memory(own) < (2 * 256 + 100) * MIB


def test_heartbeats_never_add_up_to_a_limit(own):
    with own.manager.connect_hb() as heart:
        heart.rcvtimeo = 20000
        for _ in range(10000):
            heart.send(b"?")
            assert heart.recv() == b"?"


def test_text_reaches_python_as_it_was_sent(shared):
    text = "\0\u2028 é 😀 \\u0000 " + "x" * (5 << 20)
    shared.run(f"text = {text!r}")
    assert shared.run("print(end=text)").stdout == text


@pytest.mark.parametrize("rubbish", ["b''", "b'*'", "os.urandom(100)", "bytes(100000)"])
def test_rubbish_on_a_workers_channel_stops_nothing(shared, rubbish):
    shared.run(f"import os; from afresh._native import CHANNEL; os.write(CHANNEL, {rubbish})")
    assert shared.status()["generation"] == 0
