"""%gpu, hints, %%cpu and %park_gpu on a real GPU, for check.py. This has never run on one."""

import signal
import subprocess
import sys
import time

from driver import GIB, NOISE

HOLDER = "import torch; x = torch.ones(1 << 28, device='cuda'); print(flush=True); input()"


def the_view_names_variables_and_a_stopped_script(notebook, gpu):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as script:
        try:
            script.stdout.readline()
            script.send_signal(signal.SIGSTOP)
            notebook.run("import torch\nbig = torch.ones(1 << 29, device='cuda')")
            text = " ".join(notebook.shown("%gpu").split())
            assert "big 2.0 GiB Tensor" in text, text
            if script.pid in gpu.pids():
                assert f"pid {script.pid} (" in text and "stopped)" in text, text
            else:  # a container
                assert "This context unknown" in text, text
            notebook.run("%reset_gpu")
            assert script.poll() is None and gpu.used() > GIB
            assert "resets (R): 1" in notebook.shown("%gpu --plot")
        finally:
            script.kill()


def one_huge_input_is_explained(notebook, gpu):
    for module, allocate in [
        ("torch", "torch.ones(1 << 40, dtype=torch.uint8, device='cuda')"),
        ("cupy", "cupy.ones(1 << 40, 'uint8')"),
        ("jax", "jax.numpy.ones((1 << 20, 1 << 20), 'uint8').block_until_ready()"),
    ]:
        notebook.run(f"import {module}\nafresh.gpu.state.state.hints_shown.clear()")
        hint = notebook.shown(allocate)
        assert "asking for 1.0 TiB" in hint and "smaller batches" in hint, hint
        notebook.run("%reset_gpu")


def memory_of_earlier_cells_is_explained(notebook, gpu):
    notebook.run("""
        import torch
        size = int(torch.cuda.mem_get_info()[1] * 0.6)
        old = torch.empty(size, dtype=torch.uint8, device="cuda")
    """)
    hint = notebook.shown("new = torch.empty_like(old)")
    assert "Earlier cells hold" in hint and "(old " in hint, hint


def a_sticky_error_is_explained(notebook, gpu):
    notebook.run("import torch\nsmall = torch.ones(4, device='cuda')")
    hint = notebook.shown("small[torch.tensor([99], device='cuda')].sum().item()")
    assert "every later GPU call will fail until %reset_gpu" in hint, hint


def an_idle_card_is_noted(notebook, gpu):
    notebook.run("import time, torch\nbig = torch.ones(1 << 28, device='cuda')")
    notebook.run("%config GpuMagics.long_cell_seconds = 4")
    assert "its load averaged" in notebook.shown("time.sleep(5)")


def a_reservation_is_explained(notebook, gpu):
    notebook.run("%env XLA_PYTHON_CLIENT_PREALLOCATE=true\nimport jax, torch")
    hint = notebook.shown("jax.numpy.ones(4).block_until_ready();")
    assert "XLA_PYTHON_CLIENT_PREALLOCATE=false" in hint, hint


def a_reset_chooses_the_card(notebook, gpu):
    notebook.run("import torch\nos.environ['CUDA_VISIBLE_DEVICES'] = ''")
    assert not notebook.value("torch.cuda.is_available()")
    notebook.run("%reset_gpu --device 0")
    assert notebook.value("torch.ones(4, device='cuda').sum().item()") == 4


def a_cpu_cell_takes_no_gpu_memory(notebook, gpu):
    notebook.run("import torch\nmodel = torch.nn.Linear(8, 1).cuda()\nx = torch.ones(8)")
    before = gpu.used()
    notebook.run("%%cpu\nseen, y = torch.cuda.is_available(), model(x).item()")
    assert abs(gpu.used() - before) <= NOISE
    assert notebook.value("not seen and abs(model(x.cuda()).item() - y) < 1e-3")


def parking_frees_the_card(notebook, gpu):
    baseline = gpu.used()
    notebook.run("import torch\nmodel = torch.nn.Linear(1 << 14, 1 << 14, device='cuda')")
    notebook.run("total = model.weight.sum().item()")
    for line in "%park_gpu", "%park_gpu --reset":
        started = time.monotonic()
        said = notebook.shown(line)
        print(f"{line}, in {time.monotonic() - started:.1f} s: {said.strip().splitlines()[0]}")
        assert gpu.used() - baseline <= NOISE
        notebook.run("assert model.weight.is_cuda and model.weight.sum().item() == total")


CHECKS = [
    the_view_names_variables_and_a_stopped_script,
    one_huge_input_is_explained,
    memory_of_earlier_cells_is_explained,
    a_sticky_error_is_explained,
    an_idle_card_is_noted,
    a_reservation_is_explained,
    a_reset_chooses_the_card,
    a_cpu_cell_takes_no_gpu_memory,
    parking_frees_the_card,
]
