"""The process that waits while its fork runs a block. messages.py draws the conversation."""

import contextlib
import os
import select
import signal
import sys
from types import TracebackType
from typing import Any

from afresh import _native
from afresh.carry.process_state import ProcessState
from afresh.gpu import devices, monitor, questions
from afresh.plugins import adapters
from afresh.process import channel, forking, snapshots, writers
from afresh.process.descriptors import out_of_the_way
from afresh.process.ending import Ending
from afresh.process.link import Link
from afresh.reset.errors import ResetError
from afresh.scope import losses
from afresh.scope.entry import refusal
from afresh.scope.in_place import InPlace
from afresh.scope.messages import ERROR, INTERRUPT_HANDLER, RAISED_AT, RETURNED, Farewell, HandBack
from afresh.scope.run import Run
from afresh.scope.signals import Signals
from afresh.trials.records import ContextDied, TrialTraceback
from afresh.util.errors import assign

_POLL_MS = 50
_POLLS_FOR_A_SIGNAL = 6  # to be passed on, and to take effect
_AS_ON_ENTRY = "All variables are as they were on entry"


class Outside:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._cleanup = contextlib.ExitStack()  # for once the fork has gone
        self._undo = contextlib.ExitStack()  # for if its changes do not arrive
        self._receiver: InPlace | None = None
        self._redirected: dict[int, int] = {}
        self._overwritten = b""
        self._interrupt_handler: Any = None
        self._has_changes = False

    def fork(self) -> bool:
        """Returns True in the fork."""
        run, host = self.run, snapshots.host
        adapters.active()  # or both sides would import them
        questions.forgive()
        writers.flush_all(pipes_too=True)
        run.signals = Signals()
        self._cleanup.callback(writers.rejoin, writers.file_time())
        ends: list[int] = []
        try:
            run.crash_log = self._own(_native.memory_file())
            ends += map(out_of_the_way, channel.pair())
            snapshots.host = snapshots.Snapshot(os.urandom(16).hex(), "the block's start", True)
            self._cleanup.callback(setattr, snapshots, "host", host)
            _native.begin_period()  # first, or what at-fork handlers make would pass for twins
            self._cleanup.callback(_native.end_period)
            self._fork = forking.Fork()
        except OSError as error:
            for end in ends:
                os.close(end)
            self._cleanup.close()
            run.signals.restart_timers()
            run.signals.release()
            raise refusal(f"no process could be made for it ({error.strerror}).") from None
        if is_fork := self._fork.pid == 0:
            _native.keep_period()
        run.channel = ends.pop(is_fork)
        os.close(ends.pop())
        self._cleanup.callback(os.close, run.channel)
        self._cleanup.callback(_native.keep_recorded, False)
        return is_fork

    def _own(self, descriptor: int) -> int:
        self._cleanup.callback(os.close, moved := out_of_the_way(descriptor))
        snapshots.own_descriptors.add(moved)
        self._cleanup.callback(snapshots.own_descriptors.discard, moved)
        return moved

    def wait(self) -> object:
        """Returns what __enter__ is to give, with the detour in place. `leave` must follow."""
        __tracebackhide__ = True
        run = self.run
        try:
            with self._cleanup:
                farewell, freed = self._see_it_through()
                extras = self._commit(farewell)
            losses.show(run, farewell, freed)
            if farewell.fault and farewell.exit_call is not None:
                raise ResetError(f"{farewell.fault} The block's other changes have been made.")
            return self._take_detour(farewell.exit_call, extras)
        except BaseException:
            if not self._has_changes:
                self._undo.close()
                run.signals.restart_timers()
            run.signals.release()
            raise

    def _see_it_through(self) -> tuple[Farewell, str]:
        """Returns once the fork has gone, with a sentence on the memory that has come back."""
        __tracebackhide__ = True
        signals, farewell = self.run.signals, None
        with contextlib.ExitStack() as stack:
            stack.callback(self._fork.end)
            stack.enter_context(self.run.session.surroundings.serving())
            stack.callback(self._fork.end)  # so that all its output is shown before that stops
            try:
                signals.begin_passing_on()
                farewell = self._serve()
            except KeyboardInterrupt:
                signals.forget(signal.SIGINT)
                raise KeyboardInterrupt(
                    f"the block's changes were given up. {_AS_ON_ENTRY}"
                ) from None
            finally:
                signals.insist_no_more()
                if farewell is None:
                    self._discard()
            if farewell is None:
                raise self._death(self._fork.end())
            return farewell, self._free_the_card(farewell.family) if farewell.has_used_cuda else ""

    def _free_the_card(self, family: list[int]) -> str:
        with monitor.running():
            before = devices.reading()
            self._fork.end()
            return devices.await_release(before, family).describe()

    def _death(self, ending: Ending) -> BaseException:
        run = self.run
        if ending.signal in run.signals.ever_caught:  # it was meant for the program as a whole
            run.signals.repeat(ending.signal)
        with monitor.running():
            devices.await_release_after_crash()
        death = ContextDied(f"the process that ran the {run.title} {ending}. {_AS_ON_ENTRY}.")
        if log := os.pread(run.crash_log, 16 << 10, 0).decode(errors="replace"):
            assign(death, "__cause__", TrialTraceback(f"\n{log}"))
        return death

    def _serve(self) -> Farewell | None:
        """None if the fork has died."""
        run, poller = self.run, select.poll()
        poller.register(run.channel, select.POLLIN)
        while True:
            has_ended = forking.has_ended(self._fork.pid)
            run.signals.pass_on(self._fork.pid)
            if not poller.poll(0 if has_ended else _POLL_MS):
                if has_ended:
                    return None
            elif (frame := channel.receive_from(run.channel)) is None:
                poller.unregister(run.channel)  # the block may have closed it, or called exec
            elif frame.kind == _native.FRAME_INPUT:
                self._answer(frame)
            elif frame.kind == _native.FRAME_EXIT:
                raise ResetError(
                    f"the block of the {run.title} has run, but its changes could not be brought "
                    f"back, because {frame.parts[0].decode()}. {_AS_ON_ENTRY}."
                )
            elif farewell := self._receive(frame.descriptor):
                return farewell

    def _answer(self, question: channel.Frame) -> None:
        """A signal may have the fork give up its question, and then its socket hangs up."""
        signals, poller = self.run.signals, select.poll()
        poller.register(question.descriptor, 0)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, question.descriptor)
            while not poller.poll(0):
                with contextlib.suppress(KeyboardInterrupt), signals.raising():
                    return channel.answer(question)
                for _ in range(_POLLS_FOR_A_SIGNAL):
                    signals.pass_on(self._fork.pid)
                    poller.poll(_POLL_MS)

    def _receive(self, descriptor: int) -> Farewell | None:
        self.run.signals.stop_passing_on()
        self._undo.callback(ProcessState.capture().restore)
        link = Link(out_of_the_way(descriptor))
        self._cleanup.callback(link.close)
        self._receiver = receiver = InPlace(self.run.namespace, link)
        self._undo.callback(_put_back, receiver.displaced)
        with contextlib.suppress(EOFError, ConnectionError):
            link.expect(HandBack)
            if receiver.prepare():
                farewell = link.expect(Farewell)
                self._redirected = {
                    n: self._own(link.receive_descriptor()) for n in farewell.redirected
                }
                return farewell
            link.drain()
        self._discard()
        link.close()
        return None

    def _discard(self) -> None:
        if receiver := self._receiver:
            self._receiver = None
            receiver.discard()

    def _commit(self, farewell: Farewell) -> dict[Any, Any]:
        report = farewell.report
        receiver, self._receiver = self._receiver, None
        assert receiver is not None
        self._has_changes = True
        for number, descriptor in self._redirected.items():
            os.dup2(descriptor, number)
        with writers.inherited():
            failures = receiver.commit()
        for key, why in failures.items():
            if label := receiver.label(key):
                report.release(label, f"it could not be loaded ({why})")
        self.run.signals.end_with_blocked(farewell.blocked)
        report.problems += receiver.problems
        losses.mark_released(self.run, report, [*farewell.released, *failures])
        return receiver.extras

    def _take_detour(self, exit_call: int | None, extras: dict[Any, Any]) -> object:
        run = self.run
        self._interrupt_handler = extras.pop(INTERRUPT_HANDLER, None)
        if exit_call is not None:
            detour = run.block.detour_to(exit_call)
            given = run.namespace.returned.pop(RETURNED, None)
        else:
            error, raised_at = extras.pop(ERROR), extras.pop(RAISED_AT, -1)
            if (first := error.__traceback__) is not None:
                is_own = first.tb_frame.f_code.co_name == run.frame.f_code.co_name
                real = TracebackType(first.tb_next, run.frame, raised_at, first.tb_lineno)
                assign(error, "__traceback__", real if is_own else first)
            detour, given = run.block.detour_raising(error)
        run.signals.hold()
        self._overwritten = _native.swap_instructions(run.frame, run.block.start, detour)
        return given

    def leave(self, _error: BaseException | None, _interruption: BaseException | None) -> None:
        run = self.run
        _native.swap_instructions(run.frame, run.block.start, self._overwritten)
        run.signals.release(self._interrupt_handler)


def _put_back(modules: dict[str, Any]) -> None:
    for name, module in modules.items():
        sys.modules.pop(name, None)
        if module is not None:
            sys.modules[name] = module
