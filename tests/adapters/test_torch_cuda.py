"""The CUDA build of PyTorch across resets, on two simulated cards.

No kernel runs there, so every value is made on the CPU, copied to a card, and copied back.
"""

import pytest

from client import Kernel
from frameworks import crash, reset
from simulated import CONTEXT_SIZE, MIB, SimulatedCard

SET_UP = """
import copy, os, threading, afresh, torch
from torch import nn

def trained():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    step(model, optimizer, schedule)
    return model, optimizer, schedule

def step(model, optimizer, schedule):
    model(torch.arange(32.0).reshape(8, 4).sin()).square().mean().backward()
    optimizer.step()
    schedule.step()
    return [value.tolist() for value in model.state_dict().values()]

def move(device, model, optimizer):
    model.to(device)
    for state in optimizer.state.values():
        for name in "exp_avg", "exp_avg_sq":
            state[name] = state[name].to(device)

def raw(tensor):
    "Its whole storage, which is one plain copy."
    return bytes(tensor.untyped_storage().cpu().tolist())
"""


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    return SimulatedCard(tmp_path_factory.mktemp("cards"), cards=2)


@pytest.fixture(scope="module")
def shared(tmp_path_factory, cards):
    kernel = Kernel(tmp_path_factory.mktemp("notebook"), env=cards.env)
    try:
        kernel.run(SET_UP + "first_names = {*dir(), 'first_names'}")
        yield kernel
    finally:
        kernel.stop(now=True)


@pytest.fixture
def notebook(shared):
    yield shared
    shared.run("""
for name in {*dir()} - first_names:
    globals().pop(name) if name[0] != "_" else None
%reset_gpu --device 0 1
for card in 0, 1:
    torch.cuda.set_per_process_memory_fraction(1.0, card)
torch.cuda.set_device(0)
%reset_gpu""")


def test_small_tensors_are_moved_and_the_rest_is_released(notebook, cards):
    notebook.run("""
losses = {"train": [torch.tensor(0.5).cuda()]}
large = torch.empty(5 << 20, device="cuda:1")
many = [torch.empty(1 << 20, device="cuda") for _ in range(5)]
tiny = nn.Linear(1, 1).cuda(); sgd = torch.optim.SGD(tiny.parameters()); holder = [tiny]
""")
    assert min(cards.used()) > CONTEXT_SIZE
    report = reset(notebook)
    assert cards.used() == [0, 0] and notebook.status()["clean"]
    assert report["moved"] == {"losses": "to CPU tensors"}
    assert set(report["released"]) == {"large", "tiny", "sgd"}
    assert set(report["lost_parts"]) == {"many", "holder"}
    assert notebook.value("repr(losses)") == "{'train': [tensor(0.5000)]}"


def test_a_crash_frees_the_cards_and_loses_only_what_was_on_them(notebook, cards):
    notebook.run("small, log = torch.ones(1).cuda(), [1]; model = nn.Linear(2, 2).to('cuda:1')")
    crash(notebook)
    assert cards.used() == [0, 0] and notebook.value("log") == [1]
    assert set(notebook.status()["last_reset"]["released"]) == {"small", "model"}
    assert notebook.value("torch.arange(3).cuda().tolist()") == [0, 1, 2]


def test_training_goes_on_after_a_stay_on_the_card(notebook, cards):
    notebook.run("""
expected = step(*trained())
model, optimizer, schedule = trained()
move("cuda:1", model, optimizer)
layer = model[0]""")
    for _ in range(2):
        report = reset(notebook, "--keep model optimizer schedule")
        assert not report["released"]
        assert cards.used()[0] == 0 < cards.used()[1]
    notebook.run("""
weight = model[0].weight
moments = [state["exp_avg"] for state in optimizer.state.values()]
tensors = [*model.parameters(), *model.buffers(), weight.grad, *moments]
assert {str(tensor.device) for tensor in tensors} == {"cuda:1"}
assert layer is model[0] and weight is model[2].weight is optimizer.param_groups[0]["params"][0]
move("cpu", model, optimizer)""")
    assert notebook.value("step(model, optimizer, schedule)") == notebook.value("expected")


def test_kept_views_share_their_storage_again(notebook):
    notebook.run("""
base = torch.arange(24.0).reshape(4, 6).cuda()
views = [base[2], base.T, base[::2, 1:], base.view(torch.int32), base[0, :1].expand(3)]
layouts = lambda: [(v.shape, v.stride(), v.storage_offset(), v.dtype) for v in views]
before = layouts()""")
    reset(notebook, "--keep base views")
    notebook.run("views[0].copy_(torch.full((6,), -1.0))")
    assert notebook.value("base.cpu()[1:3, 0].tolist(), layouts() == before") == ([6, -1], True)
    assert notebook.value("len({v.untyped_storage().data_ptr() for v in [base, *views]})") == 1


@pytest.mark.parametrize("options", ["", "--keep tensors"])
def test_every_type_keeps_its_bits(notebook, options):
    notebook.run("""
types = "float16 bfloat16 float8_e4m3fn float8_e5m2 float64 complex64 int8 int64 bool".split()
originals = [torch.linspace(-3, 3, 9).to(getattr(torch, name)) for name in types]
tensors = [tensor.cuda() for tensor in originals]""")
    reset(notebook, options)
    notebook.run(
        "assert [(t.dtype, raw(t)) for t in tensors] == [(t.dtype, raw(t)) for t in originals]"
    )
    assert notebook.value("{tensor.is_cuda for tensor in tensors}") == {bool(options)}


def test_a_kept_model_stays_whole_on_the_cpu_if_the_card_has_no_room(notebook, cards):
    notebook.run("""
reference = nn.Linear(2048, 2048); kept = copy.deepcopy(reference).cuda()
torch.cuda.set_per_process_memory_fraction(0.001)""")
    [problem] = notebook.reset("--keep kept")["problems"]
    assert "out of memory" in problem
    assert notebook.value("torch.equal(kept.weight, reference.weight), kept.bias.is_cpu") == (1, 1)


STATES = "[state.tolist() for state in torch.cuda.get_rng_state_all()]"


@pytest.mark.parametrize("event", [reset, crash])
def test_the_default_generators_go_on(notebook, cards, event):
    notebook.run("torch.cuda.manual_seed_all(3); torch.rand(9999, device='cuda:1');")
    before = notebook.value(STATES)
    assert before[0] != before[1]
    for _ in range(2):  # the second context never starts CUDA, and still hands them on
        event(notebook)
        assert cards.used() == [0, 0]
    assert notebook.value(STATES) == before


def test_a_later_seed_wins_over_the_carried_state(notebook):
    notebook.run("torch.manual_seed(5); torch.cuda.init()")
    expected = notebook.value(STATES)
    notebook.run("torch.rand(9999, device='cuda');")
    reset(notebook)
    notebook.run("torch.manual_seed(5)")
    assert notebook.value(STATES) == expected


def test_a_generator_of_ones_own_goes_on(notebook, cards):
    notebook.run("""
own = torch.Generator("cuda:1").manual_seed(4)
def draw():
    torch.rand(9999, device="cuda:1", generator=own)
    return own.get_state().tolist(), str(own.device)
expected, states = [draw() for _ in range(3)], []
own.manual_seed(4); states.append(draw())""")
    for options in "", "--keep own":
        assert not reset(notebook, options)["released"]
        assert options or cards.used() == [0, 0]
        notebook.run("states.append(draw())")
    assert notebook.value("states == expected and states[1] != states[2]")


def test_a_kept_scaler_goes_on_in_the_middle_of_a_step(notebook):
    notebook.run("""
model = nn.Linear(1, 1).cuda()
optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler(init_scale=8)
scaler.scale(model(torch.ones(1).cuda()).sum()).backward()
scaler.unscale_(optimizer)""")
    assert not reset(notebook, "--keep model optimizer scaler")["released"]
    assert "already been called" in notebook.execute("scaler.unscale_(optimizer)").evalue
    notebook.run("scaler.step(optimizer); scaler.update()")
    assert notebook.value("scaler.get_scale()") == 8


WHERE = "torch.ones(1).cuda().device.index"


@pytest.mark.parametrize("event", [reset, crash])
def test_cuda_still_means_the_chosen_card(notebook, cards, event):
    notebook.run("torch.cuda.set_device(1)")
    for _ in range(2):
        event(notebook)
        assert notebook.value("torch.cuda.current_device()") == 1
        assert notebook.status()["clean"] and cards.used() == [0, 0]
    assert notebook.value(WHERE) == 1 and cards.used()[0] == 0


@pytest.mark.parametrize(
    "first_use",
    [
        "t = threading.Thread(target=torch.cuda.init); t.start(); t.join()",
        "with torch.cuda.device(0): assert torch.ones(1).cuda().device.index == 0",
        "torch.ones(1).to('cuda:0');",
    ],
    ids=["in a thread", "in a block", "on another card"],
)
def test_the_chosen_card_outlasts_any_first_use(notebook, first_use):
    notebook.run("torch.cuda.set_device(1)\n%reset_gpu")
    notebook.run(first_use)
    assert notebook.value(WHERE) == 1


def test_a_new_choice_wins_and_a_card_that_has_gone_is_not_chosen(notebook):
    notebook.run("torch.cuda.set_device(1)\n%reset_gpu\ntorch.cuda.set_device(0)\n%reset_gpu")
    assert notebook.value(WHERE) == 0
    notebook.run("torch.cuda.set_device(1)")
    assert notebook.value(f"afresh.refit(lambda _: {WHERE}, [0]).values") == [1]
    assert notebook.value(f"afresh.refit(lambda _: {WHERE}, [0, 1], jobs=2).values") == [0, 0]
    reset(notebook, "--device 1")
    assert notebook.value(WHERE) == 0


@pytest.mark.parametrize("event", [reset, crash])
def test_a_memory_limit_holds_on(notebook, cards, event):
    notebook.run("torch.cuda.set_per_process_memory_fraction(0.25, 1)")
    event(notebook)
    assert cards.used() == [0, 0]
    take = f"torch.empty({2048 * MIB}, dtype=torch.uint8, device='cuda:{{}}');".format
    notebook.run(take(0))
    assert notebook.execute(take(1)).ename == "OutOfMemoryError"


def test_no_handle_crosses(notebook, cards):
    notebook.run("""
stream, event, pool = torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.MemPool()
event.record(stream)
current, generic, graph = torch.cuda.current_stream(), torch.Stream("cuda"), torch.cuda.CUDAGraph()
storage = torch.ones(1).cuda().untyped_storage()""")
    handles = {"stream", "event", "pool", "current", "generic", "graph", "storage"}
    assert set(reset(notebook)["released"]) == handles
    assert cards.used() == [0, 0]


@pytest.mark.parametrize("settings", [{}, {"STANDIN_PINNED_FORKS": "1"}], ids=["absent", "shared"])
def test_pinned_tensors_never_show_what_a_crashed_cell_wrote(start_kernel, tmp_path, settings):
    kernel = start_kernel(env=SimulatedCard(tmp_path, **settings).env)
    kernel.run("import os, torch\nstaged = torch.arange(4.0).pin_memory()")
    reset(kernel)
    assert kernel.value("staged.tolist()") == [0, 1, 2, 3]
    kernel.run("staged, plain = staged.pin_memory(), staged.clone()")
    assert kernel.execute("staged[0] = plain[0] = 9; os.abort()").ename == "ContextDied"
    assert kernel.value("plain.tolist()") == [0, 1, 2, 3]
    assert kernel.execute("staged").ename == "NameError"


MODULE = """
import torch
MEAN, COUNT, _model = torch.arange(3.0).cuda(), torch.zeros(1).cuda(), None
def get():
    global _model
    if _model is None: _model = torch.nn.Linear(2, 2).cuda()
    return _model
"""


@pytest.mark.parametrize("event", [reset, crash])
def test_a_modules_small_tensors_stay_and_its_model_is_built_again(start_kernel, tmp_path, event):
    kernel = start_kernel(env=SimulatedCard(tmp_path).env)
    (kernel.folder / "m.py").write_text(MODULE)
    kernel.run("import torch")
    kernel.run("import m; m.COUNT.copy_(torch.ones(1)); runs = dict(best=m.get())")
    event(kernel)
    report = kernel.status()["last_reset"]
    # What was written to a device array is lost with a context that has crashed.
    assert sorted(report["released"]) == ["m.COUNT"] * (event is crash)
    assert "m.MEAN" in report["notes"][0] and list(report["emptied"]) == ["m._model"]
    assert kernel.value("m.MEAN.tolist(), m.MEAN.is_cuda, m.get().in_features") == ([0, 1, 2], 1, 2)
    if event is reset:
        assert kernel.value("m.COUNT.tolist()") == [1]
    error = kernel.execute("runs['best'].eval()").evalue
    assert "runs['best'] held" in error and ("--keep runs" in error) == (event is reset)
