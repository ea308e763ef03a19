"""The feeder, %%cuda and %%c with the real CUDA build of PyTorch, on two simulated cards."""

import subprocess

import pytest

from client import Kernel
from frameworks import reset
from native_support import STANDIN, c_cell, error_of, own_cache
from simulated import SimulatedCard
from test_cuda_cells import KERNELS, SCALE_ON_THE_HOST

SET_UP = """
import afresh, ctypes, numpy as np, torch
ids = np.arange(1000)
images = (ids[:, None] + np.arange(64) / 64).astype("float32")
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return SimulatedCard(tmp_path_factory.mktemp("cards"), cards=2)


@pytest.fixture(scope="module")
def shared(tmp_path_factory, card):
    folder = tmp_path_factory.mktemp("notebook")
    command = [
        "cc",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-oscale.so",
        f"-L{STANDIN}",
        "-l:libcuda.so.1",
    ]
    subprocess.run(command, input=SCALE_ON_THE_HOST, text=True, cwd=folder, check=True)
    kernel = Kernel(folder, env=card.env | own_cache(folder))
    kernel.run(SET_UP + "ctypes.CDLL('./scale.so', ctypes.RTLD_GLOBAL);")
    kernel.run(KERNELS)
    yield kernel
    kernel.stop(now=True)


@pytest.fixture
def notebook(shared):
    yield shared
    shared.run("torch.cuda.set_device(0)")
    shared.reset()


def test_batches_reach_the_current_card_across_resets(notebook, card):
    notebook.run("""
feeder = afresh.feed(images, ids, torch.tensor(images).bfloat16(), chunk=96)
torch.cuda.set_device(1)
seen = []
for step, (x, y, half) in enumerate(feeder.tensors("torch")):
    assert x.device == y.device == half.device == torch.device("cuda:1")
    rows = y.cpu().numpy()
    assert np.array_equal(x.cpu(), images[rows])
    assert torch.equal(half.cpu(), feeder.arrays[2][rows])
    seen += rows.tolist()
    if step == 10:
        %reset_gpu --quiet
assert sorted(seen) == list(ids)
""")
    assert card.used()[0] == 0
    reset(notebook)
    assert card.used() == [0, 0]
    assert notebook.value("next(iter(feeder))[0].device") == "cuda:1"


def test_a_named_card_and_a_stream_of_the_users(notebook):
    notebook.run("""
with torch.cuda.stream(torch.cuda.Stream(1)):
    batches = [x for x, in afresh.feed(images, shuffle=False, device="cuda:1").tensors("torch")]
    assert np.array_equal(torch.cat([x.cpu() for x in batches]), images)
x, = next(iter(afresh.feed(images, shuffle=False, device="cuda:1").tensors("torch")))
assert np.array_equal(x.cpu(), images[:32])
""")
    assert notebook.value("x.device.index, torch.cuda.current_device()") == (1, 0)


@pytest.mark.parametrize(("current", "holder"), [(0, 0), (0, 1), (1, 0)])
def test_a_kernel_runs_where_its_tensors_are(notebook, current, holder):
    notebook.run(f"""
torch.cuda.set_device({current})
x, y = torch.arange(4.0).to({holder}).requires_grad_(), torch.ones(5).to({holder})
scale(2.5, x, y[1:], 3, grid=1, block=1)
""")
    assert notebook.value("y.tolist(), torch.cuda.current_device()") == ([1, 0, 2.5, 5, 1], current)
    found = error_of(notebook, f"scale(1, x, torch.ones(1).to({1 - holder}), 1, grid=1, block=1)")
    assert f"is on GPU {1 - holder}, and must be on GPU {holder}" in found


def test_cells_that_name_no_card_use_the_current_one(notebook, card):
    notebook.run(c_cell("return 0;"))
    assert notebook.status()["clean"]
    notebook.run("torch.cuda.set_device(1)\nx = torch.tensor([1, 2, 3]).cuda()")
    notebook.run("nothing(grid=1, block=1)")
    increment = """int64_t all[3];
        afresh_array x = afresh_get("x", AFRESH_INT64, AFRESH_GPU | AFRESH_WRITE);
        afresh_download(all, x.data, sizeof all); all[2]++;
        afresh_upload(x.data, all, sizeof all);"""
    notebook.run(c_cell(increment))
    assert card.used()[0] == 0
    notebook.run("torch.cuda.set_device(0)")
    notebook.run(c_cell(increment, "--gpu 1"))
    assert notebook.value("x.tolist(), torch.cuda.current_device()") == ([1, 2, 5], 0)
    assert "x is on GPU 1, and must be on GPU 0" in error_of(notebook, c_cell(increment))
