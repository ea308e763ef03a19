"""The new interpreter that trials start from, once the program itself can no longer be forked.

new_interpreter.py calls `main` once and `adjust` before each fork, with for_interpreter's words.
"""

import io
import sys
from typing import Any, NoReturn

from afresh import _native
from afresh.process import nursery, streams
from afresh.standalone import script, session
from afresh.standalone.relay import Relay, Writer


class _Stream(io.TextIOBase):
    """Its text goes to the program's stream of the same name."""

    encoding = "UTF-8"

    def __init__(self, relay: Relay, name: str) -> None:
        self.own = getattr(sys, name)
        self.buffer = self.own.buffer
        self._writer = Writer(relay, script.write, name, by_lines=True)

    def write(self, text: str) -> int:
        return len(text) if streams.is_silenced else self._writer.write(text)

    def flush(self) -> None:
        self._writer.flush()
        self.own.flush()

    def fileno(self) -> int:
        return int(self.own.fileno())

    def writable(self) -> bool:
        return True


_streams: dict[str, _Stream] = {}


def _start_shell(relay: Relay, *, has_kernel: bool) -> None:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    from afresh.standalone import notebook

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    if has_kernel:

        def publish(data: Any, metadata: Any = None, **options: Any) -> None:
            relay.tell(notebook.display, {"data": data, "metadata": metadata, **options})

        notebook.remote_streams.update(_streams)
        vars(shell.display_pub)["publish"] = publish
        vars(shell)["enable_gui"] = lambda gui=None: None  # inline plots ask for it
        shell.display_formatter.active_types = shell.display_formatter.format_types  # type: ignore[union-attr]


def adjust(words: list[str]) -> None:
    """The words name the streams that the program has redirected."""
    for name, stream in _streams.items():
        setattr(sys, name, stream if name in words else stream.own)


def main(descriptors: list[int], words: list[str]) -> NoReturn:
    own_channel, relay = descriptors[0], Relay(descriptors[1])
    _native.attach(False)
    for name in script.STREAMS:
        getattr(sys, name).reconfigure(line_buffering=True, write_through=False)
        _streams[name] = _Stream(relay, name)
    if "shell" in words:
        _start_shell(relay, has_kernel="kernel" in words)
    adjust(words)
    session.begin()
    nursery.serve(own_channel)
