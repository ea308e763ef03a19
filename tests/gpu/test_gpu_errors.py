"""The errors that afresh knows, held to NVIDIA's header and runtime, and a really full /dev/shm."""

import ctypes
import importlib.metadata
import re
import subprocess

import pytest

from afresh.gpu.failures import Cause, recognise
from gpu_notebook import Card

ECC_UNCORRECTABLE = 214  # the header does not say what follows it


def cuda_file(name):
    files = importlib.metadata.files("nvidia-cuda-runtime")
    return next(file.locate() for file in files if file.name.startswith(name))


@pytest.fixture(scope="module")
def errors():
    """The driver's name for each error, and whether the header says that it lasts, by number."""
    entry = r"/\*\*((?:(?!\*/).)*)\*/\s*(CUDA_ERROR_\w+)\s*=\s*(\d+)"
    lasts = re.compile("must be terminated and relaunched|context cannot be used anymore")
    found = {
        int(number): (name, bool(lasts.search(" ".join(comment.replace("*", " ").split()))))
        for comment, name, number in re.findall(entry, cuda_file("cuda.h").read_text(), re.DOTALL)
    }
    assert found[700][1] and not found[2][1]
    return found | {ECC_UNCORRECTABLE: (found[ECC_UNCORRECTABLE][0], True)}


def cause_of(text):
    failure = recognise(RuntimeError(text))
    return failure and failure.cause


def test_each_error_is_known_by_both_its_names_and_by_its_wording(errors):
    runtime = ctypes.CDLL(str(cuda_file("libcudart.so")))
    runtime.cudaGetErrorName.restype = runtime.cudaGetErrorString.restype = ctypes.c_char_p
    for number, (name, is_sticky) in errors.items():
        expected = Cause.STICKY if is_sticky else Cause.GPU_MEMORY if number == 2 else None
        wording = runtime.cudaGetErrorString(number).decode()
        for text in (
            name,
            runtime.cudaGetErrorName(number).decode(),
            f"CUDA error: {wording}",
            f"CUDA driver error: {wording}",
        ):
            assert cause_of(text) == expected, text


def test_native_cells_say_of_the_same_errors_that_they_last(errors, tmp_path):
    with Card(tmp_path).notebook() as kernel:
        kernel.run("""
def message(number):
    os.environ["STANDIN_FAIL"] = f"cuDeviceGetCount:{number}"
    try:
        afresh._native.count_devices()
    except (RuntimeError, MemoryError) as error:
        return str(error)""")
        said = kernel.value(f"{{number: message(number) for number in {list(errors)}}}")
    lasting = {number for number, text in said.items() if "until %reset_gpu" in text}
    assert lasting == {number for number, (_, is_sticky) in errors.items() if is_sticky}


# These need kernels or allocators that the simulated card lacks. The wording is the libraries' own.
@pytest.mark.parametrize(
    ("error", "cause", "package", "asked", "device"),
    [
        (
            RuntimeError(
                "Allocation on device 1 would exceed allowed memory. (out of memory)\n"
                "Currently allocated     : 2.00 GiB\nRequested               : 3.00 GiB"
            ),
            *(Cause.GPU_MEMORY, "builtins", 3 << 30, 1),
        ),
        (
            ValueError(
                "RESOURCE_EXHAUSTED: Failed to allocate request for 32.00MiB (33554432B) on device "
                "ordinal 1"
            ),
            *(Cause.GPU_MEMORY, "jax", 32 << 20, 1),
        ),
        (
            RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
            *(Cause.GPU_MEMORY, "builtins", None, None),
        ),
        (
            RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED"),
            *(Cause.HOST_MEMORY, "builtins", None, None),
        ),
    ],
    ids=["cudaMallocAsync", "XLA", "cuDNN on the card", "cuDNN in RAM"],
)
def test_rarer_shortages_are_read(error, cause, package, asked, device):
    read = recognise(error)
    assert (read.cause, read.package, read.asked, read.device) == (cause, package, asked, device)


def test_words_that_cuda_shares_with_other_programs_are_not_enough():
    assert cause_of("emulator: invalid program counter, or a misaligned address") is None


SMALL_SHM = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    'mount -t tmpfs -o size=4m none /dev/shm && exec "$@"',
    "sh",
]


def test_a_full_dev_shm_is_told_from_a_full_disk_and_shrinks_the_batch(start_kernel):
    if (tried := subprocess.run([*SMALL_SHM, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"cannot mount a private /dev/shm: {tried.stderr}")
    kernel = start_kernel(prefix=SMALL_SHM)
    kernel.run("""
import afresh, multiprocessing, torch
multiprocessing.set_start_method("fork")
rows = torch.ones(8, 1 << 18)
def load(trial):
    batches = torch.utils.data.DataLoader(rows[: trial["batch"]], trial["batch"], num_workers=1)
    return len(next(iter(batches)))""")
    hint = "Out of shared memory, not GPU memory or disk: /dev/shm has"
    failed = kernel.execute("load({'batch': 8})")
    assert hint in failed.text and "free of 4.0 MiB" in failed.text and "--shm-size" in failed.text

    kernel.run(
        "%reset_gpu\nrecords = afresh.refit(load, [{'batch': 8}], retries=2, shrink='batch')"
    )
    assert kernel.value("records.values") == [2]

    kernel.run("afresh.diagnostics.hint.state.shown.clear()")
    kernel.run("open('/dev/shm/hoard', 'wb', 0).write(bytes(8 << 20))")
    assert f"{hint} 0 B free" in kernel.execute("multiprocessing.Queue()").text
