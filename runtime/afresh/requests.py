"""Answering the client's requests. Libraries reach this object as `get_ipython().kernel`."""

import builtins
import datetime
import getpass
import json
import platform
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from IPython.core import release
from IPython.core.completer import provisionalcompleter, rectify_completions
from IPython.core.error import StdinNotImplementedError
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult
from IPython.utils.tokenutil import token_at_cursor

import afresh
from afresh import _native, channel, comms, snapshots
from afresh.channel import Json
from afresh.loop import loop
from afresh.shell import ZMQInteractiveShell
from afresh.snapshots import Woken


def describe_error(error: BaseException) -> Json:
    return {"status": "error", "ename": type(error).__name__, "evalue": str(error), "traceback": []}


def parse_request(parts: list[bytes]) -> Json:
    """A request in jupyter_client's form. Content that is not a JSON object becomes None."""

    def parse(part: bytes) -> Json | None:
        try:
            value = json.loads(part.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    header, parent, metadata, content = map(parse, parts[:4])
    header = header or {"msg_id": "", "msg_type": "malformed"}
    return {
        "header": header,
        "msg_id": header.get("msg_id"),
        "msg_type": header.get("msg_type"),
        "parent_header": parent or {},
        "metadata": metadata or {},
        "content": content,
        "buffers": [memoryview(part) for part in parts[4:]],
    }


def _field(content: Json | None, name: str, kind: type, default: Any = ...) -> Any:
    if content is None:
        raise ValueError("the request's content is not a JSON object")
    value = content.get(name)
    if value is None and default is not ...:
        return default
    if not isinstance(value, kind):
        raise ValueError(f'the request\'s "{name}" must be a {kind.__name__}')
    return value


class Kernel:
    def __init__(self, shell: ZMQInteractiveShell) -> None:
        self.shell = shell
        self.comm_manager = comms.manager
        self.request: Json = {}  # the one that output belongs to
        self.started = ""
        self.notices: list[str] = []  # for the next cell, since none was running
        shell.kernel = self
        comms.install()
        builtins.input = self.raw_input
        getpass.getpass = self.getpass

    def get_parent(self, channel: str | None = None) -> Json:
        return self.request

    @property
    def kernel_info(self) -> Json:
        return {
            "status": "ok",
            "protocol_version": "5.4",
            "implementation": "afresh",
            "implementation_version": afresh.__version__,
            "banner": f"Python {platform.python_version()}, IPython {release.version}, "
            f"afresh {afresh.__version__}\n%reset_gpu frees the GPU and keeps your data.\n",
            "language_info": {
                "name": "python",
                "version": platform.python_version(),
                "mimetype": "text/x-python",
                "file_extension": ".py",
                "codemirror_mode": {"name": "ipython", "version": 3},
                "pygments_lexer": "ipython3",
                "nbconvert_exporter": "python",
            },
            "help_links": [],
            "supported_features": [],
            "debugger": False,
        }

    @property
    def count(self) -> int:
        """The number of the running cell, or of the last one."""
        return int(self.shell.execution_count) - 1

    def begin(self, execute_input: Json | None = None, *, counts: bool = False) -> None:
        """From here on, the kernel passes interrupts on."""
        announcement = channel.encode(execute_input) if execute_input else b""
        channel.send(_native.FRAME_BEGIN, announcement, number=self.count + counts)

    def announce_ready(self) -> None:
        channel.send(_native.FRAME_READY, channel.encode(self.kernel_info))

    def warn(self, text: str) -> None:
        print(f"afresh: {text}", file=sys.stderr)

    def reply(self, content: Json, *, abort: bool = False) -> None:
        metadata = {"started": self.started, "status": content["status"]}
        try:
            encoded = channel.encode(content)
        except (TypeError, ValueError, RecursionError) as error:
            encoded = channel.encode(describe_error(error) | {"execution_count": self.count})
        channel.send(_native.FRAME_REPLY, channel.encode(metadata), encoded, number=abort)

    def snapshot(self, part_of: str = "", *, only_if_clean: bool = False) -> bool:
        self.shell.variables.note(self.shell.user_ns, self.count)
        moment = f"{part_of} cell {self.count}".strip()
        return snapshots.ENABLED and snapshots.take(moment, only_if_clean=only_if_clean)

    async def handle(self, request: Json) -> None:
        self.started = datetime.datetime.now(datetime.timezone.utc).isoformat()
        if request["msg_type"] == "execute_request":
            self.request = request
            await self.execute(self._run_cell)
        elif request["msg_type"].startswith("comm_") and "request" not in request["msg_type"]:
            self.handle_comm(request)
        else:
            try:
                with loop.interrupts(allowed=True):
                    self.begin()
                    content = self._answer(request["msg_type"], request["content"])
            except (Exception, KeyboardInterrupt) as error:
                content = describe_error(error)
            self.reply(content)

    def handle_comm(self, message: Json, *, overtaking: bool = False) -> None:
        cell, self.request = self.request, message
        try:
            with loop.interrupts(allowed=True):
                if not overtaking:
                    self.begin()
                getattr(self.comm_manager, message["msg_type"])(None, None, message)
        except BaseException as error:
            self.warn(f"could not handle a {message['msg_type']}: {error!r}")
        if overtaking:
            self.request = cell
        channel.send(_native.FRAME_COMM_DONE)

    async def _run_cell(self) -> ExecutionResult:
        shell, content = self.shell, self.request["content"]
        code, silent = _field(content, "code", str), bool(content.get("silent"))
        store_history = bool(content.get("store_history", True)) and not silent
        execute_input = {"code": code, "execution_count": shell.execution_count}
        self.begin(None if silent else execute_input, counts=store_history and bool(code.strip()))
        while self.notices and not silent:
            print(self.notices.pop(0), file=sys.stderr)
        try:
            transformed, failure = shell.transform_cell(code), None
        except Exception:
            transformed, failure = code, sys.exc_info()
        shell.next_cell_is_the_clients = True
        result: ExecutionResult = await shell.run_cell_async(
            code,
            store_history=store_history,
            silent=silent,
            transformed_cell=transformed,
            preprocessing_exc_tuple=failure,
            cell_id=self.request["metadata"].get("cellId"),
        )
        return result

    async def resume_cell(self) -> ExecutionResult:
        """Carries on with the cell that another context began."""
        shell, content = self.shell, self.request["content"]
        assert shell.cell is not None
        info = ExecutionInfo(content["code"], False, bool(content.get("silent")), True, None)
        result = ExecutionResult(info)
        result.execution_count = self.count
        with shell.builtin_trap, shell.display_trap:
            shell.displayhook.exec_result = shell.last_execution_result = result
            shell.last_execution_succeeded = not await shell.cell.run(shell, result)
            shell.displayhook.exec_result = None
        return result

    async def execute(self, run: Callable[[], Awaitable[ExecutionResult]]) -> None:
        """Runs or resumes the current request's cell, replies, and takes a snapshot."""
        shell, content = self.shell, self.request["content"] or {}
        shell.last_error = None
        suspended = loop.call_soon(channel.send, _native.FRAME_AWAITING)
        try:
            with loop.interrupts(allowed=True):
                result = await run()
                shell.cell, shell.next_cell_is_the_clients = None, False
                shell.events.trigger("post_execute")
                if not content.get("silent"):
                    shell.events.trigger("post_run_cell", result)
                reply = self._conclude(result, content)
        except Woken:
            raise
        except BaseException as error:  # a bad request, or an interrupt outside the user's code
            reply = describe_error(error)
            channel.publish("error", {key: reply[key] for key in ("ename", "evalue", "traceback")})
        finally:
            suspended.cancel()
        shell.cell, shell.next_cell_is_the_clients = None, False
        self.reply_to_cell(reply)
        if shell.exit_now:
            channel.send(_native.FRAME_EXIT)
        elif not content.get("silent"):
            self.snapshot()

    def _conclude(self, result: ExecutionResult, content: Json) -> Json:
        error = result.error_before_exec
        error = result.error_in_exec if error is None else error
        if error is not None:
            return describe_error(error) | {
                "traceback": (self.shell.last_error or {}).get("traceback", [])
            }
        expressions = _field(content, "user_expressions", dict, {})
        return {"status": "ok", "user_expressions": self.shell.user_expressions(expressions)}

    def reply_to_cell(self, reply: Json) -> None:
        content = self.request["content"] or {}
        payload = self.shell.payload_manager.read_payload()
        self.shell.payload_manager.clear_payload()
        # A request that is not even a cell must not cancel the real ones behind it.
        stops = content.get("stop_on_error", True) and isinstance(content.get("code"), str)
        self.reply(
            {"execution_count": self.count, "user_expressions": {}, "payload": payload} | reply,
            abort=reply["status"] == "error" and bool(stops) and not content.get("silent"),
        )

    def _answer(self, kind: str, content: Json | None) -> Json:
        if kind == "history_request":
            return self._history(content)
        if kind == "comm_info_request":
            target = _field(content, "target_name", str, None)
            found = {
                comm_id: {"target_name": comm.target_name}
                for comm_id, comm in self.comm_manager.comms.items()
                if target in (None, comm.target_name)
            }
            return {"status": "ok", "comms": found}
        code = _field(content, "code", str)
        if kind == "is_complete_request":
            status, indent = self.shell.input_transformer_manager.check_complete(code)
            return {"status": status} | ({"indent": " " * indent} if status == "incomplete" else {})
        cursor = _field(content, "cursor_pos", int, len(code))
        if kind == "complete_request":
            return self.do_complete(code, cursor)
        return self.do_inspect(code, cursor, _field(content, "detail_level", int, 0))

    def do_complete(self, code: str, cursor_pos: int) -> Json:
        with provisionalcompleter():
            found = list(
                rectify_completions(code, self.shell.Completer.completions(code, cursor_pos))
            )
        details = [
            {
                "start": c.start,
                "end": c.end,
                "text": c.text,
                "type": c.type,
                "signature": c.signature,
            }
            for c in found
        ]
        return {
            "status": "ok",
            "matches": [completion.text for completion in found],
            "cursor_start": found[0].start if found else cursor_pos,
            "cursor_end": found[0].end if found else cursor_pos,
            "metadata": {"_jupyter_types_experimental": details},
        }

    def do_inspect(self, code: str, cursor_pos: int, detail_level: int = 0) -> Json:
        try:
            data = self.shell.object_inspect_mime(token_at_cursor(code, cursor_pos), detail_level)
        except KeyError:
            return {"status": "ok", "found": False, "data": {}, "metadata": {}}
        if not self.shell.enable_html_pager:
            data.pop("text/html", None)
        return {"status": "ok", "found": True, "data": data, "metadata": {}}

    def _history(self, content: Json | None) -> Json:
        history = self.shell.history_manager
        access, count = _field(content, "hist_access_type", str), _field(content, "n", int, None)
        form = {name: _field(content, name, bool, False) for name in ("raw", "output")}
        if access == "tail":
            lines = history.get_tail(count, include_latest=True, **form)
        elif access == "range":
            session, start = _field(content, "session", int, 0), _field(content, "start", int, 0)
            lines = history.get_range(session, start, _field(content, "stop", int, None), **form)
        else:
            pattern, unique = (
                _field(content, "pattern", str, "*"),
                _field(content, "unique", bool, False),
            )
            lines = history.search(pattern, n=count, unique=unique, **form)
        return {"status": "ok", "history": list(lines)}

    def _ask(self, prompt: object, *, password: bool) -> str:
        if not (self.request.get("content") or {}).get("allow_stdin"):
            raise StdinNotImplementedError("input was asked for, but this client cannot give any")
        question = channel.encode({"prompt": str(prompt), "password": password})
        answer = channel.call(_native.FRAME_INPUT, question)
        if answer is None:
            raise EOFError("the client that ran this cell is not listening for prompts")
        value: str = _field(json.loads(answer.parts[0]), "value", str)
        if value == "\x04":
            raise EOFError
        return value

    def raw_input(self, prompt: object = "") -> str:
        return self._ask(prompt, password=False)

    def getpass(self, prompt: str = "Password: ", stream: object = None) -> str:
        return self._ask(prompt, password=True)
