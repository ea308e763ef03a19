"""Answering the client's requests. Libraries reach this object as `get_ipython().kernel`."""

import datetime
import importlib
import os
import sys
from collections.abc import Awaitable, Callable
from typing import NoReturn

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

from afresh import _native
from afresh.jupyter import comms, prompts, queries
from afresh.jupyter.parsing import describe_error, field
from afresh.jupyter.shell import ZMQInteractiveShell
from afresh.process import channel, parents, snapshots, streams, tracing
from afresh.process.channel import Json
from afresh.process.loop import loop
from afresh.process.snapshots import Woken
from afresh.session.current import current_session

_OWN_SESSION = "afresh"  # in the header of a request that no client sent
_TAKES_META = hasattr(ExecutionInfo, "cell_meta")


def _leave(error: BaseException | None) -> NoReturn:
    """A child that the cell forked ends with the cell, as it would with a script."""
    from afresh.process import writers

    streams.flush()
    writers.flush(writers.written_files())
    _native.flush_c_files()
    code = error.code if isinstance(error, SystemExit) else error
    os._exit(code if isinstance(code, int) else int(code is not None))


class RequestHandler:
    def __init__(self, shell: ZMQInteractiveShell) -> None:
        self.shell = shell
        self.comm_manager = comms.manager
        self.started = ""
        self.notices: list[str] = []  # for the next cell, since none was running
        self.before_request: list[Callable[[Json], None]] = []  # they must not raise
        shell.kernel = self
        comms.install()
        prompts.install()

    @property
    def request(self) -> Json:
        """The latest cell or comm message."""
        return parents.latest()

    @request.setter
    def request(self, request: Json) -> None:
        parents.set_latest(request)

    # What libraries and VS Code use of ipykernel's interface.

    def get_parent(self, channel: str | None = None) -> Json:
        return parents.current()

    _parent_header = property(get_parent)

    def do_complete(self, code: str, cursor_pos: int | None) -> Json:
        return queries.complete(self.shell, code, cursor_pos)

    def do_inspect(self, code: str, cursor_pos: int, detail_level: int = 0, **_: object) -> Json:
        return queries.inspect(self.shell, code, cursor_pos, detail_level)

    def do_shutdown(self, restart: bool) -> Json:
        """Ends the kernel after this cell. Jupyter then starts another."""
        self.shell.exit_now = True
        return {"status": "ok", "restart": restart}

    @property
    def count(self) -> int:
        """The number of the running cell, or of the last one."""
        return int(self.shell.execution_count) - 1

    def begin(self, execute_input: Json | None = None, *, counts: bool = False) -> None:
        """From here on, the kernel passes interrupts on."""
        self.comm_manager.journal.writer = os.getpid()
        announcement = channel.encode(execute_input) if execute_input else b""
        channel.send(_native.FRAME_BEGIN, announcement, number=self.count + counts)

    def announce_ready(self) -> None:
        channel.send(_native.FRAME_READY, channel.encode(queries.kernel_info()))

    def offer_cell(self, code: str) -> None:
        """Asks the kernel to run a silent cell. It declines if it has anything else to do."""
        header = {
            "msg_id": os.urandom(16).hex(),
            "msg_type": "execute_request",
            "session": _OWN_SESSION,
            "username": "afresh",
            "date": datetime.datetime.now(datetime.timezone.utc),
            "version": "5.4",
        }
        content = {"code": code, "silent": True, "stop_on_error": False, "allow_stdin": False}
        parts = channel.encode(header), b"{}", b"{}", channel.encode(content)
        channel.send(_native.FRAME_OFFER, *parts)

    @property
    def is_own_request(self) -> bool:
        return (self.request.get("header") or {}).get("session") == _OWN_SESSION

    def warn(self, text: str) -> None:
        print(f"afresh: {text}", file=sys.stderr)

    def reply(self, content: Json, *, abort: bool = False) -> None:
        streams.flush()
        metadata = {"started": self.started, "status": content["status"]}
        try:
            encoded = channel.encode(content)
        except (TypeError, ValueError, RecursionError) as error:
            encoded = channel.encode(describe_error(error) | {"execution_count": self.count})
        channel.send(_native.FRAME_REPLY, channel.encode(metadata), encoded, number=abort)

    def snapshot(self, part_of: str = "", *, only_if_clean: bool = False) -> bool:
        # The carry is left out of start-up, but no fork should have to import it.
        if "afresh.reset.recovery" not in sys.modules:
            importlib.import_module("afresh.reset.recovery")
            self.shell.put_off.append(_native.survey_pages)
        self.shell.finish_starting()
        current_session().note_variables(self.count)
        self.comm_manager.journal.used.clear()
        moment = f"{part_of} cell {self.count}".strip()
        return snapshots.ENABLED and snapshots.take(moment, only_if_clean=only_if_clean)

    async def handle(self, request: Json) -> None:
        self.started = datetime.datetime.now(datetime.timezone.utc).isoformat()
        for prepare in self.before_request:
            prepare(request)
        if request["msg_type"] == "execute_request":
            self.request = request
            await self.execute(self._run_cell)
        elif request["msg_type"].startswith("comm_") and "request" not in request["msg_type"]:
            self.handle_comm(request)
        elif request["msg_type"] == "debug_request":
            self.begin()
            self.reply({"status": "ok"} | self.shell.visual_debugger.respond(request))
        else:
            try:
                with loop.interrupts(allowed=True), tracing.paused():
                    self.begin()
                    content = queries.answer(self.shell, request["msg_type"], request["content"])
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
        streams.flush()
        channel.send(_native.FRAME_COMM_DONE)
        if overtaking:
            # Else the cell's next output could pass for the comm's.
            channel.call(_native.FRAME_SYNC)
            self.request = cell

    def _cell_facts(self) -> Json:
        """What IPython hands on to the cell hooks. Older versions take no metadata."""
        metadata = self.request["metadata"]
        return {"cell_id": metadata.get("cellId")} | (
            {"cell_meta": metadata} if _TAKES_META else {}
        )

    async def _run_cell(self) -> ExecutionResult:
        shell, content = self.shell, self.request["content"]
        code, silent = field(content, "code", str), bool(content.get("silent"))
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
        number, stored = shell.execution_count, len(shell.history_manager.input_hist_raw)
        try:
            result: ExecutionResult = await shell.run_cell_async(
                code,
                store_history=store_history,
                silent=silent,
                transformed_cell=transformed,
                preprocessing_exc_tuple=failure,
                **self._cell_facts(),
            )
        except KeyboardInterrupt:
            # An early one falls between counting the cell and storing it, which would shift In.
            history = shell.history_manager
            if shell.execution_count > number and len(history.input_hist_raw) == stored:
                del history.input_hist_parsed[stored:]
                history.store_inputs(number, transformed, code)
            raise
        return result

    async def resume_cell(self) -> ExecutionResult:
        """Carries on with the cell that another context began."""
        shell, content = self.shell, self.request["content"]
        silent = bool(content.get("silent"))
        is_stored = bool(content.get("store_history", True)) and not silent
        info = ExecutionInfo(content["code"], is_stored, silent, True, **self._cell_facts())
        result = ExecutionResult(info)
        result.execution_count = self.count
        with shell.builtin_trap, shell.display_trap:
            shell.displayhook.exec_result = shell.last_execution_result = result
            shell.last_execution_succeeded = not await shell.step_through_cell(result)
            shell.displayhook.exec_result = None
        return result

    async def execute(self, run: Callable[[], Awaitable[ExecutionResult]]) -> None:
        """Runs or resumes the current request's cell, replies, and takes a snapshot."""
        shell, content = self.shell, self.request["content"] or {}
        shell.last_error = None
        shell.visual_debugger.before_cell()
        suspended = loop.call_soon(channel.send, _native.FRAME_AWAITING)
        try:
            with loop.interrupts(allowed=True):
                result = await run()
                if snapshots.is_users_fork():
                    _leave(result.error_in_exec)
                shell.visual_debugger.after_cell()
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
        loop.forget_cancellation()
        shell.cell, shell.next_cell_is_the_clients = None, False
        self.reply_to_cell(reply)
        _native.copy_ahead(False)
        # The kernel may go on to another cell now, so this one's tasks must say whose they are.
        self.request = dict(self.request)
        if shell.exit_now:
            channel.send(_native.FRAME_EXIT)
        elif not content.get("silent"):
            os.sched_yield()  # on a core that they share with us, the reply's readers go first
            self.snapshot()
            if snapshots.ENABLED:
                _native.unshare_hot_pages()

    def _conclude(self, result: ExecutionResult, content: Json) -> Json:
        error = result.error_before_exec
        error = result.error_in_exec if error is None else error
        if error is not None:
            return describe_error(error) | {
                "traceback": (self.shell.last_error or {}).get("traceback", [])
            }
        expressions = field(content, "user_expressions", dict, {})
        return {"status": "ok", "user_expressions": self.shell.user_expressions(expressions)}

    def reply_to_cell(self, reply: Json) -> None:
        content = self.request["content"] or {}
        payload = self.shell.payload_manager.read_payload()
        if payload:
            self.shell.payload_manager.clear_payload()
        # A request that is not even a cell must not cancel the real ones behind it.
        stops = content.get("stop_on_error", True) and isinstance(content.get("code"), str)
        self.reply(
            {"execution_count": self.count, "user_expressions": {}, "payload": payload} | reply,
            abort=reply["status"] == "error" and bool(stops) and not content.get("silent"),
        )
