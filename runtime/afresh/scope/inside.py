"""The fork that runs a block, and sends its changes back. messages.py draws the conversation."""

import contextlib
import faulthandler
import io
import os
import signal
import sys
import time
import traceback
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any, NoReturn

from afresh import _native
from afresh.carry.namespace import NOTEBOOK, variables_of
from afresh.carry.orders import Orders
from afresh.carry.plan import Plan
from afresh.carry.retry import CarryError, carried
from afresh.carry.scopes import EXTRAS, Root
from afresh.gpu import questions, vendor
from afresh.plugins import adapters, waiting
from afresh.process import channel, forking, litter, numbers, snapshots, streams, supervisor
from afresh.process.descriptors import identity
from afresh.process.ending import Ending
from afresh.process.link import Helper
from afresh.process.loop import EventLoop
from afresh.process.writers import close_writers, flush_all, is_writer, never_freed
from afresh.scope import frames
from afresh.scope.losses import KEEP_REMEDY
from afresh.scope.messages import ERROR, INTERRUPT_HANDLER, RAISED_AT, RETURNED, Farewell, HandBack
from afresh.scope.run import Run
from afresh.session import awakening, inventory, mentions
from afresh.session.cell import inner_iterators
from afresh.session.report import Report, busy_threads
from afresh.sharing import offloading
from afresh.util.errors import assign, bare_copy

_NESTED_ITERATORS = 4  # as in enumerate(zip(...))
_UNHEARD = ", and the event loop outside it has not heard. Do that after the block."
_IS_BARE = "the error is a bare copy"  # among the extras


class _ToParent(Helper):
    """It is made with a channel, in place of a pid."""

    def _request(self, parent: int, descriptor: int) -> None:
        channel.send(_native.FRAME_LINK, descriptor=descriptor, to=parent)

    def await_greeting(self) -> None:
        pass

    def end(self) -> Ending:
        self.close()
        return Ending(circumstance="gave it up")


def _without_handlers_frame(error: BaseException) -> None:
    entry = error.__traceback__
    while entry and entry.tb_next:
        if entry.tb_next.tb_frame.f_code is EventLoop.on_interrupt.__code__:
            entry.tb_next = None
        entry = entry.tb_next


def _leave_the_debugger() -> None:
    """Its threads are the parent's, so at a breakpoint this process would wait for ever."""
    if debugger := "pydevd" in sys.modules and sys.modules["pydevd"].get_global_debugger():
        debugger.pydb_disposed = True
        sys.settrace(None)


def _review(plan: Plan, orders: Orders) -> Orders | None:
    if not orders.trust_host:  # copying everything would part the objects from their holders
        raise CarryError(orders.overridden[-1])
    fate, error = plan.fate_of((EXTRAS, ERROR)), orders.extras.get(ERROR)
    if not (fate and fate.released and isinstance(error, BaseException)):
        return None
    copy = bare_copy(error)
    if orders.extras.get(_IS_BARE):  # so it is the class that cannot cross
        copy = RuntimeError(f"{type(error).__name__}: {copy}")
    assign(copy, "__traceback__", error.__traceback__)
    dropped = {key: why for key, why in orders.dropped.items() if key != (EXTRAS, ERROR)}
    return replace(orders, extras={**orders.extras, ERROR: copy, _IS_BARE: True}, dropped=dropped)


def _drawn_on(values: list[Any]) -> Container[int]:
    """The ids of the iterators among them, and of those that they advance."""
    found = {id(value): value for value in values if isinstance(value, Iterator)}
    for _ in range(_NESTED_ITERATORS):
        found |= {id(inner): inner for outer in found.values() for inner in inner_iterators(outer)}
    return found


class Inside:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.pid = os.getpid()
        self._environment_before = {name: os.environ.get(name) for name in run.environment}
        self._interrupt_handler: Any = None
        self._standard: dict[int, tuple[int, int] | None] = {}

    def begin(self) -> None:
        run = self.run
        try:
            _native.unshare_readers()
            numbers.state.note_entry()
            run.outer_loop.note_entry()
            self._standard = {number: identity(number) for number in range(3)}
            faulthandler.enable(run.crash_log, all_threads=False)
            _leave_the_debugger()
            supervisor.act_as_context()
            questions.stop_asking_aside()
            run.session.surroundings.enter_fork(run.channel)
            for adapter in adapters.active():
                adapter.revived()
            os.environ.update(run.environment)
            run.signals.hand_to_fork()
            self._interrupt_handler = signal.getsignal(signal.SIGINT)
            if waiting.exist():
                self._wake()
        except BaseException as error:
            self.leave(error, None)

    def _wake(self) -> None:
        """All that the block may use."""
        run, names = self.run, self.run.block.names
        variables, is_any = run.namespace.variables, not mentions.ANY_NAME.isdisjoint(names)
        used = {key: value for key, value in variables.read().items() if is_any or key in names}
        module = run.frame.f_globals
        of_module = {name: module[name] for name in names if name in module and name not in used}
        values = [*used.values(), *of_module.values()]
        awakening.wake(run.session, values)
        for key, value in zip(used, values, strict=False):
            variables.bind(key, value)
        module.update(zip(of_module, values[len(used) :], strict=True))

    def leave(self, error: BaseException | None, interruption: BaseException | None) -> None:
        if os.getpid() != self.pid:  # the block has forked, and this goes on as it would anywhere
            return
        try:
            self._hand_back(error, interruption)
        except CarryError as failure:
            channel.send(
                _native.FRAME_EXIT, str(failure).encode(errors="replace"), to=self.run.channel
            )
        except BaseException:  # a fault in afresh itself
            os.write(self.run.crash_log, traceback.format_exc().encode(errors="replace"))
        finally:
            os._exit(1)

    def _undo_arrangements(self) -> None:
        for name, value in self.run.environment.items():
            if os.environ.get(name) == value:
                del os.environ[name]
                if (before := self._environment_before[name]) is not None:
                    os.environ[name] = before
        self.run.session.surroundings.leave_fork()
        streams.flush()

    def _hand_back(
        self, error: BaseException | None, interruption: BaseException | None
    ) -> NoReturn:
        run, left_at = self.run, time.monotonic()
        if interruption is not None:
            assign(interruption, "__context__", error)
            error = interruption
        self._undo_arrangements()
        exit_call = run.frame.f_lasti if error is None else None
        if error is not None:
            _without_handlers_frame(error)
        elif run.block.returns_a_value(run.frame.f_lasti):
            run.namespace.returned[RETURNED] = frames.stack_of(run.frame, run.block.height + 1)[-1]
        extras: dict[str, Any] = {ERROR: error}
        if error is not None and error.__traceback__:
            extras[RAISED_AT] = error.__traceback__.tb_lasti
        if (handler := signal.getsignal(signal.SIGINT)) is not self._interrupt_handler:
            extras[INTERRUPT_HANDLER] = handler
        keep, problems = self._offload(run.options.keep | {RETURNED})
        orders = Orders(
            HandBack(),
            {},
            extras,
            keep,
            f"the {run.title}",
            keep_remedy=KEEP_REMEDY,
            stay_clean=False,
        )
        with carried(
            run.namespace,
            orders,
            force=True,
            review=_review,
            open_link=lambda: _ToParent(run.channel),
        ) as carry:
            plan = carry.plan
            report = Report.of(plan, snapshots.host.moment, with_overview=False)
            children = _native.children()
            report.copied = plan.cargo.size
            report.ended = [*run.outer_loop.ended(), *busy_threads()]
            report.ended += map(forking.describe, children)
            # What the parent had open is still its own.
            report.problems += problems + close_writers(
                plan.released_objects(),
                lambda obj: plan.is_carried(obj) or _native.age(obj) == _native.AGE_HOST,
            )
            if error is not None and (woken := run.outer_loop.woken()):
                report.problems.append(f"The block has woken {woken}{_UNHEARD}")
            flush_all()
            litter.clear()
            farewell = Farewell(
                report,
                exit_call,
                released=[key for root, fate in plan.each() if fate.released for key in root.keys],
                fault=self._fault(plan),
                redirected=[
                    n for n, file in self._standard.items() if identity(n) not in (file, None)
                ],
                blocked=set(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
                has_used_cuda=vendor.is_initialised() or bool(children),
                family=[self.pid, *children],
                left_at=left_at,
            )
            with contextlib.suppress(EOFError, ConnectionError):
                carry.link.send(farewell)
                carry.link.send_descriptors(farewell.redirected)
                carry.link.expect()  # nothing more comes: the parent ends this process
            os._exit(0)

    def _fault(self, plan: Plan) -> str | None:
        released = [root for root, fate in plan.each() if fate.released]
        held = [r.value for r in released if any(scope.startswith("stack") for scope, _ in r.keys)]
        if iterator := self._named(released, _drawn_on(held)):
            return (
                f"the loop around the {self.run.title} cannot go on, because the block uses its "
                f"iterator {iterator}, whose position cannot be carried back."
            )
        managers = (getattr(exit_method, "__self__", exit_method) for exit_method in held)
        natives = (m for m in managers if is_writer(m) and not isinstance(m, io.IOBase))
        if writer := self._named(released, set(map(id, natives))):
            return (
                f"the `with` around the {self.run.title} cannot go on, because the block uses its "
                f"writer `{writer}`, whose state cannot be carried back. Write after the block."
            )
        if woken := self.run.outer_loop.woken():
            return f"the {self.run.title} has woken {woken}{_UNHEARD}"
        return None

    def _named(self, released: list[Root], ids: Container[int]) -> str | None:
        """A variable of the block's that is one of these. A frame goes on with its older state."""
        names = (
            name for r in released if id(r.value) in ids for s, name in r.keys if s == NOTEBOOK
        )
        return next((str(name) for name in names if name in self.run.block.names), None)

    def _offload(self, names: frozenset[str]) -> tuple[frozenset[str], list[str]]:
        """Returns the names that now have stand-ins, and a sentence for each that has failed."""
        namespace, variables = self.run.namespace, self.run.namespace.variables
        packed, problems = set[str](), list[str]()
        if names.isdisjoint(variables.read()):
            return frozenset(), problems
        for group in inventory.model_groups(namespace):
            if group & names:
                others = variables_of(namespace) | {
                    f"(cell {n})": c for n, c in enumerate(namespace.cells)
                }
                models = {name: others.pop(name) for name in sorted(group)}
                never_freed.append(models)
                stand_ins, failures = offloading.stand_ins(namespace.outer, models, others)
                for name, stand_in in stand_ins.items():
                    variables.bind(name, stand_in)
                packed.update(stand_ins)
                problems += [
                    f"{variables.label(n)} could not be kept: {why}." for n, why in failures.items()
                ]
        return frozenset(packed), problems
