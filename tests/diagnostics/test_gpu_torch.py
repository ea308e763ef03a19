"""Hints, %gpu, %%cpu, %park_gpu, --device and sweeps, with PyTorch on two simulated cards."""

import contextlib
import os
import subprocess
import sys

import pytest

from client import Kernel, wait_until
from gpu_notebook import rich
from simulated import CONTEXT_SIZE, DEVICE_ASSERT, MIB, SimulatedCard, cuda_build

SET_UP = """
import copy, os, afresh, torch
from afresh.sharing import checkpoint

def take(mib, device="cuda"):
    return torch.empty(mib << 20, dtype=torch.uint8, device=device)

def same(model, reference):
    pairs = zip(model.parameters(), reference.parameters(), strict=True)
    return all(torch.equal(ours.cpu(), theirs) for ours, theirs in pairs)

reference = torch.nn.Linear(1024, 1024)
"""
NEIGHBOUR = """
import ctypes, sys
cuda, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
size = ctypes.c_size_t(int(sys.argv[1]) << 20)
print(cuda.cuInit(0) or cuda.cuMemAlloc_v2(ctypes.byref(address), size), flush=True)
input()
"""
MODEL = """
model, loss = copy.deepcopy(reference).cuda(), torch.tensor([1.0, 2.0]).cuda()
optimizer, log = torch.optim.SGD(model.parameters(), 0.1), [1]
"""
INTACT = """
assert model.weight.is_cuda and same(model, reference) and loss.is_cuda and loss.tolist() == [1, 2]
assert optimizer.param_groups[0]["params"][0] is model.weight
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cards")
    cards = SimulatedCard(folder, cards=2, AFRESH_SAMPLE_SECONDS="0.05")
    kernel = Kernel(folder, env=cards.env)
    try:
        kernel.run(SET_UP + "first_environment, first_names = dict(os.environ), {*dir()}")
        yield cards, kernel
    finally:
        kernel.stop(now=True)


@pytest.fixture
def cards(shared):
    return shared[0]


@pytest.fixture
def notebook(shared):
    """With nothing on the cards, and no hint shown yet."""
    kernel = shared[1]
    yield kernel
    kernel.run("""
%park_gpu --idle 0
for name in {*dir()} - first_names - {"first_names", "first_environment"}:
    globals().pop(name) if name == "_parked_models" or name[0] != "_" else None
os.environ.clear(), os.environ.update(first_environment)
afresh.diagnostics.hint.state.shown.clear()
%reset_gpu""")


@contextlib.contextmanager
def neighbour(cards, mib):
    """Someone else's process, on the first card."""
    command, pipe = [sys.executable, "-c", NEIGHBOUR, str(mib)], subprocess.PIPE
    with subprocess.Popen(command, env=os.environ | cards.env, stdin=pipe, stdout=pipe) as process:
        try:
            assert process.stdout.readline() == b"0\n"
            yield process
        finally:
            process.kill()


def out_of_memory(kernel, cell):
    result = kernel.execute(cell)
    assert result.ename == "OutOfMemoryError", result.traceback
    return result.text


def await_sample(kernel, mib):
    latest = "afresh.gpu.history.read().samples[0][-1].own"
    wait_until(lambda: kernel.value(latest) == mib * MIB + CONTEXT_SIZE)


STEP = "activations = [take(100) for _ in range(50)]"


@pytest.mark.parametrize(
    ("earlier", "cell", "remedy"),
    [
        ("old = take(2000)", STEP, " GiB (old 2.0 GiB). Run %reset_gpu"),
        ("", "take(5000)", "more than the whole card, so no reset will help"),
        ("", "take(3900)", "One huge array"),
        ("", STEP, "This cell needs too much by itself"),
        ("elsewhere = take(2000, 'cuda:1')", STEP, "This cell needs too much by itself"),
        (
            "",
            f"net = torch.nn.Embedding(300_000, 1024, device='cuda')\n{STEP}",
            "net holds 1.1 GiB",
        ),
    ],
    ids=["earlier", "over the card", "huge input", "one step", "another card", "model"],
)
def test_the_remedy_fits_the_cause(notebook, earlier, cell, remedy):
    notebook.run(earlier)
    text = out_of_memory(notebook, cell)
    assert remedy in text and "On GPU 0 (Stand-in)" in text
    assert ("Run %reset_gpu" in text) == ("(old" in remedy)


def test_memory_that_pytorch_had_cached_is_not_blamed_on_earlier_cells(notebook):
    notebook.run("take(3000);")
    await_sample(notebook, 3000)
    assert "This cell needs too much by itself" in out_of_memory(notebook, STEP)


def test_memory_that_no_variable_holds_is_traced_to_earlier_cells(notebook):
    notebook.run("torch.cuda.caching_allocator_alloc(2000 << 20);")
    await_sample(notebook, 2000)
    assert "Earlier cells hold 2.2 GiB. Run %reset_gpu" in out_of_memory(notebook, STEP)


def test_another_process_is_named_with_a_card_that_has_room(notebook, cards):
    with neighbour(cards, 3500) as process:
        text = out_of_memory(notebook, "take(1000)")
        assert "asking for 1000.0 MiB" in text and f"pid {process.pid} (" in text
        assert "A reset cannot free" in text and "%reset_gpu --device 1." in text
        notebook.run("%reset_gpu --device 1\nfits = take(1000)")
        assert cards.used() == [3500 * MIB, 1000 * MIB + CONTEXT_SIZE]


def test_the_hint_is_about_the_card_that_was_full(notebook):
    notebook.run("%reset_gpu --device 1 0\nlarger = take(3500, 'cuda:0')")
    text = out_of_memory(notebook, "small = take(10, 'cuda:1'); take(5000, 'cuda:1')")
    assert "On GPU 0 (Stand-in), 310.0 MiB of 4.0 GiB" in text


def test_a_hint_changes_nothing_shows_once_and_can_be_turned_off(notebook):
    notebook.run("%config GpuMagics.hints = False\n%reset_gpu")
    plain = notebook.execute("take(5000)")
    notebook.run("%config GpuMagics.hints = True")
    hinted = notebook.execute("take(5000)")
    assert plain.text == "" and "Out of GPU memory" in hinted.text
    assert (hinted.ename, hinted.evalue) == (plain.ename, plain.evalue)
    kinds = [message["msg_type"] for message in hinted.messages]
    assert kinds.index("error") < kinds.index("display_data")
    notebook.reset()
    assert out_of_memory(notebook, "take(5000)") == ""


def test_a_sticky_error_is_explained_once_and_a_reset_cures_it(notebook, cards):
    for _ in range(2):
        notebook.run(f"{MODEL}\n{DEVICE_ASSERT}")
        failed = notebook.execute("loss.cpu()")
        assert "device-side assert triggered" in failed.evalue
        assert "every later GPU call will fail until %reset_gpu" in failed.text
        again = notebook.execute("loss.cpu()")
        assert again.ename == failed.ename and again.text == ""

        report = notebook.run("%reset_gpu").text
        assert "loss (it holds a Tensor that cannot be read after a sticky CUDA error)" in report
        assert all(line.startswith("  ") for line in report.splitlines()[1:])
        assert "sticky CUDA error" in notebook.execute("loss").evalue
        assert cards.used() == [0, 0] and notebook.value("log") == [1]


def test_gpu_shows_each_cards_share_and_the_variables(notebook):
    notebook.run(f"{MODEL}\nbatch = take(500, 'cuda:1')")
    shown = notebook.run("%gpu")
    text = " ".join(shown.text.split())
    assert "GPU 1 (Stand-in): 800.0 MiB of 4.0 GiB in use" in text
    assert (
        "This context 800.0 MiB" in text and "batch 500.0 MiB Tensor model 4.0 MiB Linear" in text
    )
    assert "500.0 MiB" in rich(shown, "text/html")


def test_a_cpu_cell_gets_the_models_values_and_leaves_it_on_its_card(notebook, cards):
    notebook.run(MODEL + "first = model")
    before = cards.used()
    notebook.run("""%%cpu
seen = torch.cuda.is_available(), model.weight.device.type, same(model, reference)
output = model(torch.ones(1024)).detach()""")
    assert notebook.value("seen") == (False, "cpu", True) and cards.used() == before
    notebook.run(
        INTACT + "assert model is first and torch.equal(output, reference(torch.ones(1024)))"
    )


def test_a_cpu_cell_is_quiet_with_the_cuda_build_of_jax(start_kernel, tmp_path):
    env = SimulatedCard(tmp_path).env | {"PYTHONPATH": cuda_build("jax"), "LD_PRELOAD": ""}
    kernel = start_kernel(env=env)
    cell = "%%cpu\nimport jax\nfound = jax.default_backend(), float(jax.numpy.arange(4).sum())"
    for set_up in "", "import jax", "jax.config.update('jax_platforms', 'cuda')":
        kernel.run(f"{set_up}\nfound = None")
        assert kernel.run(cell).stderr == "" and kernel.value("found") == ("cpu", 6)
    assert kernel.value("jax.config.jax_platforms") == "cuda"


@pytest.mark.parametrize("method", ["checkpoint", "reset"])
def test_parking_frees_the_card_and_waits_for_room(notebook, cards, method):
    notebook.run("%env STANDIN_CHECKPOINT=1" if method == "checkpoint" else "")
    notebook.run(MODEL)
    context = notebook.status()["context_pid"]
    assert method in notebook.run("%park_gpu").text.partition("(")[0]
    assert cards.used() == [0, 0]
    with neighbour(cards, 4090):
        assert notebook.run("log.append(2); log").text == "[1, 2]"
        refused = notebook.execute("model")
        assert refused.ename == "ParkError" and "nothing is lost" in refused.traceback
    notebook.run(INTACT)
    assert (notebook.status()["context_pid"] == context) == (method == "checkpoint")


def assert_only_the_context_was_lost(notebook, cards, told, why):
    assert f"given up, because {why}" in told and "Parked until a cell needs one: model" in told
    assert cards.used() == [0, 0]
    notebook.run(INTACT + "assert log == [1]")


@pytest.mark.parametrize("call", ["Checkpoint", "Restore", "Unlock"])
def test_the_models_outlast_a_driver_that_fails(notebook, cards, call):
    name = f"cuCheckpointProcess{call}"
    notebook.run(f"%env STANDIN_CHECKPOINT=1\n{MODEL}")
    failed = notebook.execute(f"%env STANDIN_FAIL={name}:2\n%park_gpu")
    if call != "Checkpoint":
        failed = notebook.execute("model")
    why = f"{name} gave CUDA_ERROR_OUT_OF_MEMORY"
    assert_only_the_context_was_lost(notebook, cards, failed.traceback, why)


@pytest.mark.parametrize("call", ["Lock", "Restore"])
def test_one_interrupt_ends_the_wait_for_a_driver_that_hangs(notebook, cards, call):
    notebook.run(f"%env STANDIN_CHECKPOINT=hang in cuCheckpointProcess{call}\n{MODEL}")
    if call == "Restore":
        notebook.run("%park_gpu")
    cell = notebook.send("%park_gpu" if call == "Lock" else "model")
    sign = notebook.folder / "driver/hanging"
    wait_until(sign.exists)
    sign.unlink()
    notebook.manager.interrupt_kernel()
    told = notebook.collect(cell).traceback
    assert_only_the_context_was_lost(notebook, cards, told, "the driver was interrupted")


def test_an_idle_notebook_gets_over_a_hang_and_says_so(notebook, cards):
    notebook.run(f"%env STANDIN_CHECKPOINT=hang in cuCheckpointProcessCheckpoint\n{MODEL}")
    notebook.run("checkpoint.PATIENCE_S = 0\n%park_gpu --idle 0.001")
    wait_until(lambda: cards.used() == [0, 0])
    (notebook.folder / "driver/hanging").unlink()
    told = notebook.run("%park_gpu --idle 0").stderr
    why = "cuCheckpointProcessCheckpoint did not return"
    assert_only_the_context_was_lost(notebook, cards, told, why)


def test_a_context_that_dies_while_parked_leaves_its_models_parked(notebook, cards):
    notebook.run(f"%env STANDIN_CHECKPOINT=1\n{MODEL}")
    notebook.run("%park_gpu")
    with neighbour(cards, 4090):
        notebook.run("log.append(2)")
        assert notebook.execute("os._exit(1)").ename == "ContextDied"
    notebook.run(INTACT + "assert log == [1, 2]")


def test_a_sweep_gives_each_trial_a_card_and_leaves_both_empty(notebook, cards):
    notebook.run("""
def fit(trial):
    model, batch = copy.deepcopy(reference).cuda(), take(trial["mib"])
    mine = lambda device: any(process.pid == os.getpid() for process in device.processes)
    on = [device.index for device in afresh.gpu.devices.reading().devices if mine(device)]
    return on, torch.cuda.device_count(), model.weight.detach()
torch.cuda.is_available()
records = afresh.refit(fit, [{"mib": 3000}, {"mib": 2000}], jobs=2)
assert all(torch.equal(value[2], reference.weight) for value in records.values)""")
    assert notebook.value("[value[:2] for value in records.values]") == [([0], 1), ([1], 1)]
    peaks = notebook.value("[record.gpu_peak for record in records]")
    assert [(peak - CONTEXT_SIZE) // (100 * MIB) for peak in peaks] == [30, 20]
    assert cards.used() == [0, 0]

    notebook.run("""%env CUDA_VISIBLE_DEVICES=1
records = afresh.refit(fit, [{"mib": 6000}], jobs=2, retries=1, shrink="mib")""")
    assert notebook.value("records[0].params, records[0].value[0]") == ({"mib": 3000}, [1])


def test_a_sweep_keeps_to_a_schedulers_cards(start_kernel, tmp_path):
    cards = SimulatedCard(tmp_path, cards=4, CUDA_VISIBLE_DEVICES="3,1")
    kernel = start_kernel(env=cards.env)
    kernel.run("""
import afresh, torch
def fit(_):
    return torch.ones(2).cuda().tolist(), torch.cuda.get_device_properties().uuid.bytes[3]
records = afresh.refit(fit, [0, 1], jobs=2)""")
    assert kernel.value("records.values") == [([1, 1], 3), ([1, 1], 1)]
    assert cards.used() == [0] * 4
