"""A trial on a Ray worker. It runs in a child, so that a crash is told apart from a lost node."""

import ctypes
import io
import os
import pickle
import select
import signal
import sys
import time
from typing import Any, NoReturn

from afresh import _native
from afresh.process.ending import Ending
from afresh.trials import deadline, trial
from afresh.trials.reach import Reach
from afresh.trials.trial import Outcome
from afresh.trials.watch import Watch

_PR_SET_PDEATHSIG = 1

PickledSweep = tuple[bytes, list[Any]]  # two pickles, and their buffers in Ray's shared memory


def _be_trial(
    pickled: PickledSweep,
    number: int,
    changes: dict[str, Any],
    timeout: float | None,
    crash_log: int,
    result: int,
) -> NoReturn:
    classes: list[type] = []

    def prepare() -> trial.Prepared:
        loader = pickle.Unpickler(io.BytesIO(pickled[0]), buffers=pickled[1])
        fn, trials = loader.load()
        user_classes, user_modules = loader.load()
        classes.extend(user_classes)
        params = {**trials[number], **changes} if changes else trials[number]
        return fn, params, Watch(Reach(user_modules, {}, [sys.stdout, sys.stderr]), fn)

    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        outcome = trial.run(prepare, classes, crash_log, timeout)
        sys.stdout.flush()
        with open(result, "wb") as file:
            pickle.dump(outcome, file)
        os._exit(0)
    finally:
        os._exit(1)


def run_trial(
    pickled: PickledSweep, number: int, changes: dict[str, Any], timeout: float | None
) -> Outcome:
    crash_log, result = _native.memory_file(), _native.memory_file()
    started = time.monotonic()
    pid = os.fork()
    if pid == 0:
        _be_trial(pickled, number, changes, timeout, crash_log, result)
    ended = _native.process_file(pid)
    if not select.select([ended], [], [], timeout and timeout + deadline.GRACE_S)[0]:
        os.kill(pid, signal.SIGKILL)
    ending = Ending.of_status(os.waitpid(pid, 0)[1])
    if ending == Ending(code=0) and os.fstat(result).st_size:
        with open(result, "rb") as file:
            file.seek(0)
            outcome: Outcome = pickle.load(file)
        return outcome
    return Outcome.of_death(ending, crash_log, time.monotonic() - started, timeout)
