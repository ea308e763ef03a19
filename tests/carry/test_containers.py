"""Models that are offloaded or released from a container, with PyTorch on the simulated card."""

import pytest

from client import Kernel
from frameworks import crash, reset
from simulated import MIB, SimulatedCard

SET_UP = """
import afresh, collections, dataclasses, pickle, socket, pandas as pd, torch

def build(size=4):
    return torch.nn.Linear(size, size).cuda()

@dataclasses.dataclass
class Run:
    model: object
    losses: list

    def best(self):
        return min(self.losses)

early = torch.nn.Linear(2, 2)  # the host has these
earlier = [early, 1]
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return SimulatedCard(tmp_path_factory.mktemp("card"), mib=1024)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory, card):
    kernel = Kernel(tmp_path_factory.mktemp("notebook"), env=card.env)
    try:
        kernel.run(SET_UP)
        yield kernel
    finally:
        kernel.stop(now=True)


def test_the_hosts_copy_of_a_model_does_not_come_back(notebook):
    notebook.run("early.cuda();")
    assert "early" in reset(notebook)["released"]
    assert notebook.value("repr(earlier)") == "[<released: a PyTorch model on a device>, 1]"


@pytest.mark.parametrize("end", [reset, crash])
def test_scores_outlive_their_models(notebook, card, end):
    notebook.run("""
model, losses = build(), [3, 2]
results = {"unet": {"model": model, "score": 0.9, "losses": losses}, "pair": (model, 5)}
run = Run(build(), losses); run.callback = run.best
table = pd.DataFrame({"model": [build(), build()], "score": [0.1, 0.2]})
by_model = {model: 7}""")
    end(notebook)
    assert card.used() == [0]
    assert notebook.execute("model").ename == "NameError"
    assert notebook.value("results['unet']['score'], results['pair'][1]") == (0.9, 5)
    assert notebook.value("run.callback(), run.losses is losses") == (2, True)
    assert notebook.value("table.score.tolist(), by_model[results['pair'][0]]") == ([0.1, 0.2], 7)
    assert "<released: a PyTorch model" in notebook.run("table").text
    failed = notebook.execute("run.model(torch.ones(4))")
    assert failed.ename == "ReleasedError"
    assert failed.evalue.startswith("run.model held a PyTorch model on a device, which was")
    assert ("--keep run" in failed.evalue) == (end is reset)
    reset(notebook)
    for use in "run.model.eval()", "bool(run.model)", "pickle.dumps(run)", "table.model[0](1)":
        assert notebook.execute(use).ename == "ReleasedError"


def test_a_librarys_object_goes_whole(notebook):
    notebook.run("""
optimizer = torch.optim.SGD(build().parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
state = {"schedule": schedule, "epoch": 3}
mixed = [build(), socket.socket()]""")
    report = reset(notebook)
    assert {"optimizer", "schedule", "mixed"} <= set(report["released"])
    assert notebook.value("state['epoch']") == 3
    assert (
        "a StepLR with a PyTorch optimizer" in notebook.execute("state['schedule'].step()").evalue
    )


def test_too_many_device_arrays_cost_no_score(notebook):
    notebook.run("""
parts = [torch.zeros(1 << 20).cuda() for _ in range(5)]
first = parts[0]
best = {"state": parts, "loss": torch.tensor(0.5).cuda(), "epoch": 4}""")
    reset(notebook)
    assert notebook.value("best['epoch'], best['loss'].item()") == (4, 0.5)
    assert notebook.value("parts[0] is first and len(first) == 1 << 20")
    assert "over 16 MiB" in notebook.execute("best['state'][1].sum()").evalue


def test_keep_takes_the_whole_container(notebook):
    notebook.run("run = Run(build(), [1])")
    reset(notebook, "--keep run")
    assert notebook.value("run.model.weight.is_cuda")


def test_an_offloaded_model_waits_off_the_card(notebook, card):
    notebook.run("""
model = build(2048); optimizer = torch.optim.SGD(model.parameters()); other = build()
row = model.weight[0].tolist()
def where(): return model.weight.device.type""")
    reset(notebook, "--offload model other")
    notebook.run("%gpu\nlen(row)")
    reset(notebook)
    crash(notebook)
    assert notebook.value("afresh.isolated(where)()") == "cuda"
    assert notebook.run("%%cpu\nprint(where())").stdout == "cpu\n"
    assert card.used() == [0]
    assert notebook.value("where(), model.weight[0].tolist() == row") == ("cuda", True)
    assert notebook.value("optimizer.param_groups[0]['params'][0] is model.weight")
    assert card.used()[0] > 16 * MIB
    assert {"model", "optimizer"} <= set(reset(notebook)["released"])
    assert notebook.value("type(other).__name__") == "Linear"


def test_offloading_in_a_loop(notebook, card):
    notebook.run("""
model, places = build(), []
for turn in range(2):
    %reset_gpu --offload model --quiet
    places += [torch.cuda.is_initialized()]
    places += [model.weight.is_cuda]""")
    assert notebook.value("places") == [False, True] * 2


def test_a_full_card_loses_no_offloaded_model(notebook):
    notebook.run("model = build(8192)")
    reset(notebook, "--offload model")
    notebook.run("hog = torch.empty(torch.cuda.mem_get_info()[0] // 4 - (16 << 20), device=0)")
    failed = notebook.execute("ran = model")
    assert failed.ename == "OffloadError" and "Nothing is lost" in failed.evalue
    notebook.run("del hog; torch.cuda.empty_cache()")
    assert notebook.value("model.weight.is_cuda, 'ran' in dir()") == (True, False)
    notebook.run("del model")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--offload nothing", "--offload's name 'nothing' is not defined"),
        ("--offload model --keep model", "model is in --keep and --offload"),
        ("--offload model --keep optimizer", "model shares weights with optimizer"),
        ("--offload wired", "wired cannot be offloaded: it holds a socket"),
    ],
)
def test_a_refused_offload_changes_nothing(notebook, options, why):
    notebook.run("""
model = build(); optimizer = torch.optim.SGD(model.parameters())
wired = build(); wired.link = socket.socket()
before = id(model)""")
    assert why in notebook.execute(f"%reset_gpu {options}").evalue
    notebook.run("%reset_gpu --offload model --dry-run")
    assert notebook.value("id(model) == before")


def test_an_offloaded_model_keeps_what_its_parts_pickling_leaves_out(notebook):
    notebook.run("""
import random
class Dice(random.Random): pass
model = build(); model.dice = Dice(1); model.dice.sides = 6""")
    reset(notebook, "--offload model")
    assert notebook.value("model.dice.sides, model.dice.random() == Dice(1).random()") == (6, True)
