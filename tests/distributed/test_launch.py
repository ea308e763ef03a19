"""afresh.launch on the CPU, with gloo."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import offline
from client import is_running, wait_until
from frameworks import shared_kernel

TRAINING = """
import os, torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randn(64, 1))

def train(rate):
    dist.init_process_group("gloo")
    layers = torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)
    model = DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer, sampler = torch.optim.Adam(model.parameters(), rate), DistributedSampler(data)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for x, y in DataLoader(data, 8, sampler=sampler, num_workers=1):
            optimizer.zero_grad()
            (model(x) - y).square().mean().backward()
            optimizer.step()
    weights = [weight.tolist() for weight in model.parameters()]
    return weights, torch.get_num_threads(), dict(os.environ)
"""
SET_UP = """
import afresh, os, random, sys, time, numpy as np, torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

def join():
    dist.init_process_group("gloo")
    return dist.get_rank()

def total(number):
    dist.all_reduce(tensor := torch.tensor(number))
    return tensor.item()

def hold(first=join):
    first()
    dist.barrier()
    print(f"ready {dist.get_rank()}")
    time.sleep(1e6)
"""
# A cluster's settings would put gloo on its network.
NETWORK = next((name for name in psutil.net_if_addrs() if name != "lo"), "lo")
shared = shared_kernel(SET_UP, env={"GLOO_SOCKET_IFNAME": NETWORK})


def workers(kernel):
    return {process.pid for process in kernel.descendants() if is_running(process.pid)}


@pytest.fixture
def notebook(shared):
    """No launch may leave a process behind."""
    count = len(workers(shared))
    yield shared
    wait_until(lambda: len(workers(shared)) <= count, "the ranks to end")


def test_ranks_print_whole_lines_and_return_in_order(notebook):
    result = notebook.run("""
def speak(word):
    rank = join()
    for _ in range(100):
        print(word, rank)
    if rank == 0:
        display("shown")
    added = total(rank + 1)
    time.sleep(0.1 * (2 - rank))
    return rank, added
values = afresh.launch(speak, "rank", processes=3)""")
    assert sorted(result.stdout.splitlines()) == [f"rank {n // 100}" for n in range(300)]
    assert result.text == "'shown'"
    assert notebook.value("values") == [(0, 6), (1, 6), (2, 6)]


def test_with_no_card_there_is_one_rank(notebook):
    assert notebook.value("afresh.launch(lambda: (join(), dist.get_world_size()))") == [(0, 1)]


@pytest.mark.parametrize(
    "first",
    [
        "join",
        "lambda: os.environ.update(MASTER_ADDR='localhost', MASTER_PORT='12355') or join()",
        "lambda: dist.init_process_group('gloo', 'tcp://localhost:12355', world_size=2, "
        "rank=int(os.environ['RANK']))",
    ],
)
def test_only_loopback_listens_and_an_interrupt_ends_all(notebook, first):
    request = notebook.send(f"afresh.launch(hold, {first}, processes=2)")
    notebook.wait_for_output(request, "ready")
    addresses = []
    for process in notebook.descendants():
        if is_running(process.pid):
            addresses += [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
    notebook.manager.interrupt_kernel()
    assert notebook.collect(request).ename == "KeyboardInterrupt"
    assert addresses == ["127.0.0.1"] * 3  # the store, and gloo in each rank


def test_a_function_may_make_one_group_after_another(notebook):
    notebook.run("""
def folds():
    for fold in range(3):
        time.sleep(0.1 * (int(os.environ["RANK"]) == fold % 2))
        join()
        yield total(fold)
        dist.destroy_process_group()""")
    assert notebook.value("afresh.launch(lambda: list(folds()), processes=2)") == [[0, 2, 4]] * 2


FAILING = """
def fail():
    rank = join()
    batches = iter(torch.utils.data.DataLoader(range(100), num_workers={workers}))
    dist.barrier()
    if rank == 1:
        try:
            {fault}
        finally:
            dist.destroy_process_group()
            while not os.path.exists("noticed"):
                time.sleep(0.01)
            os.remove("noticed")
            time.sleep(0.3)
    try:
        total(1)
    finally:
        open("noticed", "w")
afresh.launch(fail, processes=2)"""


def test_the_real_error_is_raised_although_another_rank_fails_first(notebook):
    result = notebook.execute(FAILING.format(fault="{}['label']", workers=0))
    assert (result.ename, result.evalue) == ("KeyError", "'label'")
    assert "rank 1 of 2" in result.traceback and "{}['label']" in result.traceback
    assert "peer" not in result.traceback + result.stderr


@pytest.mark.parametrize(("fault", "words"), [("os.abort()", "SIGABRT"), ("os._exit(3)", "code 3")])
def test_a_crash_names_its_rank(notebook, fault, words):
    result = notebook.execute(FAILING.format(fault=fault, workers=1))
    assert result.ename == "ContextDied"
    assert result.evalue.startswith("rank 1 of 2 ") and words in result.evalue


def test_a_failure_before_the_ranks_have_met_ends_those_that_wait(notebook):
    result = notebook.execute(
        "afresh.launch(lambda: (1 / int(os.environ['RANK']), join()), processes=2)"
    )
    assert result.ename == "ZeroDivisionError" and "rank 0 of 2" in result.traceback


def test_a_rank_that_returns_too_soon_is_named(notebook):
    result = notebook.execute("afresh.launch(lambda: join() and total(1), processes=2)")
    assert "in rank 1 of 2. Rank 0 had already returned" in result.traceback


def test_a_rank_that_has_returned_stays_connected_for_one_that_lags(notebook):
    notebook.run("""
def hand_over():
    global sending
    rank = join()
    dist.barrier()
    if rank == 0:
        sending = dist.isend(torch.tensor(7), 1)
        return 7
    time.sleep(0.1)  # the lag
    dist.recv(tensor := torch.tensor(0), 0)
    return tensor.item()""")
    assert notebook.value("afresh.launch(hand_over, processes=2)") == [7, 7]


def test_the_loss_of_the_store_ends_the_ranks(notebook):
    request = notebook.send("afresh.launch(hold, processes=1)")
    notebook.wait_for_output(request, "ready")
    listeners = [p for p in notebook.descendants() if is_running(p.pid) and p.net_connections()]
    min(listeners, key=lambda process: (process.create_time(), process.pid)).send_signal(
        signal.SIGKILL
    )
    result = notebook.collect(request)
    assert result.ename == "ContextDied" and "in which the ranks meet" in result.evalue


def test_an_exit_is_a_failure_only_with_a_code(notebook):
    assert notebook.value("afresh.launch(sys.exit, 0, processes=2)") == [None, None]
    assert notebook.execute("afresh.launch(sys.exit, 2, processes=2)").ename == "SystemExit"


def test_a_change_that_one_rank_alone_makes_is_named(notebook):
    notebook.run("log = []")
    result = notebook.run("afresh.launch(lambda: log.append(1) if join() else 0, processes=2)")
    assert "changes to log stayed" in result.stderr


def test_ranks_share_random_streams_only_if_the_notebook_has_a_seed(notebook):
    notebook.run("""
def draw():
    return random.random(), np.random.rand(), torch.rand(1).item()
def draws():
    return list(zip(*afresh.launch(draw, processes=2)))
def seed():
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
torch.seed()""")
    assert all(first != second for first, second in notebook.value("draws()"))
    notebook.run("seed(); here = draw()")
    runs = [notebook.value("(seed(), draws(), draws())[1:]") for _ in range(2)]
    assert runs[0] == runs[1]
    assert runs[0][0] == [(number, number) for number in notebook.value("here")]
    assert all(first != second for first, second in zip(*runs[0], strict=True))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ("3", "TypeError", "fn must be a function"),
        ("join, processes=0", "ValueError", "from 1 to 128"),
        ("join, processes='2'", "TypeError", "whole number"),
    ],
)
def test_bad_arguments_are_named(notebook, arguments, error, words):
    result = notebook.execute(f"afresh.launch({arguments})")
    assert result.ename == error and words in result.evalue


# These come last: with PyTorch's compiler imported, each launch has more objects to compare.


def test_two_ranks_reach_the_weights_that_torchrun_reaches(notebook, tmp_path):
    ending = "__import__('json').dump(train(0.1), open(os.environ['RANK'], 'w'))"
    (tmp_path / "train.py").write_text(TRAINING + ending)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*offline.PREFIX, *torchrun, "--master-addr=127.0.0.1", "--master-port=29500"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*command, "train.py"], cwd=tmp_path, env=env, check=True)
    notebook.run(f"import torch._dynamo{TRAINING}")
    assert notebook.run("ranks = afresh.launch(train, 0.1, processes=2)").stderr == ""
    for rank, (weights, threads, ours) in enumerate(notebook.value("ranks")):
        *expected, theirs = json.loads((tmp_path / str(rank)).read_text())
        assert [weights, threads] == expected
        for name in theirs.keys() - env.keys():
            if "RANK" in name or "SIZE" in name or name.startswith(("ROLE", "OMP", "TORCH_NCCL")):
                assert ours[name] == theirs[name]
    assert not notebook.value("'RANK' in os.environ or dist.is_initialized()")


def test_one_rank_may_return_the_notebooks_model_and_none_is_an_error(notebook):
    notebook.run("""
model = torch.nn.Linear(2, 1)
def fit(returns):
    rank, parallel = join(), DistributedDataParallel(model)
    parallel(torch.ones(2) * rank).backward()
    torch.optim.SGD(model.parameters(), 1).step()
    return returns(parallel) if rank == 0 else None""")
    assert (
        notebook.run("new, nothing = afresh.launch(fit, lambda p: p.module, processes=2)").stderr
        == ""
    )
    assert notebook.value("type(afresh.launch(fit, lambda p: p, processes=2)[0]) is type(model)")
    assert notebook.value("(torch.allclose(model.weight - 0.5, new.weight), nothing)") == (
        True,
        None,
    )
    result = notebook.execute("afresh.launch(fit, lambda p: None, processes=2)")
    assert result.ename == "LostWriteError" and "changes to model" in result.evalue


def test_a_rank_imports_the_compiler_as_it_would_have_but_for_collections(kernel):
    kernel.run("""
import afresh, sys, torch
def import_the_compiler():
    import gc
    gc.collect()
    before = "torch._dynamo" in sys.modules, gc.get_threshold(), gc.get_stats()[0]["collections"]
    import torch._dynamo
    collections = gc.get_stats()[0]["collections"] - before[2]
    loader = type(torch._dynamo.__loader__).__name__
    return before[0], gc.get_threshold() == before[1], collections < 5, loader
found = afresh.launch(import_the_compiler)""")
    assert kernel.value("found") == [(False, True, True, "SourceFileLoader")]
