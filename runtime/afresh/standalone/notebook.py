"""The parts of a session in an IPython that is not the afresh kernel's, above all ipykernel's."""

import functools
import linecache
from types import FrameType
from typing import Any

import comm
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from afresh import _native
from afresh.jupyter.namespace import ShellNamespace
from afresh.plugins.state import Objects, StateProvider
from afresh.process import channel, snapshots
from afresh.session.current import current_session
from afresh.session.frontend import Output
from afresh.standalone import script
from afresh.standalone.relay import Relay
from afresh.standalone.script import ScriptFrontend, ScriptSurroundings
from afresh.util.modules import is_users_name

_KERNELS_PARTS = "parent", "session", "iopub_thread", "iopub_socket"

remote_streams: dict[str, Any] = {}  # in a new interpreter, what stands for the kernel's


def _shell() -> Any:
    return get_ipython()


@functools.cache
def _kernels_streams() -> dict[str, Any]:
    """Something else may stand in front of them, as under %%capture."""
    found = _native.tracked(tuple(_native.classes_named("OutStream")))
    return {stream.name: stream for stream in found if hasattr(stream, "set_parent")}


def _comms() -> dict[Any, Any]:
    manager = getattr(getattr(_shell(), "kernel", None), "comm_manager", None)
    return (manager or comm.get_comm_manager()).comms


def _publish(frames: list[bytes]) -> None:
    script.flush_relayed()
    _shell().kernel.iopub_thread.send_multipart(frames)


def display(options: dict[str, Any]) -> None:
    script.flush_relayed()
    _shell().display_pub.publish(**options)


def _prompt(*arguments: Any) -> Any:
    kernel, (prompt, password) = _shell().kernel, arguments
    return kernel.getpass(prompt) if password else kernel.raw_input(prompt)


class NotebookNamespace(ShellNamespace):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        # A library's singleton leads to the application, and that to all of its machinery.
        parts = (getattr(getattr(shell, "kernel", None), name, None) for name in _KERNELS_PARTS)
        streams = remote_streams or _kernels_streams()
        self._machinery = *map(streams.get, script.STREAMS), shell.parent, *parts

    def fixtures(self) -> list[object]:
        return [*self._machinery, *super().fixtures()]


class NotebookFrontend(ScriptFrontend):
    @property
    def count(self) -> int:
        return int(_shell().execution_count)

    def show(self, output: Output, replacing: str | None = None) -> str:
        if not hasattr(_shell(), "kernel"):
            return super().show(output)
        handle = DisplayHandle(replacing)
        (handle.update if replacing else handle.display)(output, raw=True)
        return str(handle.display_id)


class NotebookSurroundings(ScriptSurroundings):
    def __init__(self, shell: Any) -> None:
        super().__init__()
        self.shell = shell
        self.kernel = getattr(shell, "kernel", None)
        self.can_update_output = self.kernel is not None
        if self.kernel is not None:
            self.relay = Relay()

    def describe_line(self, frame: FrameType) -> str:
        return f"line {frame.f_lineno}"

    def prepare(self, *, is_one_way: bool = False) -> list[object]:
        """IPython's thread for the history must not be inside SQLite at the moment of a fork."""
        if self.shell.history_manager:
            self.shell.history_manager.writeout_cache()
        script.relayed.update({f"the kernel's {n}": s for n, s in _kernels_streams().items()})
        return super().prepare(is_one_way=is_one_way)

    def enter_fork(self, questions: int | None) -> None:
        """ZeroMQ's sockets are of no use in a fork."""
        super().enter_fork(questions)
        kernel, relay = self.kernel, self.relay
        if kernel is None or relay is None:
            return

        def publish(frames: list[Any], *_: object, **__: object) -> None:
            relay.tell(_publish, list(map(bytes, frames)))

        def ask(prompt: str, _ident: object, _parent: object, password: bool = False) -> Any:
            __tracebackhide__ = True
            if questions is None:
                raise EOFError("a trial cannot ask for input")
            relay.catch_up()
            return channel.ask(questions, _prompt, prompt, password)

        kernel.session.check_pid = False
        kernel.iopub_thread.send_multipart = publish
        kernel._input_request = ask

    def silence_fork(self) -> None:
        if self.kernel is not None:
            self.kernel.iopub_thread.send_multipart = lambda *_, **__: None

    def hook_errors(self) -> None:
        original = self.shell._get_exc_info

        def explained(*arguments: Any) -> Any:
            found = original(*arguments)
            current_session().variables.explain(found[1])
            return found

        self.shell._get_exc_info = explained

    def for_interpreter(self) -> tuple[list[str], list[int]]:
        words, descriptors = super().for_interpreter()
        return [*words, "shell", *["kernel"] * bool(self.kernel or remote_streams)], descriptors


class Comms(StateProvider):
    """So that a widget that a block has made hears from the client afterwards."""

    name = "comms"
    is_compared = True
    _ALL = None

    def objects(self) -> Objects:
        comms: Objects = dict(_comms().copy().items())
        return comms | {self._ALL: set(comms)}

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        comms: dict[Any, Any] = _comms()
        if self._ALL in objects:
            for closed in comms.keys() - objects.pop(self._ALL):
                comms.pop(closed)._closed = True
        comms |= objects
        objects.clear()
        return []


class Sources(StateProvider):
    """The cells' text, for tracebacks and for the frameworks that read a function's source."""

    name = "sources"

    def save(self) -> Any:
        cells = _shell().compile._filename_map
        return {file: linecache.cache[file] for file in cells if file in linecache.cache}

    def restore(self, saved: Any) -> None:
        linecache.cache.update(saved)


class Extensions(StateProvider):
    """Those of libraries, which a block may have loaded. Their magics are not carried."""

    name = "extensions"

    def save(self) -> Any:
        loaded = _shell().extension_manager.loaded if snapshots.host.is_parent else ()
        return [name for name in loaded if not is_users_name(name)]

    def restore(self, saved: Any) -> None:
        for name in saved:
            _shell().extension_manager.load_extension(name)
