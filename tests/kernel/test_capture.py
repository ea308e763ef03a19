"""Output arrives whole and in order, in few messages, and never piles up in the kernel."""

import re

import psutil
import pytest
import zmq

from client import TIMEOUT, Kernel, at_once, wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("capture"))
    kernel.run("import ctypes, os, subprocess, sys, threading, time; libc = ctypes.CDLL(None)")
    yield kernel
    kernel.stop()


def peak_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) << 10


def test_python_c_and_children_keep_their_order(shared):
    result = shared.run("""
for i in range(20):
    print("python", i)
    libc.printf(b"printf %d\\n", i)
    os.write(1, b"write %d\\n" % i)
    subprocess.run(["echo", "child", str(i)])
""")
    sources = "python", "printf", "write", "child"
    assert result.stdout == "".join(f"{source} {i}\n" for i in range(20) for source in sources)


def test_stdout_stderr_and_displays_keep_their_order(shared):
    result = shared.run("""
for i in range(100):
    print(end="o"); print(end="e", file=sys.stderr); print(end="o"); display(i)
""")
    seen = [
        c.get("text") or c["data"]["text/plain"] for c in result.of_type("stream", "display_data")
    ]
    assert seen == [text for i in range(100) for text in ("o", "e", "o", str(i))]


def test_many_lines_come_whole_in_few_messages(shared):
    result = shared.run("for i in range(100_000): print(i, flush=True)")
    assert result.stdout == "".join(f"{i}\n" for i in range(100_000))
    assert len(result.of_type("stream")) < 1000


# It prints until a line has gone through the ring, which takes no call of write().
INTO_THE_RING = """
def writes():
    with open("/proc/self/io") as counts:
        return [line for line in counts if line.startswith("syscw")]
def into_the_ring():
    for _ in range(100):
        for _ in range(300): print(".")
        before = writes()
        print(".")
        if writes() == before:
            return
    raise AssertionError("the ring was never used")
"""
INTERLOPERS = {
    "write": ("os.write(1, b'X')", "stdout"),
    "printf": ("libc.printf(b'X')", "stdout"),
    "child": ("os.system('printf X')", "stdout"),
    "fork": ("os.wait() if os.fork() else [print(end='X', flush=True), os._exit(0)]", "stdout"),
    "long": ("print(end='X' + '.' * 5000)", "stdout"),
    "C's stderr": ("os.write(2, b'X')", "stderr"),
    "Python's stderr": ("sys.stderr.write('X')", "stderr"),
}


def without_filler(result):
    return [
        (content["name"], letter)
        for content in result.of_type("stream")
        for letter in re.sub(r"[.\n]", "", content["text"])
    ]


@pytest.mark.parametrize(("code", "stream"), INTERLOPERS.values(), ids=INTERLOPERS)
def test_text_in_the_ring_keeps_its_place(shared, code, stream):
    turn = f"into_the_ring(); print(end='a'); {code}; print(end='b')"
    result = shared.run(f"{INTO_THE_RING}for _ in range(30): {turn}")
    assert without_filler(result) == 30 * [("stdout", "a"), (stream, "X"), ("stdout", "b")]


def test_text_in_the_ring_shows_while_the_gil_is_held(shared):
    code = "into_the_ring(); print(end='last'); ctypes.PyDLL(None).pause()"
    msg_id = shared.send(INTO_THE_RING + at_once(code))
    shared.wait_for_output(msg_id, "last")
    shared.manager.interrupt_kernel()
    assert shared.collect(msg_id).ename == "KeyboardInterrupt"


def test_text_in_the_ring_outlives_a_crash_and_the_next_context_gets_the_ring(shared):
    for _ in range(2):
        code = "into_the_ring(); print(end='last é😀'); os.kill(os.getpid(), 9)"
        result = shared.execute(INTO_THE_RING + at_once(code))
        assert result.ename == "ContextDied" and result.stdout.endswith(".\nlast é😀")


@pytest.mark.parametrize(
    ("earlier", "number"),
    [
        ("pass", "sys.stdout.fileno()"),
        ("pass", "sys.stdout.buffer.fileno()"),
        ("known = sys.stdout.fileno()\n%reset_gpu", "known"),
        ("known = afresh.isolated(lambda: sys.stdout.fileno())()", "known"),
    ],
)
def test_a_stream_that_is_redirected_leaves_the_ring(kernel, earlier, number):
    kernel.run("import afresh, os, sys")
    kernel.make_unclean()
    kernel.run(earlier)
    result = kernel.run(f"""{INTO_THE_RING}
with open("diverted", "w") as file:
    into_the_ring()
    pipe = os.dup(number := {number})
    os.dup2(file.fileno(), number); print(end="a")
    os.dup2(pipe, number, inheritable=False); print(end="b")""")
    assert without_filler(result) == [("stdout", "b")]
    assert (kernel.folder / "diverted").read_text() == "a"


def test_a_stream_may_be_redirected_to_a_pipe_that_a_thread_reads(kernel):
    kernel.run("""
import os, sys, threading
(source, sink), number, read = os.pipe(), sys.stdout.fileno(), []
reader = threading.Thread(target=lambda: read.append(open(source).read()))
reader.start()
original = os.dup(number)
os.dup2(sink, number); os.close(sink)
print(end="x" * 200_000)
os.dup2(original, number)
reader.join()""")
    assert kernel.value("len(read[0])") == 200_000


def test_alternating_streams_are_coalesced_too(shared):
    result = shared.run("for i in range(20_000): print(i); print(i, file=sys.stderr)")
    assert result.stdout == result.stderr == "".join(f"{i}\n" for i in range(20_000))
    assert len(result.of_type("stream")) < 20_000


def test_characters_are_never_cut_and_bad_bytes_are_replaced(shared):
    assert shared.run("print(end='é😀' * 300_000)").stdout == "é😀" * 300_000
    assert shared.run(r"print(end='\udc80')").stdout == r"\udc80"
    code = r"os.write(1, b'\xf0\x9f'); display(1); os.write(1, b'\x98\x80 \xff\0.');"
    assert shared.run(code).stdout == "😀 \ufffd\0."


def test_half_a_character_ends_with_its_cell(shared):
    result = shared.run(r"os.write(1, b'a\xf0\x9f'); os.write(2, b'\xc3');")
    assert (result.stdout, result.stderr) == ("a\ufffd", "\ufffd")
    result = shared.run("print('b'); print('c', file=sys.stderr)")
    assert (result.stdout, result.stderr) == ("b\n", "c\n")


def test_the_end_of_a_cell_does_not_cut_a_threads_character(kernel):
    kernel.run("import sys, threading; text = '€' * 3_000_000")
    texts = [kernel.run("(thread := threading.Thread(target=print, args=[text])).start()").stdout]
    texts += [kernel.run(code).stdout for code in ("1", "2", "thread.join()")]
    assert set("".join(texts)) <= {"€", "\n"}


def test_pipes_are_wide_only_during_a_flood(shared):
    """Linux has an allowance for all of a user's pipes, and makes new ones tiny beyond it."""
    shared.run("import fcntl; sizes = lambda: [fcntl.fcntl(n, fcntl.F_GETPIPE_SZ) for n in (1, 2)]")
    assert max(shared.value("sizes()")) <= 64 << 10
    shared.run(f"os.write(1, bytes({MIB})); during = sizes()")
    assert shared.value("during[0]") == MIB and max(shared.value("sizes()")) <= 64 << 10


def test_threads_and_forks_lose_no_lines(shared):
    result = shared.run("""
import multiprocessing
def say(name):
    for i in range(2000):
        sys.stdout.write(f"{name} {i}\\n")
fork = multiprocessing.get_context("fork").Process
kinds = fork, fork, threading.Thread, threading.Thread
writers = [kind(target=say, args=(i,)) for i, kind in enumerate(kinds)]
for writer in writers: writer.start()
for writer in writers: writer.join()
""")
    for name in range(4):
        lines = [line for line in result.stdout.splitlines() if line.startswith(f"{name} ")]
        assert lines == [f"{name} {i}" for i in range(2000)]


def test_output_shows_while_the_gil_is_held(shared):
    msg_id = shared.send("print(end='no newline'); ctypes.PyDLL(None).pause()")
    shared.wait_for_output(msg_id, "no newline")
    shared.manager.interrupt_kernel()
    assert shared.collect(msg_id).ename == "KeyboardInterrupt"


def test_a_flood_can_be_interrupted(shared):
    msg_id = shared.send("subprocess.run('yes')")
    shared.wait_for_output(msg_id, "y\n")
    shared.manager.interrupt_kernel()
    assert shared.collect(msg_id).ename == "KeyboardInterrupt"
    assert peak_memory(shared.pid) < 64 * MIB


def test_one_long_print_can_be_interrupted(kernel):
    kernel.client.iopub_channel.socket.rcvhwm = 10
    msg_id = kernel.send(f"print('x' * {200 * MIB})")
    kernel.wait_for_output(msg_id, "x")
    kernel.manager.interrupt_kernel()
    result = kernel.collect(msg_id)
    assert result.ename == "KeyboardInterrupt" and len(result.stdout) < 190 * MIB


FLOOD = """
for i in range(3000):
    print(str(i % 10) * 100_000)
open("finished", "w").close()
"""


def test_a_slow_client_makes_a_flood_wait_and_loses_nothing(kernel, tmp_path):
    kernel.client.iopub_channel.socket.rcvhwm = 10
    context = psutil.Process(kernel.status()["context_pid"])
    msg_id = kernel.send(FLOOD)
    wait_until(lambda: context.io_counters().write_chars > 5 * MIB, "the flood to start")
    written = []

    def has_stalled():
        written.append(context.io_counters().write_chars)
        return written[-30:] == written[-1:] * 30

    wait_until(has_stalled, "the cell to wait")
    assert not (tmp_path / "finished").exists()
    lines = kernel.collect(msg_id).stdout.splitlines()
    assert [(line[0], len(line)) for line in lines] == [(str(i % 10), 100_000) for i in range(3000)]
    assert peak_memory(kernel.pid) < 64 * MIB


def test_clients_that_stop_reading_do_not_stop_the_cell(start_kernel, tmp_path):
    """Two cases at once, because each has to outlast the kernel's patience."""
    alone, watched = start_kernel(), start_kernel()
    alone.client.iopub_channel.socket.rcvhwm = 10
    abandoned = alone.send(FLOOD.replace("finished", "alone"))
    with watched.manager.connect_iopub() as stalled:
        stalled.rcvhwm = 10
        assert stalled.poll(TIMEOUT * 1000, zmq.POLLIN)  # its welcome
        assert len(watched.run(FLOOD).stdout) == 3000 * 100_001

    wait_until((tmp_path / "alone").exists, "the cell to finish")
    result = alone.collect(abandoned)
    assert result.reply["status"] == "ok" and "output was dropped" in result.stderr
    assert alone.run("print('back')").stdout == "back\n"
    assert max(peak_memory(alone.pid), peak_memory(watched.pid)) < 64 * MIB
