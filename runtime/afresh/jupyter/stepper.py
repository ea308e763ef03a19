"""Running a cell so that another process can carry on with it.

Python cannot move a frame between processes. So the `for`, `while`, `if` and `try` statements that
hold a reset are stepped through here, with their position kept as data. Every other statement
is compiled and run whole, as IPython would.
"""

import ast
import enum
import inspect
import sys
import time
from collections.abc import Iterable, Iterator
from types import CodeType, GeneratorType, TracebackType
from typing import Any, cast

from IPython.core.interactiveshell import ExecutionResult

from afresh import _native
from afresh.jupyter import syntax, timed_cell
from afresh.jupyter.reset_sites import RESET, ResetSites, is_magic
from afresh.plugins import adapters
from afresh.process import forking, snapshots
from afresh.process.snapshots import Woken
from afresh.session import callees
from afresh.session.cell import Cell, Sequel, Step, Stopwatch, inner_iterators
from afresh.session.current import Session

LONG_STATEMENT_S = 0.25  # worth a snapshot: the next statement may be the one that starts CUDA


class Jump(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()


def _without_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    if traceback and traceback.tb_next:
        traceback.tb_next = _without_own_frames(traceback.tb_next)
    return traceback


class _AsRaised:
    """Python turns a StopIteration that leaves one of our coroutines into a RuntimeError."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: Any, traceback: TracebackType | None) -> None:
        is_turned = kind is RuntimeError and error.args == ("coroutine raised StopIteration",)
        if is_turned and error.__cause__ and not _without_own_frames(traceback):
            stop, context = error.__cause__, error.__cause__.__context__
            try:
                raise stop
            finally:
                stop.__context__ = context


def _conclude(step: Step) -> Jump | None:
    """As the statement would have ended with no reset after it."""
    ending, step.held = step.held, None
    if isinstance(ending, BaseException):
        raise ending
    return cast("Jump | None", ending)


class Stepper:
    """Interprets the compound statements around a reset, entering each where its step says."""

    def __init__(self, shell: Any, session: Session, cell: Cell) -> None:
        self.shell = shell  # IPython's, as jupyter/shell.py extends it
        self.session = session
        self.cell = cell
        self.compiled: dict[ast.AST, CodeType] = {}
        self.item: Any = None  # on its way to a loop's target
        self.outcome: Jump | None = None
        self.sites = ResetSites([], {})  # in the top-level statement that is running
        self.shown = "none"  # which of its values are displayed, in IPython's words

    async def run_cell(self, result: ExecutionResult | None) -> bool:
        """Runs from the cell's position to its end. Returns whether a statement raised."""
        raised = await self.run_top_level(result)
        self.stop_clock()
        return raised

    async def run_top_level(self, result: ExecutionResult | None) -> bool:
        cell, top = self.cell, self.cell.steps[0]
        while top.index < len(cell.statements):
            node = cell.statements[top.index]
            is_last = top.index == len(cell.statements) - 1
            modules, started = len(sys.modules), time.monotonic()
            self.sites = ResetSites([node], self.shell.user_ns)
            self.shown = cell.interactivity if is_last or cell.interactivity == "all" else "none"
            if snapshots.ENABLED:
                _native.copy_ahead(True)
            # IPython would catch the Woken of a snapshot that any of these takes.
            if top.inside is not None or node in self.sites.stepped or is_magic(node, "park_gpu"):
                raised = await self.run(node, result)
            else:
                if is_last and cell.stopwatch and isinstance(node, ast.Expr):  # times come first
                    timed = ast.Expr(syntax.through_stepper("stop_clock", node.value))
                    node = ast.copy_location(timed, node)
                raised = await self.shell.run_statements(
                    [node], cell.filename, self.shown, self.shell.compile, result
                )
            if raised:
                return True
            top.index, top.inside, top.held = top.index + 1, None, None
            ran_long = time.monotonic() - started > LONG_STATEMENT_S
            if not is_last and (ran_long or len(sys.modules) != modules):
                self.session.frontend.snapshot(f"line {node.end_lineno} of")
        return False

    def start_clock(self) -> None:
        self.cell.stopwatch = Stopwatch.start()

    def stop_clock(self, value: object = None) -> object:
        if stopwatch := self.cell.stopwatch:
            self.cell.stopwatch = None
            timed_cell.show_times(stopwatch)
        return value

    async def run(self, node: ast.stmt, result: ExecutionResult | None) -> bool:
        try:
            if self.cell.steps[0].inside is None:  # so that a stray `return` fails up front
                self.compile(ast.Module([node], []), "exec")
            with _AsRaised():
                await self.statement(node, 0)
        except Woken:
            raise
        except BaseException as error:
            link: BaseException | None = error
            for _ in range(100):  # a chain can be a cycle
                if link is not None:
                    link.with_traceback(_without_own_frames(link.__traceback__))
                    link = link.__context__ if link.__cause__ is None else link.__cause__
            if result is not None:
                result.error_in_exec = error
            facts = type(error), error, error.__traceback__
            is_exit = isinstance(error, SystemExit)
            if isinstance(error, self.shell.custom_exceptions) and not is_exit:
                self.shell.CustomTB(*facts)
            else:
                self.shell.showtraceback(facts, tb_offset=0, exception_only=is_exit)
            return True
        return False

    def compile(self, tree: ast.mod, mode: str) -> CodeType:
        flags = self.shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code: CodeType = compile(tree, self.cell.filename, mode, flags, dont_inherit=True)  # type: ignore[call-overload]
        return code

    def code_for(self, node: ast.AST) -> CodeType:
        if node not in self.compiled:
            self.compiled[node] = self.translate(node)
        return self.compiled[node]

    async def evaluate(self, node: ast.AST) -> Any:
        """Evaluates an expression, runs a statement, or assigns `item` to a target."""
        code = self.code_for(node)
        self.shell.announce(node)
        value = eval(code, self.shell.user_global_ns, self.shell.user_ns)
        return await value if code.co_flags & inspect.CO_COROUTINE else value

    def translate(self, node: ast.AST) -> CodeType:
        match node:
            case ast.Expr(ast.Call(callee, arguments, keywords)) if node in self.sites.calls:
                call = ast.Call(syntax.through_stepper("permit", callee), arguments, keywords)
                node = ast.copy_location(ast.Expr(ast.copy_location(call, node)), node)
        if isinstance(node, ast.stmt):
            wrapper = syntax.alone(node)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            assert isinstance(node, ast.expr)
            wrapper = ast.Assign([node], syntax.ask_stepper("item", node))
        else:
            assert isinstance(node, ast.expr)
            return self.compile(ast.Expression(node), "eval")
        body = [ast.copy_location(wrapper, node)]
        if self.shown in ("all", "last"):
            return self.compile(ast.Interactive(body), "single")
        is_text = isinstance(wrapper, ast.Expr) and isinstance(wrapper.value, ast.Constant)
        return self.compile(ast.Module([] if is_text else body, []), "exec")  # which is no __doc__

    def permit(self, function: Any) -> Any:
        """Only the statement's own call may reset: not one in its arguments, or in a namesake."""

        def call(*arguments: Any, **keywords: Any) -> None:
            self.cell.steps[-1].inside = "reset"
            function(*arguments, **keywords)

        found = callees.public(function)
        return call if type(found) is callees.Public and found == RESET else function

    def note_jump(self, name: str | None) -> None:
        self.outcome = Jump[name] if name else None

    async def block(self, body: list[ast.stmt], depth: int) -> Jump | None:
        steps = self.cell.steps
        if len(steps) == depth:
            steps.append(Step())
        step, jump = steps[depth], None
        try:
            while jump is None and step.index < len(body):
                jump = await self.statement(body[step.index], depth)
                step.index, step.inside, step.held = step.index + 1, None, None
        except Woken:  # the steps stay: they hold the host's iterators
            raise
        except BaseException:
            del steps[depth:]
            raise
        del steps[depth:]
        return jump

    async def statement(self, node: ast.stmt, depth: int) -> Jump | None:
        step = self.cell.steps[depth]
        if step.inside == "reset":  # this process is what came of it
            return _conclude(step)
        if is_magic(node, "reset_gpu") or (depth == 0 and is_magic(node, "park_gpu")):
            step.inside = "reset"  # parking may reset too
        elif step.inside is not None or node in self.sites.stepped:
            match node:
                case ast.If():
                    if step.inside is None:
                        step.inside = "body" if await self.evaluate(node.test) else "orelse"
                    return await self.block(getattr(node, str(step.inside)), depth + 1)
                case ast.For() | ast.While():
                    return await self.loop(node, step, depth)
                case ast.Try():
                    return await self.try_finally(node, step, depth)
                case ast.With():
                    return await self.gpu_scope(node, step)
        return await self.whole(node)

    async def whole(self, node: ast.stmt) -> Jump | None:
        self.outcome = None
        await self.evaluate(node)
        return self.outcome

    async def gpu_scope(self, node: ast.With, step: Step) -> Jump | None:
        if forking.obstacle():  # so that a crash in the block finds all as it was on entry
            self.session.frontend.snapshot(f"line {node.lineno} of")
        self.session.sequel = sequel = Sequel(self.code_for(node))
        try:
            with _AsRaised():
                step.held = await self.whole(node)
        except BaseException as error:
            step.held = error.with_traceback(_without_own_frames(error.__traceback__))
        self.session.sequel = None
        if sequel.reset:
            step.inside = "reset"
            sequel.reset()
        return _conclude(step)

    async def advance(self, node: ast.For | ast.While, step: Step) -> bool:
        if isinstance(node, ast.While):
            return bool(await self.evaluate(node.test))
        if step.inside is None:
            step.held = _iterate(await self.evaluate(node.iter))
        try:
            self.item = next(step.held)
        except StopIteration:
            step.held = None
            return False
        await self.evaluate(node.target)
        self.item, step.inside = None, "body"
        if not _is_plain(step.held):  # a host taken now holds the iterator at this very step
            self.session.frontend.snapshot(f"line {node.lineno} of", only_if_clean=True)
        return True

    async def loop(self, node: ast.For | ast.While, step: Step, depth: int) -> Jump | None:
        resuming = step.inside == "body"
        while step.inside != "orelse":
            has_turn = resuming or await self.advance(node, step)
            step.inside = "body" if has_turn else "orelse"
            resuming = False
            if step.inside == "body" and await self.block(node.body, depth + 1) is Jump.BREAK:
                return None
        return await self.block(node.orelse, depth + 1)

    async def try_finally(self, node: ast.Try, step: Step, depth: int) -> Jump | None:
        if step.inside != "finalbody":
            try:
                with _AsRaised():
                    step.held = await self.try_except(node, step, depth)
            except Woken:
                raise
            except BaseException as error:
                step.held = error
            step.inside = "finalbody"
        if not isinstance(step.held, BaseException):
            pending: Jump | None = step.held
            return await self.block(node.finalbody, depth + 1) or pending
        try:
            raise step.held
        except BaseException:
            jump = await self.block(node.finalbody, depth + 1)
            if jump is None:
                raise
            return jump

    async def try_except(self, node: ast.Try, step: Step, depth: int) -> Jump | None:
        if step.inside == "orelse":
            return await self.block(node.orelse, depth + 1)
        try:
            if isinstance(step.inside, int):
                raise step.held
            step.inside = "body"
            with _AsRaised():
                jump = await self.block(node.body, depth + 1)
        except Woken:
            raise
        except BaseException as error:
            if step.inside == "body" and not await self.choose_handler(node, step, error):
                raise
            assert isinstance(step.inside, int)
            handler = node.handlers[step.inside]
            if handler.name in self.session.variables.released:  # `held` is a bare copy of it
                self.shell.user_ns.setdefault(handler.name, error)
            try:
                return await self.block(handler.body, depth + 1)
            finally:
                if handler.name and not isinstance(sys.exc_info()[1], Woken):
                    self.shell.user_ns.pop(handler.name, None)
        step.inside = "orelse"
        return jump or await self.block(node.orelse, depth + 1)

    async def choose_handler(self, node: ast.Try, step: Step, error: BaseException) -> bool:
        for number, handler in enumerate(node.handlers):
            if handler.type is None or isinstance(error, await self.evaluate(handler.type)):
                error.with_traceback(_without_own_frames(error.__traceback__))
                self.session.variables.explain(error)
                step.inside, step.held = number, error
                if handler.name:
                    self.shell.user_ns[handler.name] = error
                return True
        return False


def _is_plain(iterator: object) -> bool:
    """True for the likes of range() and of zip() over lists, which pickle with their position."""
    cls = type(iterator)
    if cls is GeneratorType or cls.__module__ not in ("builtins", "itertools"):
        return False
    return all(map(_is_plain, inner_iterators(iterator)))


def _iterate(iterable: Iterable[Any]) -> Iterator[Any]:
    for adapter in adapters.active():
        if (iterator := adapter.iterate(iterable)) is not None:
            return iterator
    return iter(iterable)
