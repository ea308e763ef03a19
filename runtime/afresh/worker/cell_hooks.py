"""What happens around each cell: hints, marks in the GPU's history, and the timer for parking.

The modules that do the work are imported only when they are needed, to keep start-up quick.
"""

import ast
import os
import sys
from collections.abc import Iterator

from IPython.core.interactiveshell import ExecutionResult

from afresh.diagnostics import caches, hint
from afresh.gpu import history
from afresh.jupyter.handler import RequestHandler
from afresh.plugins import waiting
from afresh.plugins.library import FRAMEWORKS
from afresh.process import channel
from afresh.session.current import Session
from afresh.sharing.idle_timer import IdleTimer
from afresh.sharing.state import PARKED_VARIABLE
from afresh.sharing.state import state as parking_state
from afresh.worker.gpu_magics import GpuMagics

_STARTS_A_FRAMEWORK_S = 0.2  # a quicker cell cannot have reserved a card


def _source(result: ExecutionResult) -> str:
    return (result.info and result.info.raw_cell) or ""


class CellHooks:
    def __init__(self, session: Session, handler: RequestHandler, settings: GpuMagics) -> None:
        self.session = session
        self.handler = handler
        self.shell = handler.shell
        self.settings = settings
        self.idle_timer = IdleTimer(handler)

    def install(self) -> None:
        self.shell.events.register("pre_execute", self.before_any_code)
        self.shell.events.register("post_execute", self.after_any_code)
        self.shell.events.register("pre_run_cell", self.before_cell)
        self.shell.events.register("post_run_cell", self.after_cell)
        self.session.before_statement.add(self.before_statement)
        if setting := os.environ.get("AFRESH_COMPILE_CACHE"):
            from afresh.compiled import framework_caches

            if compiled := framework_caches.turn_on(setting):
                self.shell.events.register("post_execute", compiled.trim_if_due)

    def before_statement(self, statement: ast.AST) -> None:
        if waiting.exist():
            from afresh.session import awakening

            awakening.before(self.session, statement)

    def before_any_code(self) -> None:
        self.idle_timer.cancel()
        if PARKED_VARIABLE in self.shell.user_ns:  # this may be a context that has not seen it yet
            from afresh.sharing import gate

            gate.install()

    def after_any_code(self) -> None:
        if parking_state.idle_minutes and self.shell.cell is None:
            if not self.handler.is_own_request:
                self.idle_timer.restart()
            elif error := self.shell.last_error:
                self.session.frontend.tell_later(f"idle parking failed: {error['evalue']}")

    def before_cell(self, _info: object) -> None:
        if self.shell.next_cell_is_the_clients:  # and not one that a magic runs
            hint.state.cell_began = history.mark(history.CELL_BEGAN, self.handler.count + 1)

    def after_cell(self, result: ExecutionResult | None) -> None:
        # IPython announces the end of a blank cell, but not its beginning.
        if self.shell.cell is not None or not (result and _source(result).strip()):
            return
        seconds = history.mark(history.CELL_ENDED, self.handler.count) - hint.state.cell_began
        has_failed = result.error_in_exec is not None
        if self.settings.hints and (has_failed or seconds >= _STARTS_A_FRAMEWORK_S):
            try:
                for output in filter(None, map(hint.output_for, self._hints(result, seconds))):
                    content = {"data": output, "metadata": {}, "transient": {}}
                    channel.publish("display_data", content)
            except Exception as fault:  # a hint must not get in the way of the cell's own outcome
                print(f"afresh: no hint ({type(fault).__name__})", file=sys.stderr)
        caches.note()

    def _hints(self, result: ExecutionResult, seconds: float) -> Iterator[hint.Hint]:
        began = hint.state.cell_began
        if result.error_in_exec is not None:
            from afresh.gpu import failures

            if failure := failures.recognise(result.error_in_exec):
                from afresh.diagnostics import error_hints

                yield error_hints.explain(self.session, failure, began)
                return
        imported = (FRAMEWORKS.keys() - {"keras"}) & sys.modules.keys()  # Keras runs on another
        if len(imported) > 1 and "reserved" not in hint.state.shown:
            from afresh.diagnostics import usage_hints

            yield from usage_hints.on_sharing()
        if seconds >= self.settings.long_cell_seconds:
            from afresh.diagnostics import usage_hints

            source = self.shell.transform_cell(_source(result))
            yield from usage_hints.on_long_cell(self.session.namespace, source, began, seconds)
