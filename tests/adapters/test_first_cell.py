"""Asking PyTorch about the cards: the answers are plain Python's, and the context stays clean."""

import ast

import pytest

from client import Kernel, ipykernel_spec
from frameworks import reset
from simulated import MIB, SimulatedCard

FIRST_CELL = """
import os, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
"""

ANSWERS = """
cuda = torch.cuda
answers = [cuda.is_available(), cuda.device_count(), torch.accelerator.is_available()]
answers += [cuda.is_initialized(), cuda.get_device_name(), cuda.is_initialized()]
properties = cuda.get_device_properties("cuda:1")
answers += [repr(properties), properties.total_memory, str(properties.uuid), properties.uuid.bytes]
answers += [isinstance(properties, torch._C._CudaDeviceProperties), hasattr(properties, "colour")]
again, other = cuda.get_device_properties(1), cuda.get_device_properties(0)
answers += [again is properties, again.uuid == properties.uuid, other == properties]
answers += [len(torch.accelerator.memory_stats(1)), torch.accelerator.reset_peak_memory_stats(1)]
answers += [cuda.get_device_capability(0), cuda.current_device()]
answers += [cuda.is_bf16_supported(), cuda.is_bf16_supported(including_emulation=False)]
torch.manual_seed(1); cuda.manual_seed_all(2); cuda.empty_cache(); cuda.reset_peak_memory_stats(0)
"""

# Tries each of torch.cuda's functions, each in a fork so that all meet the same state.
EVERY_FUNCTION = """
import inspect, os, pickle, re, sys, torch, warnings
warnings.simplefilter("ignore")

def outcome(name):
    torch.cuda.get_device_name()
    torch.cuda.manual_seed_all(5)
    assert "afresh" not in sys.modules or not torch.cuda._initialized
    function = getattr(torch.cuda, name)
    try:
        shown = repr(function(*[0] * ("device" in inspect.signature(function).parameters)))
    except Exception as error:
        shown = type(error).__name__
    return re.sub("0x[0-9a-f]+|[0-9]{12,}", "an address", shown), torch.cuda.is_initialized()

def in_fork(name):
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        if "afresh" in sys.modules:
            sys.modules["afresh.process.snapshots"]._worker_pid = os.getpid()  # so it asks aside
        try:
            os.write(writing, pickle.dumps(outcome(name)))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as reply:
        said = reply.read()
    os.waitpid(pid, 0)
    return pickle.loads(said) if said else "died"

def takes_no_more(function):
    parameters = inspect.signature(function).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty]
    return required in ([], ["device"])

public = {name: getattr(torch.cuda, name) for name in torch.cuda.__all__ if name[:4] != "seed"}
names = [name for name, f in public.items() if inspect.isfunction(f) and takes_no_more(f)]
outcomes = {name: in_fork(name) for name in names}
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return SimulatedCard(tmp_path_factory.mktemp("card"), cards=2, STANDIN_ARCHITECTURE="75")


@pytest.fixture(scope="module")
def imported(tmp_path_factory, card):
    kernel = Kernel(tmp_path_factory.mktemp("notebook"), env=card.env)
    try:
        kernel.run("import os, torch")
        yield kernel
    finally:
        kernel.stop(now=True)


@pytest.fixture
def notebook(imported):
    """As it is straight after the import."""
    imported.run("%env CUDA_VISIBLE_DEVICES=0\ndel os.environ['CUDA_VISIBLE_DEVICES']\n%reset_gpu")
    assert imported.status()["clean"]
    return imported


def in_plain_python(card, code, expression):
    return ast.literal_eval(card.python(f"import os, torch\n{code}\nprint(repr(({expression})))"))


def test_the_answers_are_pytorchs_own(notebook, card):
    code = ANSWERS + "answers += [cuda.memory_reserved(1), cuda.max_memory_allocated(1)]"
    notebook.run(code)
    assert notebook.status()["why_not_clean"] is None
    assert "libnvidia-ml" not in notebook.value("open('/proc/self/maps').read()")
    assert card.used() == [0, 0]
    later = "answers, cuda.initial_seed(), properties == cuda.get_device_properties(1)"
    assert notebook.value(later) == in_plain_python(card, code, later)
    assert "properties" not in reset(notebook)["released"]


def test_the_rest_of_torch_cuda_cannot_tell(notebook, card):
    notebook.run(EVERY_FUNCTION)
    expected = in_plain_python(card, EVERY_FUNCTION, "outcomes")
    assert len(expected) > 40 and expected["initial_seed"] == ("5", True)
    assert notebook.value("outcomes") == expected


SEEN = "torch.cuda.device_count(), torch.cuda.get_device_properties(0).pci_bus_id"
CHOOSE = "os.environ['CUDA_VISIBLE_DEVICES'] = '1'"


@pytest.mark.parametrize(
    "cells",
    [
        ["torch.cuda.is_available()", CHOOSE],
        ["torch.cuda.device_count()", CHOOSE],  # which asks NVML, and so settles nothing
        ["torch.cuda.device_count()", "os.putenv('CUDA_VISIBLE_DEVICES', '1')"],
        [CHOOSE, "torch.cuda.get_device_name()", "del os.environ['CUDA_VISIBLE_DEVICES']"],
    ],
)
def test_a_later_choice_of_cards_acts_as_in_plain_python(notebook, card, cells):
    for cell in cells:
        notebook.run(cell)
    assert notebook.value(SEEN) == in_plain_python(card, "\n".join(cells), SEEN)


def test_a_reset_takes_up_a_choice_that_came_too_late(notebook):
    notebook.run(FIRST_CELL)
    notebook.run("%env CUDA_VISIBLE_DEVICES=1")
    assert notebook.value("torch.cuda.get_device_properties(0).pci_bus_id") == 0
    reset(notebook)
    assert notebook.value(SEEN) == (1, 1)


def test_generators_are_there_once_pytorch_says_it_is_initialised(notebook, card):
    code = """
torch.cuda.get_device_name()
torch.cuda.manual_seed(1)
torch.cuda.set_rng_state(torch.tensor([7] + [0] * 15, dtype=torch.uint8))
"""
    notebook.run(code)
    assert notebook.value("torch.cuda.initial_seed()") == 7
    reset(notebook)
    notebook.run("torch.cuda.get_device_name()")
    assert notebook.value("[g.initial_seed() for g in torch.cuda.default_generators][0]") == 7


def test_an_error_is_pytorchs_own(notebook):
    result = notebook.execute("torch.cuda.get_device_name(2)")
    assert (result.ename, result.evalue) == ("AssertionError", "Invalid device id")


@pytest.mark.parametrize("use", ["torch.cuda.is_available()", "torch.ones(1).cuda()"])
def test_hidden_cards_can_be_shown_again(notebook, use):
    notebook.run("os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    failed = notebook.execute(use).reply["status"] == "error"
    assert notebook.status()["why_not_clean"] == ("CUDA has failed to start" if failed else None)
    assert not notebook.value("torch.cuda.is_available()")
    reset(notebook, "--device 0")
    assert notebook.value("torch.ones(2).cuda().tolist()") == [1, 1]


def test_a_drivers_complaint_is_passed_on_and_a_mended_driver_is_found(start_kernel, tmp_path):
    card = SimulatedCard(tmp_path, STANDIN_FAIL="cuInit:999")
    ours, theirs = (start_kernel(env=card.env, spec=spec) for spec in (None, ipykernel_spec()))
    for kernel in ours, theirs:
        assert kernel.run(FIRST_CELL).stderr.count("UserWarning: CUDA initialization") == 1
        assert kernel.run("torch.cuda.is_available()").stderr == ""
    ours.run("del os.environ['STANDIN_FAIL']\n%reset_gpu")
    assert ours.value("torch.cuda.is_available()")


def test_no_at_fork_handler_sees_a_question(start_kernel, card):
    kernel = start_kernel(env=card.env)
    kernel.run("""
import os, signal, torch
seen = []
os.register_at_fork(before=lambda: seen.append("fork"))
signal.signal(signal.SIGCHLD, lambda *_: seen.append("signal"))
torch.cuda.get_arch_list()  # from here on, PyTorch's own handler forbids CUDA to a fork
name = torch.cuda.get_device_name()""")
    assert kernel.value("name, seen") == ("Stand-in", []) and kernel.status()["clean"]


def test_compiled_code_can_ask_too(notebook):
    notebook.run("""
def scale(x):
    cuda = torch.cuda
    return x * cuda.is_available() * cuda.get_device_properties(cuda.current_device()).major
""")
    compiled = "torch.compile(scale, backend='eager', fullgraph=True)(torch.ones(1)).item()"
    assert notebook.value(compiled) == 7


def test_data_that_is_loaded_after_the_question_is_not_copied(notebook, card):
    notebook.run(FIRST_CELL)
    notebook.run("data = torch.ones(1 << 19, 1024)")
    notebook.run("""
model = torch.nn.Linear(1024, 1024).to(device)
optimizer = torch.optim.Adam(model.parameters())
for start in range(0, 1024, 256):
    model(data[start : start + 256].to(device)).sum().backward()
    optimizer.step()
""")
    assert notebook.value("data.nbytes") == 2048 * MIB and card.used()[0] > 0
    assert reset(notebook)["copied"] < MIB
    assert card.used() == [0, 0]
    assert notebook.value("data[-1, -1].item()") == 1
