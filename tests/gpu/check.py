"""Checks afresh on a real GPU, then prints what the driver does in cases the design leans on.

Run it with `make gpu-check`, on a card that nothing else is using. It needs PyTorch, JAX and CuPy.

This has never run on a GPU. Until it has, a failure may be the check's own.
"""

import ast
import os
import sys
import textwrap
import threading
import traceback
from contextlib import contextmanager

import feeder
import loops
import native_cells
import psutil
import questions
import sharing
import speed
from driver import GIB, NOISE, Gpu
from jupyter_client.manager import run_kernel

CELL_SECONDS = 120


class Notebook:
    def __init__(self, client):
        self.client = client

    def execute(self, code, **options):
        code = textwrap.dedent(code)
        return self.client.execute_interactive(code, timeout=CELL_SECONDS, **options)["content"]

    def run(self, code):
        reply = self.execute(code)
        assert reply["status"] == "ok", f"{reply['ename']}: {reply['evalue']}"

    def error(self, code):
        reply = self.execute(code, stop_on_error=False, output_hook=lambda message: None)
        assert reply["status"] == "error", f"{code} did not fail"
        return f"{reply['ename']}: {reply['evalue']}"

    def shown(self, code):
        """The plain text of all that a cell displays, whether or not it fails."""
        messages = []
        self.execute(code, stop_on_error=False, output_hook=messages.append)
        return "\n".join(m["content"].get("data", {}).get("text/plain", "") for m in messages)

    def value(self, expression):
        result = self.execute("", user_expressions={"it": expression})["user_expressions"]["it"]
        assert result["status"] == "ok", f"{result['ename']}: {result['evalue']}"
        return ast.literal_eval(result["data"]["text/plain"])


@contextmanager
def new_notebook():
    with run_kernel(kernel_name="afresh") as client:
        notebook = Notebook(client)
        notebook.run("import afresh, os\nimport numpy as np")
        yield notebook


def assert_back_to(baseline, gpu):
    extra = gpu.used() - baseline
    assert extra <= NOISE, f"{extra >> 20} MiB above the baseline"


def memory_returns(notebook, gpu, first_cell, upload):
    """The first cell asks for the GPU, and the data comes after it, as in most notebooks."""
    baseline = gpu.used()
    notebook.run(first_cell)
    notebook.run("data = np.ones((16384, 16384), 'float32')")
    for _ in range(3):
        notebook.run(f"big = {upload}(data)\ncorner = float((big @ big)[0, 0])")
        assert gpu.used() > baseline + GIB
        notebook.run("%reset_gpu")
        assert_back_to(baseline, gpu)
        assert notebook.value("corner") == 16384
        assert notebook.error("big").startswith("NameError")


def pytorch_memory_returns(notebook, gpu):
    upload = "(lambda array: torch.from_numpy(array).cuda())"
    memory_returns(notebook, gpu, "import torch\nassert torch.cuda.is_available()", upload)


def jax_memory_returns(notebook, gpu):
    memory_returns(notebook, gpu, "import jax\nassert jax.devices('gpu')", "jax.device_put")


def cupy_memory_returns(notebook, gpu):
    first_cell = "import cupy\nassert cupy.cuda.runtime.getDeviceCount()"
    memory_returns(notebook, gpu, first_cell, "cupy.asarray")


def device_assert_is_cured(notebook, gpu):
    notebook.run("import torch\nsmall = torch.ones(4, device='cuda')")
    notebook.run("data = np.arange(10)")
    assert "assert" in notebook.error("small[torch.tensor([99], device='cuda')].sum().item()")
    assert "assert" in notebook.error("torch.ones(4, device='cuda').sum().item()")
    notebook.run("%reset_gpu")
    assert notebook.value("torch.from_numpy(data).cuda().sum().item()") == 45


def dataloader_workers_end(notebook, gpu):
    baseline = gpu.used()
    notebook.run("""
        import multiprocessing, torch
        big = torch.ones(1 << 28, device="cuda")
        loader = torch.utils.data.DataLoader(
            range(64), num_workers=2, persistent_workers=True, pin_memory=True
        )
        total = sum(batch.cuda().sum().item() for batch in loader)
    """)
    workers = notebook.value("[child.pid for child in multiprocessing.active_children()]")
    assert len(workers) == 2
    notebook.run("%reset_gpu")
    assert not [pid for pid in workers if os.path.exists(f"/proc/{pid}")]
    assert_back_to(baseline, gpu)
    assert notebook.value("total") == sum(range(64))


def small_device_arrays_move(notebook, gpu):
    baseline = gpu.used()
    notebook.run("""
        import cupy, jax, torch
        losses = [torch.full((2,), 1.0, device="cuda"), jax.numpy.full(2, 2.0), cupy.full(2, 3.0)]
    """)
    notebook.run("%reset_gpu")
    assert notebook.value("[loss.tolist() for loss in losses]") == [[1, 1], [2, 2], [3, 3]]
    assert notebook.value("losses[0].device.type") == "cpu"
    assert notebook.value("type(losses[1]) is type(losses[2]) is np.ndarray")
    assert_back_to(baseline, gpu)


def training_goes_on(notebook, definitions, kept):
    """`definitions` give start(), which seeds and builds `kept`, and step(), which gives a loss."""
    notebook.run(definitions)
    notebook.run(f"{kept} = start()\nexpected = [step() for _ in range(6)]")
    notebook.run(f"{kept} = start()\nlosses = [step() for _ in range(3)]")
    notebook.run(f"%reset_gpu --keep {kept.replace(',', '')}")
    notebook.run("losses += [step() for _ in range(3)]")
    notebook.run("np.testing.assert_allclose(losses, expected, rtol=1e-4)")


def pytorch_model_is_kept(notebook, gpu):
    definitions = """
        import torch

        def start():
            torch.manual_seed(0)
            model = torch.nn.Linear(8, 1).cuda()
            return model, torch.optim.Adam(model.parameters(), 0.1)

        def step():
            optimizer.zero_grad()
            loss = (model(torch.randn(8, 8, device="cuda")) - 1).square().mean()
            loss.backward()
            optimizer.step()
            return loss.item()
    """
    training_goes_on(notebook, definitions, "model, optimizer")
    assert notebook.value("model.weight.is_cuda")


def kept_model_is_never_on_the_device_twice(notebook, gpu):
    notebook.run("import torch\nmodel = torch.nn.Linear(1 << 15, 1 << 15, device='cuda')")
    notebook.run("total = model.weight.sum().item()")
    before, readings, done = gpu.used(), [], threading.Event()

    def watch():
        while not done.wait(0.005):
            readings.append(gpu.used())

    threading.Thread(target=watch).start()
    try:
        notebook.run("%reset_gpu --keep model")
    finally:
        done.set()
    assert max(readings) < before + GIB, f"{(max(readings) - before) >> 20} MiB more at the peak"
    assert notebook.value("model.weight.is_cuda and model.weight.sum().item() == total")


def device_arrays_are_kept(notebook, gpu):
    notebook.run("""
        import cupy, jax, torch
        from cupyx.scipy import sparse
        bases = [torch.zeros(2, 3, device="cuda"), cupy.zeros((2, 3), order="F")]
        rows = [base[1] for base in bases]
        others = [jax.numpy.ones(3), sparse.eye(2, format="csr"), torch.eye(2).to_sparse().cuda()]
        generator = torch.Generator("cuda").manual_seed(1)
    """)
    notebook.run("%reset_gpu --keep bases rows others generator")
    assert notebook.value("afresh.status()['last_reset']['problems']") == []
    notebook.run("for row in rows: row[0] = 1")
    assert notebook.value("[float(base[1, 0]) for base in bases]") == [1, 1]
    assert notebook.value("bases[0].is_cuda and type(bases[1]) is cupy.ndarray")
    assert notebook.value("others[0].device.platform") == "gpu"
    assert notebook.value("sparse.issparse(others[1]) and others[2].is_cuda")
    assert notebook.value("(generator.device.type, generator.initial_seed())") == ("cuda", 1)


def keras_model_is_kept_on_jax(notebook, gpu):
    keras_model_is_kept(notebook, "jax")
    assert notebook.value("model.weights[0].value.device.platform") == "gpu"


def keras_model_is_kept_on_pytorch(notebook, gpu):
    keras_model_is_kept(notebook, "torch")
    assert notebook.value("model.weights[0].value.is_cuda")


def keras_model_is_kept(notebook, backend):
    definitions = f"""
        os.environ["KERAS_BACKEND"] = "{backend}"
        import keras

        def start():
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
            model.compile(keras.optimizers.Adam(0.1), "mse")
            return model

        def step():
            return model.fit(np.eye(8), np.ones(8), shuffle=False, verbose=0).history["loss"][0]
    """
    training_goes_on(notebook, definitions, "model")


def memory_returns_after_a_crash(notebook, gpu):
    baseline = gpu.used()
    notebook.run("import torch\nbig = torch.ones(1 << 28, device='cuda')")
    notebook.run("data = np.arange(10)\npinned = torch.arange(10).pin_memory()")
    assert gpu.used() > baseline + GIB
    assert notebook.error("os.abort()").startswith("ContextDied")
    assert notebook.value("int(data.sum())") == 45  # only the lifeboat had it
    assert_back_to(baseline, gpu)
    assert notebook.value("torch.ones(4, device='cuda').sum().item()") == 4


def lifeboat_holds_no_memory(notebook, gpu):
    """With the kernel stopped, the lifeboat is sure to outlive the context."""
    baseline = gpu.used()
    notebook.run("import torch\nbig = torch.ones(1 << 28, device='cuda')")
    status = notebook.value("afresh.status()")
    supervisor = psutil.Process(status["kernel_pid"])
    supervisor.suspend()
    try:
        psutil.Process(status["context_pid"]).kill()
        assert gpu.seconds_until_free(baseline) is not None
    finally:
        supervisor.resume()


def is_cpu_backward_clean(notebook, gpu):
    notebook.run("import torch\ntorch.ones(2, requires_grad=True).sum().backward()")
    print("Clean after a CPU backward():", notebook.value("afresh.status()['clean']"))


CHECKS = [
    pytorch_memory_returns,
    jax_memory_returns,
    cupy_memory_returns,
    device_assert_is_cured,
    dataloader_workers_end,
    small_device_arrays_move,
    pytorch_model_is_kept,
    kept_model_is_never_on_the_device_twice,
    device_arrays_are_kept,
    keras_model_is_kept_on_jax,
    keras_model_is_kept_on_pytorch,
    memory_returns_after_a_crash,
    lifeboat_holds_no_memory,
    is_cpu_backward_clean,
    *loops.CHECKS,
    *native_cells.CHECKS,
    *feeder.CHECKS,
    *sharing.CHECKS,
    *speed.CHECKS,
]


def passes(check, gpu):
    print(f"\n== {check.__name__}", flush=True)
    try:
        if check in CHECKS:
            with new_notebook() as notebook:
                check(notebook, gpu)
        else:
            check(gpu)
    except Exception:
        traceback.print_exc(file=sys.stdout)
        return False
    return True


def main(names):
    known = {check.__name__: check for check in CHECKS + questions.QUESTIONS}
    if not set(names) <= set(known):
        sys.exit(f"The checks are: {' '.join(known)}")
    with new_notebook() as notebook:
        notebook.run("from afresh import devices\nreading = devices.reading()")
        if not notebook.value("len(reading.devices)"):
            sys.exit(notebook.value("devices.describe_held(reading, [])") + " Nothing was checked.")

    # CUDA must use the card that NVML counts first.
    os.environ.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES="0")
    gpu = Gpu()
    failed = [name for name in names or known if not passes(known[name], gpu)]
    print(f"\n{len(names or known) - len(failed)} passed, {len(failed)} failed")
    sys.exit(f"Failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
