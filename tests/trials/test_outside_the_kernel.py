"""afresh.refit and afresh.isolated in a script and on ipykernel."""

import os
import signal

import psutil
import pytest

from client import is_running, wait_until
from simulated import SimulatedCard

pytestmark = pytest.mark.parametrize("place", ["script", "ipykernel"], indirect=True)
IMPORTS = "import afresh, ctypes, os, subprocess, sys, threading, time\nimport numpy as np\n"
UNCLEAN = "threading.Thread(target=time.sleep, args=(999,), daemon=True, name='poller').start()\n"
either_way = pytest.mark.parametrize("first", ["", UNCLEAN], ids=["clean", "unclean"])


@either_way
def test_trials_see_the_program_and_fail_alone(place, first):
    (place.folder / "helper.py").write_text("print('imported')\nOFFSET = 1")
    stdout, stderr = place.run(
        IMPORTS + first,
        """
        import helper
        X, helper.OFFSET = np.arange(1 << 20), 10
        class Score:
            def __init__(self, value): self.value = value
        def main(scale):
            def fit(n):
                print("trial", n)
                if n == 1: raise ValueError("bad")
                if n == 2: ctypes.string_at(0)
                if n == 3: time.sleep(999)
                return Score(scale * int(X[n]) + helper.OFFSET), os.getpid(), np.random.rand()
            return afresh.refit(fit, range(6), jobs=2, timeout=5)
        records = main(2)
        errors = [type(record.error).__name__ for record in records]
        assert errors[1:4] == ["ValueError", "ContextDied", "TimeoutError"], errors
        assert 'raise ValueError("bad")' in records[1].traceback
        assert "SIGSEGV" in str(records[2].error)
        scores, pids, draws = zip(*filter(None, records.values))
        assert [type(s) is Score and s.value for s in scores] == [10, 18, 20]
        assert len({os.getpid(), *pids}) == 4 and len(set(draws)) == 3
        """,
        """
        @afresh.isolated
        def total(start, *, write=False):
            if write:
                X[0] = 5
                return None
            return int(X[start:start + 2].sum())
        X[4] = 100
        assert total(3) == 103
        try: total(0, write=True)
        except afresh.LostWriteError: print("lost")
        assert X[0] == 0
        """,
    )
    assert sorted(stdout.splitlines()) == ["imported", "lost", *(f"trial {n}" for n in range(6))]
    assert "3 of 6 trials done, 3 failed" in stderr
    assert stderr.count("the thread poller of time is running. So trials start from a new") == bool(
        first
    )


@either_way
def test_an_interrupt_or_a_kill_ends_every_trial(place, first):
    source = f"""{IMPORTS}{first}
def fit(n):
    print("ready", os.getpid(), subprocess.Popen(["sleep", "999"], start_new_session=True).pid)
    time.sleep(999)
print(afresh.refit(fit, [0, 1])[0].state)
afresh.refit(fit, [0])
"""
    if place.name == "script":
        process = place.start(source, start_new_session=True)
        pid, lines, interrupt = process.pid, process.stdout, lambda: os.killpg(pid, signal.SIGINT)
    else:
        kernel = place.start_kernel()
        request, pid, interrupt = kernel.send(source), kernel.pid, kernel.manager.interrupt_kernel
        texts = (kernel.next_message(request)["content"] for _ in iter(int, 1))
        lines = (
            line for c in texts if c.get("name") == "stdout" for line in c["text"].splitlines()
        )
    pids = list(map(int, next(lines).split()[1:]))
    interrupt()
    assert next(lines).strip() == "interrupted" and not any(map(is_running, pids))
    assert next(lines).startswith("ready")
    family = [child.pid for child in psutil.Process(pid).children(recursive=True)]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, family)))
    if place.name == "script":
        assert "afresh: 0 of 2 trials done, 2 interrupted." in process.communicate()[1]


def test_trials_get_the_cards_before_and_after_the_program_has_used_one(place):
    card = SimulatedCard(place.folder, cards=2)
    _, stderr = place.run(
        IMPORTS,
        """
        import torch
        assert torch.cuda.is_available()
        def fit(n):
            weights = torch.full((64 << 20,), n, dtype=torch.uint8).cuda()
            return os.environ["CUDA_VISIBLE_DEVICES"], weights[:1].cpu().item()
        def check():
            records = afresh.refit(fit, [1, 2], jobs=2)
            cards, values = zip(*records.values)
            assert len(set(cards)) == 2 and values == (1, 2), records
            assert min(record.gpu_peak for record in records) >= 64 << 20
        check()
        print("used", file=sys.stderr)
        torch.zeros(1).cuda()
        check()
        """,
        env=card.env,
    )
    assert (
        stderr.count("cannot be forked")
        == stderr.partition("used")[2].count("CUDA is initialised")
        == 1
    )


@either_way
def test_launch(place, first):
    place.run(
        IMPORTS + first,
        """
        import torch, torch.distributed as dist
        def total(n):
            dist.init_process_group("gloo")
            dist.all_reduce(value := torch.tensor(n + dist.get_rank()))
            return value.item()
        assert afresh.launch(total, 3, processes=2) == [7, 7]
        """,
    )


def test_a_pending_timeout_does_not_hang_a_later_fork(place):
    place.run(
        IMPORTS,
        """
        import faulthandler, signal
        def nested(n):
            signal.alarm(999)
            return afresh.refit(abs, [n], timeout=999).values + [afresh.isolated(abs)(n)]
        faulthandler.dump_traceback_later(999, file=sys.__stderr__)  # as pytest can
        assert afresh.refit(nested, [-1], timeout=60).values == [[1, 1]]
        faulthandler.cancel_dump_traceback_later()
        def stuck(_):
            signal.alarm(0)
            with afresh.gpu_scope():
                time.sleep(999)
        (record,) = afresh.refit(stuck, [0], timeout=1)
        assert type(record.error) is TimeoutError and "in stuck" in record.traceback, record
        """,
    )
