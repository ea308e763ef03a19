"""IPython's shell, connected to a Jupyter client."""

import ast
import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable
from contextvars import Token
from types import ModuleType, TracebackType
from typing import Any

from IPython.core import page
from IPython.core.async_helpers import _asyncio_runner
from IPython.core.autocall import ZMQExitAutocall
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from traitlets import Instance, Type, default

from afresh.jupyter import cell_files, timed_cell
from afresh.jupyter.debugger.on_demand import OnDemand
from afresh.jupyter.display import Publisher, ResultHook
from afresh.jupyter.history import HistoryManager
from afresh.jupyter.magics import KernelMagics
from afresh.jupyter.stepper import Stepper
from afresh.jupyter.transformers import Transformers
from afresh.process import channel, parents, streams, tracing
from afresh.process.channel import Json
from afresh.process.loop import EventLoop
from afresh.session.cell import Cell
from afresh.session.current import current_session
from afresh.util.errors import error_text

# What programs run by `!` need to print in colour and not wait in a pager.
ENVIRONMENT = {
    "TERM": "xterm-color",
    "CLICOLOR": "1",
    "CLICOLOR_FORCE": "1",
    "FORCE_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
}

RELAYED = "_relayed_traceback"  # on an error from another process: the lines to show for it

_LOOPLESS_BACKENDS = {None, "inline", "asyncio", "ipympl", "widget", "nbagg", "notebook", "webagg"}


def _hide_interrupt_handler(traceback: TracebackType | None) -> None:
    """IPython always shows the innermost frame, even one that asks to be hidden."""
    while traceback and traceback.tb_next:
        if traceback.tb_next.tb_frame.f_code is EventLoop.on_interrupt.__code__:
            traceback.tb_next = None
        traceback = traceback.tb_next


class ZMQInteractiveShell(InteractiveShell):
    """Libraries recognise a notebook by this class's name."""

    compiler_class = Type(cell_files.Compiler)
    displayhook_class = Type(ResultHook)
    display_pub_class = Type(Publisher)
    exiter = Instance(ZMQExitAutocall)
    input_transformer_manager = Instance(Transformers, ())
    kernel: Any  # the RequestHandler, for libraries, which look for ipykernel's there
    # IPython declares these as optional, but a shell that has started has them all.
    active_eventloop: Any
    alias_manager: Any
    compile: Any
    display_formatter: Any
    displayhook: Any
    extension_manager: Any
    history_manager: Any
    loop_runner: Any
    payload_manager: Any

    def __init__(self, **options: Any) -> None:
        self.has_run_startup = False
        self.put_off: list[Callable[[], object]] = []  # the parts of start-up that can wait
        self.cell: Cell | None = None  # the client's cell that is running
        self.stepper: Stepper | None = None  # the code that it compiles calls back through this
        self.next_cell_is_the_clients = False
        self.last_error: Json | None = None
        self.keepkernel_on_exit = False
        self.visual_debugger = OnDemand(self)
        super().__init__(**options)

    @default("exiter")
    def _default_exiter(self) -> ZMQExitAutocall:
        return ZMQExitAutocall(self)

    def init_environment(self) -> None:
        os.environ.update(ENVIRONMENT)
        if not os.environ.get("MPLBACKEND"):
            os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"

    def init_virtualenv(self) -> None:
        """The kernel's environment is its interpreter's, not that of the Jupyter that ran it."""

    def init_history(self) -> None:
        self.history_manager = HistoryManager(shell=self, parent=self)
        self.configurables.append(self.history_manager)

    def init_completer(self) -> None:
        self.put_off.append(lambda: self.Completer)

    @functools.cached_property
    def Completer(self) -> Any:  # type: ignore[override]
        super().init_completer()
        return vars(self)["Completer"]

    def finish_starting(self) -> None:
        """Before the first magic, help, snapshot or carry. A plain first cell does not wait."""
        while self.put_off:
            self.put_off[0]()  # again, if it is interrupted
            del self.put_off[0]

    def _find_with_lazy_load(self, /, type_: str, magic_name: str) -> Any:
        self.finish_starting()
        return super()._find_with_lazy_load(type_, magic_name)

    def transform_cell(self, raw_cell: str) -> str:
        """IPython drops leading blank lines, and breakpoints count them."""
        cell: str = super().transform_cell(raw_cell)
        if self.visual_debugger.is_on and not cell.startswith("\n"):
            return "\n" * raw_cell[: len(raw_cell) - len(raw_cell.lstrip())].count("\n") + cell
        return cell

    def reset(self, new_session: bool = True, aggressive: bool = False) -> None:
        """`%reset --aggressive` drops the modules imported since start-up. A carry needs some."""
        if aggressive and hasattr(self, "_sys_modules_keys"):
            needed = {"afresh", "cloudpickle", "IPython", *sys.stdlib_module_names}
            self._sys_modules_keys |= {n for n in [*sys.modules] if n.partition(".")[0] in needed}
        super().reset(new_session, aggressive)

    @property
    def scripts(self) -> dict[str, ModuleType]:
        """By file, where %run has run each script, and will run it again."""
        return self._main_mod_cache

    def init_magics(self) -> None:
        super().init_magics()
        self.register_magics(KernelMagics)
        self.magics_manager.register_alias("ed", "edit")

    def init_hooks(self) -> None:
        super().init_hooks()
        self.set_hook("show_in_pager", page.as_hook(self._page), 99)

    def _page(self, data: str | Json, start: int = 0, screen_lines: int = 0) -> None:
        bundle = data if isinstance(data, dict) else {"text/plain": data}
        payload = {"source": "page", "data": bundle, "start": max(0, start)}
        self.payload_manager.write_payload(payload)

    def set_next_input(self, text: str, replace: bool = False) -> None:
        payload = {"source": "set_next_input", "text": text, "replace": replace}
        self.payload_manager.write_payload(payload)

    def ask_exit(self) -> None:
        self.exit_now = not self.keepkernel_on_exit
        payload = {"source": "ask_exit", "keepkernel": self.keepkernel_on_exit}
        self.payload_manager.write_payload(payload)

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in _LOOPLESS_BACKENDS or self.active_eventloop:
            from afresh.jupyter import desktop

            self.active_eventloop = desktop.run(None if gui in _LOOPLESS_BACKENDS else gui)

    def get_parent(self) -> Json:
        return parents.current()

    parent_header = property(get_parent)

    def set_parent(self, parent: Json) -> Token[Json | None]:
        """Gives this thread's or task's output to a request, whichever cell is running."""
        streams.flush()
        return parents.pin(parent)

    set_thread_parent = set_parent

    def reset_thread_parent(self, token: Token[Json | None]) -> None:
        streams.flush()
        parents.unpin(token)

    def _get_exc_info(self, exc_tuple: Any = None) -> Any:
        found = super()._get_exc_info(exc_tuple)
        current_session().variables.explain(found[1])
        _hide_interrupt_handler(found[2])
        return found

    def showtraceback(self, exc_tuple: Any = None, *arguments: Any, **options: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if lines := getattr(error, "__dict__", {}).pop(RELAYED, None):
            kind, error, _ = self._get_exc_info(exc_tuple)
            self._showtraceback(kind, error, lines)
        else:
            super().showtraceback(exc_tuple, *arguments, **options)

    def _showtraceback(self, etype: type, evalue: BaseException, stb: list[str]) -> None:
        streams.flush()
        self.last_error = {"ename": etype.__name__, "evalue": error_text(evalue), "traceback": stb}
        channel.publish("error", self.last_error)
        result = self.displayhook.exec_result
        if self.displayhook.is_formatting and result and result.error_in_exec is None:
            result.error_in_exec = evalue  # the cell's result could not be shown

    async def run_code(self, code_obj: Any, result: Any = None, *, async_: bool = False) -> bool:
        """After `%autoawait trio` or the like, that library runs the statements that await."""
        __tracebackhide__ = True
        running = super().run_code(code_obj, result, async_=async_)
        if not async_ or self.loop_runner is _asyncio_runner:
            return bool(await running)
        # Only in the place of Python's own handler will trio put one that spares its insides.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return bool(self.loop_runner(running))
        finally:
            signal.signal(signal.SIGINT, handler)

    async def run_ast_nodes(
        self,
        nodelist: list[ast.stmt],
        cell_name: str,
        interactivity: str = "last_expr",
        compiler: Callable[..., Any] = compile,
        result: ExecutionResult | None = None,
    ) -> bool:
        # Older IPythons count a cell once it has ended, which a cell that resets never does here.
        stored = result and result.info and result.info.store_history
        uncounted = bool(result and stored and result.execution_count == self.execution_count)
        if uncounted:
            self.execution_count += 1
        # A cell that a magic runs, as %%capture does, has that magic's frames below it: no fork
        # could carry on from there.
        if self.next_cell_is_the_clients:
            self.next_cell_is_the_clients = False
            self.cell = timed_cell.unwrapped(self, Cell(nodelist, cell_name, interactivity))
            raised = await self.step_through_cell(result)
        else:
            raised = await self.run_statements(nodelist, cell_name, interactivity, compiler, result)
        if uncounted:
            self.execution_count -= 1
        return raised

    async def step_through_cell(self, result: ExecutionResult | None) -> bool:
        assert self.cell is not None
        self.stepper = Stepper(self, current_session(), self.cell)
        if saved := tracing.paused_pdb:  # only here, since a trial runs on past breakpoints
            from afresh.jupyter.terminal_debugger import CellPdb

            tracing.paused_pdb = None
            CellPdb.resume(*saved)
        try:
            return await self.stepper.run_cell(result)
        finally:
            self.stepper = None
            if debugger := tracing.attached_pdb():  # or it would step into the next cell
                debugger.set_continue()

    def forget_cell(self) -> None:
        """A snapshot may have been taken in the middle of one."""
        self.cell = self.displayhook.exec_result = None
        self.last_execution_result = ExecutionResult(None)  # %xdel expects one

    def announce(self, node: ast.AST) -> None:
        for hook in list(current_session().before_statement):
            hook(node)

    def user_expressions(self, expressions: dict[str, str]) -> dict[str, Any]:
        for source in expressions.values():
            with contextlib.suppress(Exception):  # evaluating it will say what is wrong
                self.announce(ast.parse(source, mode="eval"))
        return dict(super().user_expressions(expressions))

    def run_quietly(self, source: str) -> BaseException | None:
        """Runs code as part of the current cell. Shows, and returns, what it raises."""
        result = self.displayhook.exec_result
        try:
            outcome = self.run_cell(source, silent=True)
        finally:
            self.displayhook.exec_result = result
        error: BaseException | None = outcome.error_before_exec or outcome.error_in_exec
        return error

    async def run_statements(
        self,
        statements: list[ast.stmt],
        cell_name: str,
        interactivity: str,
        compiler: Callable[..., Any],
        result: ExecutionResult | None,
    ) -> bool:
        """IPython's own way of running statements. Returns whether one raised."""
        try:
            for statement in statements:
                self.announce(statement)
        except (Exception, KeyboardInterrupt) as error:
            if result is not None:
                result.error_in_exec = error
            self.showtraceback(exception_only=True)
            return True
        arguments = statements, cell_name, interactivity, compiler, result
        return bool(await super().run_ast_nodes(*arguments))


def current() -> ZMQInteractiveShell:
    current_session()  # which says what is wrong, if this is not our kernel
    return ZMQInteractiveShell.instance()
