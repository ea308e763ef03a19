"""Getting a fresh process for each trial, where there is no kernel and so no host.

While the program can be forked, its fork is the template, and nothing has to be carried.
"""

import contextlib
import os
import traceback
from collections.abc import Iterator

from afresh import _native
from afresh.gpu import monitor, questions
from afresh.pickling.names import Names
from afresh.plugins import adapters
from afresh.process import channel, forking, nursery, writers
from afresh.process.descriptors import out_of_the_way
from afresh.process.link import Helper
from afresh.process.nursery import Nursling
from afresh.session.current import current_session
from afresh.trials import new_interpreter, template
from afresh.trials.forks import Forks
from afresh.trials.interrupts import Interrupts
from afresh.trials.messages import FUNCTION, TRIALS
from afresh.trials.sweep import Spec

_told: set[int] = set()  # the processes that have said what a new interpreter costs


def _tell_the_cost(obstacle: str) -> None:
    if os.getpid() not in _told:
        _told.add(os.getpid())
        current_session().frontend.warn(
            f"this process cannot be forked: {obstacle}. So trials start from a new interpreter, "
            "which imports your libraries once more, and gets a copy of your variables for each "
            "call. Of the libraries' own state it has only the settings that afresh knows."
        )


class OwnForks(Forks):
    def _revive_host(self) -> Helper:
        return new_interpreter.revive()

    def _revive(self, source: int) -> Helper:
        return Nursling(source)

    def _make_template(self, stack: contextlib.ExitStack) -> int:
        ours, theirs = map(out_of_the_way, channel.pair())
        stack.callback(os.close, ours)
        try:
            if obstacle := forking.obstacle():
                _tell_the_cost(obstacle)
                self._carry_to_template(stack).send_descriptors([theirs])
            else:
                self._fork_template(stack, ours, theirs)
        finally:
            os.close(theirs)
        return ours

    def _fork_template(self, stack: contextlib.ExitStack, ours: int, theirs: int) -> None:
        adapters.active()  # or each trial would import them
        questions.forgive()
        self.shared_classes = Names().list_user_classes()
        fork = forking.Fork()
        if fork.pid:
            stack.callback(fork.end)
            return
        try:
            os.close(ours)
            _native.unshare_readers()
            current_session().surroundings.enter_fork(None)
            extras = {FUNCTION: self.spec.fn, TRIALS: self.spec.trials}
            template.inherit(extras, self.shared_classes, is_watched=self.spec.is_watched)
            nursery.serve(theirs)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


@contextlib.contextmanager
def forks_for(spec: Spec, interrupts: Interrupts) -> Iterator[Forks]:
    """Of the kind that this process can have, with all that they need around them."""
    surroundings = current_session().surroundings
    surroundings.prepare(is_one_way=True)
    forks = (Forks if channel.has_kernel else OwnForks)(spec, interrupts)
    since = writers.file_time()
    try:
        with monitor.running(), surroundings.serving(), contextlib.closing(forks):
            yield forks
    finally:
        writers.rejoin(since)
