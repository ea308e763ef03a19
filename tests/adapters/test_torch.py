"""PyTorch across resets, on the CPU. test_torch_cuda.py has its side on a card."""

import pytest

from frameworks import assert_training_goes_on, crash, reset, shared_kernel

notebook = shared_kernel("import afresh, numpy as np, torch\nfrom torch import nn")

TRAINING = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.norm = nn.GRU(4, 4), nn.BatchNorm1d(4)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight

    def forward(self, x):
        x = nn.functional.dropout(self.norm(self.first(self.rnn(x)[0])))
        return self.second(x)

def start():
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

def step():
    model(torch.randn(8, 4)).square().mean().backward()  # gradients accumulate
    optimizer.step()
    schedule.step()
    return [value.tolist() for value in model.state_dict().values()]
"""


@pytest.fixture
def unclean(notebook):
    """What the test makes is not in the host, so it has to be carried."""
    notebook.make_unclean()
    return notebook


def test_an_unchanged_tensor_is_not_copied_and_a_changed_one_is_patched(notebook):
    notebook.run("big = torch.arange(1 << 24, dtype=torch.int32)")
    assert notebook.status()["clean"]
    notebook.make_unclean()
    notebook.run("half = big[1 << 23:]; big[-1] = -7")
    assert reset(notebook)["copied"] < 8 << 20
    notebook.run("half[0] = -1")
    assert notebook.value("big[[5, 1 << 23, -1]].tolist()") == [5, -1, -7]
    notebook.run("del big, half")


@pytest.mark.parametrize("event", [reset, crash])
def test_tensors_keep_their_views_gradients_and_types(unclean, event):
    unclean.run("""
base = torch.arange(12.).reshape(3, 4); column = base.T[1]
array = np.arange(6.); shared = torch.from_numpy(array[2:])
owner = torch.zeros(3); lent = owner.numpy()
weight = nn.Parameter(torch.ones(2)); weight.note = "mine"
weight.register_hook(lambda gradient: gradient * 10)
loss = (weight * 3).sum(); loss.backward()
odd = [
    torch.ones(2, dtype=torch.bfloat16), torch.tensor([1j]).conj(), torch.empty(0, 3),
    torch.eye(2).to_sparse(), torch.tensor(True), torch.ones(1).expand(5),
    torch.empty(2, device="meta"), nn.Parameter(torch.eye(2).to_sparse()), nn.LazyLinear(2),
    torch.Size([1]), torch.float16, torch.device("cpu"), nn.Linear(1, 1, device="meta"),
]
shown = repr(odd)
generator = torch.Generator().manual_seed(3)
""")
    event(unclean)
    unclean.run("column[0] = -1; shared[0] = -2; lent[1] = -3; weight.sum().backward()")
    assert unclean.value("[float(x) for x in (base[0, 1], array[2], owner[1])]") == [-1, -2, -3]
    assert unclean.value("(weight.grad.tolist(), weight.note, loss.item())") == (
        [40, 40],
        "mine",
        6,
    )
    assert unclean.value("type(weight) is nn.Parameter")
    assert unclean.value("repr(odd)") == unclean.value("shown")
    draw = "torch.rand(1, generator={}).item()".format
    assert unclean.value(draw("generator")) == unclean.value(
        draw("torch.Generator().manual_seed(3)")
    )


def test_an_optimizer_goes_on_training_a_parametrized_model(notebook):
    notebook.run("""
normed = nn.utils.parametrizations.weight_norm(nn.Linear(2, 1))
descent = torch.optim.SGD(normed.parameters(), 0.01)
def descend():
    descent.zero_grad()
    (loss := (normed(torch.ones(2)) - 5).square()).backward()
    descent.step()
    return loss.item()""")
    notebook.make_unclean()
    before = notebook.value("descend()")
    assert not reset(notebook)["stale"]
    losses = notebook.value("[descend(), descend()]")
    assert before > losses[0] > losses[1]
    notebook.run("nn.utils.parametrize.remove_parametrizations(normed, 'weight')")
    assert notebook.value("type(normed) is nn.Linear")
    notebook.run("del normed, descent")


def test_losing_an_autograd_graph_is_reported(unclean):
    unclean.run("doubled = torch.ones(2, requires_grad=True) * 2")
    assert "autograd" in reset(unclean)["moved"]["doubled"]
    for _ in range(2):
        assert unclean.value("doubled.tolist(), doubled.requires_grad") == ([2, 2], True)
        error = unclean.execute("(doubled * torch.ones(2, requires_grad=True)).sum().backward()")
        assert "computed before a reset" in error.evalue
        reset(unclean)


def test_no_way_of_asking_passes_over_a_lost_graph(unclean):
    unclean.run("""
weight = torch.ones(2, 2, requires_grad=True); penalty = weight.square().sum()
ragged = torch.nested.as_nested_tensor([weight * 2, weight[:1]], layout=torch.jagged)
grad = torch.autograd.grad""")
    for _ in range(2):
        assert not reset(unclean)["left"]
        for asking in (
            "grad(weight.sum() + penalty, weight)",
            "grad(penalty * 2, weight, allow_unused=True)",
            "grad(weight.sum() + penalty, [penalty, weight])",
            "(weight.sum() + penalty).backward(inputs=[weight])",
            "(weight.sum() + ragged.values().sum()).backward()",
        ):
            assert "computed before a reset" in unclean.execute(asking).evalue
        assert unclean.value("grad(penalty * 3, penalty)[0].item()") == 3
        assert unclean.value("grad((since := penalty * 2) * 4, since)[0].item()") == 4
        assert unclean.value("grad(weight.sum() * 5, weight)[0].max().item()") == 5
        unclean.make_unclean()
    unclean.run("del weight, penalty, ragged, since")


def test_shared_memory_is_shared_again_but_not_with_the_host(notebook):
    notebook.run("counts = torch.zeros(4).share_memory_(); first = counts[:1]")
    for count in (1, 2):
        notebook.run("first += 1")
        reset(notebook)
        assert notebook.value("(counts.is_shared(), counts[0].item())") == (True, count)
    notebook.run("del counts, first")
    reset(notebook)


def test_a_loader_outlives_its_workers(notebook):
    notebook.run("""
loader = torch.utils.data.DataLoader(range(8), num_workers=1, persistent_workers=True)
total = sum(batch.item() for batch in loader)
""")
    assert reset(notebook)["ended"]
    assert notebook.value("sum(batch.item() for batch in loader)") == 28
    notebook.run("del loader")


AUGMENTED = """
import random
shared = np.random.default_rng()

class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        drawn = torch.rand(1).item(), random.random(), np.random.rand()
        own = self.own.random(), shared.random() + torch.utils.data.get_worker_info().id
        return str((index, torch.utils.data.get_worker_info().seed)), (*drawn, *own)

def prepare(_):
    worker = torch.utils.data.get_worker_info()
    worker.dataset.own = np.random.default_rng(worker.seed + 1)

def begin():
    torch.manual_seed(0)
    shared.bit_generator.state = np.random.PCG64(0).state
    options = dict(num_workers=2, persistent_workers=True, worker_init_fn=prepare)
    options["multiprocessing_context"] = "fork"
    return torch.utils.data.DataLoader(Noisy(), shuffle=True, collate_fn=list, **options), []

def epoch(length=6):
    rows.extend(row for _, [row] in zip(range(length), loader))
    rows.append(("main", (torch.rand(1).item(),)))
"""


def test_the_random_streams_of_persistent_workers_go_on(notebook):
    notebook.run(AUGMENTED)
    runs = []
    for events in [None] * 3, [reset] * 3, [crash, reset, crash], [crash, reset, crash]:
        notebook.run("loader, rows = begin(); epoch()")
        for event, length in zip(events, [1, 6, 6], strict=True):  # one ends with batches under way
            if event:
                event(notebook)
            notebook.run(f"epoch({length})")
        runs.append(notebook.value("rows"))
    notebook.run("del loader")
    assert runs[1] == runs[0]
    # A crash takes the workers' states with it.
    numbers = [number for _, drawn in runs[2] for number in drawn]
    assert runs[3] == runs[2] and len(set(numbers)) == len(numbers)


def test_compiled_code_survives(unclean):
    unclean.run("""
@torch.compile(backend="eager")
def double(x):
    return x * 2
compiled = torch.compile(nn.Linear(2, 1), backend="eager")
before = double(compiled(torch.ones(2))).item()
""")
    assert not {"double", "compiled"} & set(reset(unclean)["released"])
    assert unclean.value("double(compiled(torch.ones(2))).item() == before")
    unclean.run("del double, compiled")


def test_settings_are_carried(unclean):
    unclean.run("""
def configure(on):
    torch.set_default_dtype(torch.float64 if on else torch.float32)
    torch.set_float32_matmul_precision("medium" if on else "highest")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = on, not on
    torch.use_deterministic_algorithms(on)
    torch.set_num_threads(3 if on else 1)
    torch.set_grad_enabled(not on)
    torch.backends.mkldnn.deterministic, torch.backends.cudnn.benchmark_limit = on, 3 if on else 10
    torch.backends.quantized.engine = torch.backends.quantized.supported_engines[0 if on else -1]
    torch.backends.mha.set_fastpath_enabled(not on); torch.set_warn_always(on)
    torch.utils.deterministic.fill_uninitialized_memory = not on
    torch.__future__.set_swap_module_params_on_conversion(on)
    import torch._dynamo as dynamo, torch._inductor.config as inductor
    dynamo.config.suppress_errors = inductor.triton.cudagraphs = on
    torch.compiler.set_stance("force_eager" if on else "default")

def settings():
    return str([
        torch.get_default_dtype(), torch.get_float32_matmul_precision(), torch.is_grad_enabled(),
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32, torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(), torch.get_rng_state().tolist(),
        torch.backends.mkldnn.deterministic, torch.backends.cudnn.benchmark_limit,
        torch.backends.quantized.engine, torch.backends.mha.get_fastpath_enabled(),
        torch.is_warn_always_enabled(), torch.utils.deterministic.fill_uninitialized_memory,
        torch.__future__.get_swap_module_params_on_conversion(), torch._dynamo.eval_frame._stance,
        torch._dynamo.config.suppress_errors, torch._inductor.config.triton.cudagraphs,
    ])
""")
    for on in (True, False):
        unclean.run(f"configure({on}); torch.rand(3)")
        before = unclean.value("settings()")
        reset(unclean)
        assert unclean.value("settings()") == before
        unclean.make_unclean()


def test_training_on_the_cpu_goes_on(unclean):
    unclean.run(TRAINING)
    assert_training_goes_on(unclean, "model, optimizer, schedule")
    unclean.make_unclean()
    unclean.run("step()")
    assert not {"model", "optimizer", "schedule"} & set(reset(unclean)["released"])


def test_a_new_hook_does_not_replace_a_carried_one(notebook):
    notebook.make_unclean()
    hook = "layer.register_forward_hook(lambda *_: seen.append({}));".format
    notebook.run(f"layer, seen = nn.Linear(1, 1), []\n{hook(1)}")
    reset(notebook)
    notebook.run(f"{hook(2)}\nlayer(torch.ones(1));")
    assert notebook.value("seen") == [1, 2]


def test_trials_draw_different_numbers_and_return_models(notebook):
    notebook.run("made = afresh.refit(lambda _: nn.Linear(2, 2), range(2)).values")
    assert notebook.value("made[0].weight.tolist() != made[1].weight.tolist()")


@pytest.mark.parametrize("drawn", [0, 2])
def test_a_dataloaders_iterator_goes_on(kernel, drawn):
    begin = (
        "torch.manual_seed(0)\n"
        "batches = iter(torch.utils.data.DataLoader(range(20), batch_size=3, shuffle=True))"
    )
    rest = "([batch.tolist() for batch in batches], torch.rand(1).item())"
    kernel.run(f"import torch\n{begin}\nfor _ in range({drawn}): next(batches)")
    expected = kernel.value(rest)
    kernel.run(begin)
    kernel.make_unclean()
    kernel.run(f"for _ in range({drawn}): next(batches)\nbatches.note = 'changed'")
    assert not kernel.reset()["released"]
    assert kernel.value(rest) == expected


def test_a_generator_is_released_if_it_has_left_pytorchs_state_changed(kernel):
    kernel.run("import torch")
    kernel.make_unclean()
    kernel.run("""
def quiet():
    with torch.no_grad(): yield
inside, weights = quiet(), torch.nn.Linear(2, 3).parameters()
next(weights), next(inside);
""")
    assert kernel.reset()["released"] == {
        "inside": "it holds a generator that is in a `with` block of torch"
    }
    assert kernel.value("[tuple(weight.shape) for weight in weights]") == [(3,)]


def test_modes_are_carried(unclean):
    for on in (True, False):
        unclean.make_unclean()
        unclean.run(f"""
torch.set_anomaly_enabled({on}, {not on}); torch.set_flush_denormal({on})
torch.set_autocast_dtype("cpu", torch.float16 if {on} else torch.bfloat16)
mode = torch.inference_mode({on}); mode.__enter__()""")
        reset(unclean)
        modes = """{
torch.is_anomaly_enabled(), not torch.is_anomaly_check_nan_enabled(),
torch.get_autocast_dtype("cpu") == torch.float16, (torch.tensor(1e-30) * 1e-10).item() == 0,
torch.is_inference_mode_enabled(), not torch.is_grad_enabled()}"""
        assert unclean.value(modes) == {on}


def test_hooks_on_saved_tensors_go_on(unclean):
    unclean.run("""
from torch.autograd import grad, graph
def scaled(by): return graph.saved_tensors_hooks(lambda t: t.detach() * by, lambda t: t)
def slope(): return grad((x := torch.ones((), requires_grad=True)).square(), x)[0].item()
outer, inner = scaled(2), scaled(3); outer.__enter__(); inner.__enter__()""")
    for hooks, slope in ("inner", 6), ("outer", 4):
        reset(unclean)
        assert unclean.value("slope()") == slope
        unclean.run(f"{hooks}.__exit__()")
        unclean.make_unclean()
    reset(unclean)
    assert unclean.value("slope()") == 2


def test_a_hook_that_cannot_cross_costs_no_other_setting(unclean):
    unclean.run("""
import socket
torch.autograd.graph.saved_tensors_hooks(*[socket.socket().send] * 2).__enter__()
torch.manual_seed(12345)""")
    (problem,) = unclean.reset()["problems"]
    assert "torch.autograd.graph were lost" in problem
    assert unclean.value("torch.initial_seed()") == 12345


def test_inference_tensors_stay_so(unclean):
    unclean.run("""
with torch.inference_mode():
    made = [torch.ones(2), torch.eye(2).to_sparse(), nn.Linear(1, 1).weight]
made.append(torch.ones(2))""")
    reset(unclean)
    assert unclean.value("[tensor.is_inference() for tensor in made]") == [True, True, True, False]
    assert unclean.value("made[1].to_dense().tolist()") == [[1, 0], [0, 1]]


@pytest.mark.parametrize("data", ["weight.data[:2]", "weight.data.half()"])
def test_a_gradient_from_before_the_data_was_replaced_stays(unclean, data):
    unclean.run(f"""
weight = nn.Parameter(torch.arange(3.0))
weight.square().sum().backward()
weight.data, gradient = {data}, weight.grad
expected = repr((weight, gradient))""")
    reset(unclean)
    assert unclean.value("repr((weight, gradient)) == expected and weight.grad is gradient")


def test_a_tensor_stays_on_its_bytearray(unclean):
    unclean.run("raw = bytearray(4); shown = torch.frombuffer(raw, dtype=torch.uint8, offset=2)")
    reset(unclean)
    unclean.run("raw[2] = 7")
    assert unclean.value("shown.tolist()") == [7, 0]


def test_gradients_keep_a_type_of_their_own(unclean):
    unclean.run("""
weight = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
weight.grad_dtype = torch.float32""")
    for total in 2, 4:
        reset(unclean)
        unclean.run("(2 * weight).sum().backward()")
        assert unclean.value("repr(weight.grad)") == f"tensor([{total}., {total}.])"
        unclean.make_unclean()


def test_a_running_profiler_is_released_rather_than_emptied(notebook):
    notebook.run("idle, running = torch.profiler.profile(), torch.profiler.profile()")
    notebook.run("running.start()")
    reset(notebook)
    assert "profiler that was running" in notebook.execute("running.stop()").evalue
    notebook.run("with idle: torch.ones(1)")
    assert notebook.value("len(idle.events())")
