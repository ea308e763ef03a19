"""What a block shows, and what it asks."""

import os
import pty
import subprocess
import sys

import pytest

from client import TIMEOUT
from test_scope_state import IMPORTS, in_kernels, in_script


def test_text_is_shown_once_and_in_order(place):
    stdout, stderr = place.run(
        IMPORTS,
        """
        import logging
        from tqdm import tqdm
        logging.basicConfig()
        print("before", end=" ")
        for turn in (bar := tqdm(range(2), desc="outer", mininterval=0)):
            with afresh.gpu_scope():
                for n in range(1000): print(n)
                for _ in tqdm(range(3), desc="inner"): pass
                bar.set_postfix(turn=turn)
                logging.warning("logged")
                print("unfinished", end=" ")
        print("after")
        """,
    )
    assert (
        stdout
        == "before " + ("".join(f"{n}\n" for n in range(1000)) + "unfinished ") * 2 + "after\n"
    )
    assert stderr.count("logged") == 2 and "inner: 100%" in stderr and "outer: 100%" in stderr
    assert stderr.count("The gpu_scope at line") == 2 and "Left behind" not in stderr


def test_what_is_repeated_on_the_way_back_prints_once(place):
    source = """
    class Loud:
        def __init__(self): self.handle = zlib.compressobj()
        def __reduce__(self): return print, ("loading",)
    print("before")
    with scope():
        import this
        loud = Loud()
    print("after")
    """
    stdout, _ = place.run(IMPORTS, "import zlib", source, env={"PYTHONUNBUFFERED": ""})
    assert stdout.startswith("before\n") and stdout.endswith("those!\nafter\n")
    assert stdout.count("The Zen of Python") == 1


@pytest.mark.parametrize("mode", ["w", "a", "w+"])
def test_an_import_that_is_repeated_adds_nothing_to_a_log(place, mode):
    source = f"""
    class Tee:
        def __init__(self, *streams): self.streams = streams
        def write(self, text): return [stream.write(text) for stream in self.streams][0]
        def flush(self): [stream.flush() for stream in self.streams]
    with open("log", {mode!r}) as log, contextlib.redirect_stdout(Tee(sys.stdout, log)):
        print("before")
        with scope():
            import this
        print("after", this.d["a"])
        assert log.tell() == os.path.getsize("log") > 0
    """
    stdout, _ = place.run(IMPORTS, source)
    assert stdout.endswith("those!\nafter n\n") and stdout.count("The Zen of Python") == 1
    assert (place.folder / "log").read_text() == stdout


@in_script
def test_output_that_a_block_redirects_stays_so(place):
    source = "with scope(), open('out', 'w') as out: os.dup2(out.fileno(), 1)\nprint('later')"
    assert place.run(IMPORTS, source)[0] == "" and (place.folder / "out").read_text() == "later\n"


@in_script
def test_input_that_is_piped_is_read_once(place):
    source = """
first = input()
with scope():
    second, third = input("? "), next(iter(sys.stdin))
    source = sys.stdin
print(first, second, third.strip(), input(), source.readline().strip())
with raises(EOFError), scope(): input()
"""
    with place.start(IMPORTS + source) as process:
        assert process.communicate("a\nb\nc\nd\ne\n") == ("? a b c d e\n", "")


@in_script
def test_piped_bytes_are_not_read_ahead(place):
    source = """
import pickle
with scope():
    sys.stdin.buffer.readinto(start := bytearray(2))
    number = pickle.load(sys.stdin.buffer)
print(start.decode(), number, sys.stdin.read())
"""
    with place.start(IMPORTS + source) as process:
        assert process.communicate("abI7\n.rest") == ("ab 7 rest\n", "")


@in_script
def test_input_and_ctrl_c_at_a_terminal(place):
    source = """
import fcntl, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
with raises(KeyboardInterrupt), scope():
    name = input()
    print("ready", flush=True)
    while True: pass
print(name)
"""
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keys, open(theirs) as terminal:
        process = place.start(IMPORTS + source, stdin=terminal, start_new_session=True)
        keys.write(b"typed\n")
        assert process.stdout.readline() == "ready\n"
        keys.write(b"\x03")
        assert process.communicate() == ("typed\n", "")


@in_kernels
def test_input_in_a_notebook(place):
    place.run(IMPORTS)
    kernel = place.kernel
    source = "with scope():\n    name = input('Who? ')\n    input('And? ')"
    request = kernel.send(source, allow_stdin=True)
    assert kernel.client.get_stdin_msg(timeout=TIMEOUT)["content"]["prompt"] == "Who? "
    kernel.client.input("me")
    assert kernel.client.get_stdin_msg(timeout=TIMEOUT)["content"]["prompt"] == "And? "
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).ename == "KeyboardInterrupt" and kernel.value("name") == "me"


@in_kernels
def test_plots_displays_and_what_c_prints(place):
    place.run(
        IMPORTS + "import matplotlib.pyplot as plt",
        """
        with scope():
            display({"text/html": "<b>rich</b>"}, raw=True)
            plt.plot([1, 2]); plt.show()
            os.system("echo from a child")
            plt.plot([2, 1])
        """,
        "plt.plot([3, 3]);",
        "%%capture caught\nwith scope():\n    print('held'); display(5)",
        "assert caught.stdout == 'held\\n' and len(caught.outputs) == 1",
    )
    block, later = (
        [list(d["data"])[-1] for d in r.of_type("display_data")] for r in place.results[1:3]
    )
    assert block == ["text/html", "image/png", "image/png"] and later == ["image/png"]
    assert "from a child" in place.results[1].stdout


@in_kernels
def test_widgets_that_a_block_makes_or_changes_go_on(place):
    _, stderr = place.run(
        IMPORTS + "import ipywidgets; from tqdm.auto import tqdm; old = ipywidgets.IntSlider()",
        """
        with scope():
            old.value, new = 3, ipywidgets.IntSlider(4)
            for _ in tqdm(range(3)): pass
        """,
        "assert (old.value, new.value) == (3, 4)",
    )
    kernel, messages = place.kernel, place.results[1].of_type("comm_msg")
    assert {"value": 3} in [message["data"].get("state") for message in messages]
    assert not place.results[1].of_type("comm_close") and "afresh" not in stderr
    data = {"method": "update", "state": {"value": 9}, "buffer_paths": []}
    content = {"comm_id": kernel.value("new.model_id"), "data": data}
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", content))
    assert kernel.value("new.value") == 9


def test_a_traceback_shows_the_users_lines(place):
    source = (
        IMPORTS
        + "def fit(n):\n    return 1 / n\ndef main():\n    with scope():\n        fit(0)\nmain()"
    )
    if place.name == "script":
        shown = place.start(source).communicate()[1]
    else:
        shown = place.start_kernel().execute(source).traceback
    assert shown.index("fit(0)") < shown.rindex("return 1 / n") and "afresh/" not in shown


def test_under_pytest(tmp_path):
    (tmp_path / "test_inner.py").write_text(
        "import afresh\n"
        "def test_it(capsys, tmp_path):\n"
        "    with afresh.gpu_scope(quiet=True):\n"
        "        print(value := tmp_path.name)\n"
        "    assert capsys.readouterr() == (value + '\\n', '')\n"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
