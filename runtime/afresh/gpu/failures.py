"""Recognising a framework's error by its type and wording, without importing any framework."""

import enum
import errno
import math
import re
from dataclasses import dataclass

from afresh import _native
from afresh.errors import error_text


class Cause(enum.Enum):
    GPU_MEMORY = enum.auto()
    HOST_MEMORY = enum.auto()
    DISK = enum.auto()
    OPEN_FILES = enum.auto()
    STICKY = enum.auto()


@dataclass
class Failure:
    cause: Cause
    package: str  # where the error's class is from
    asked: int | None = None  # bytes
    device: int | None = None  # as CUDA counts them in this process
    path: str | None = None
    is_input_copy: bool = False  # it failed in putting an input on the device


# The errors that CUDA documents as leaving the process unable to use it again.
_STICKY = re.compile(
    r"device-side assert triggered|an illegal (memory access|instruction) was encountered"
    r"|unspecified launch failure|CUDA error: misaligned address|uncorrectable ECC error"
    r"|the launch timed out and was terminated"
    r"|CUDA_ERROR_(ASSERT|ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS|LAUNCH_FAILED"
    r"|LAUNCH_TIMEOUT|HARDWARE_STACK_ERROR|INVALID_PC|INVALID_ADDRESS_SPACE|ECC_UNCORRECTABLE)\b"
    r"|cudaError(Assert|IllegalAddress|IllegalInstruction|MisalignedAddress|LaunchFailure)\b"
)
_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_HOST = re.compile(
    r"DefaultCPUAllocator: |by allocator (mkl)?cpu|by allocator \w+_host_bfc"
    r"|RESOURCE_EXHAUSTED: Out of memory allocating|Cannot allocate memory"
)
_INPUT_COPY = re.compile(r"Failed copying input tensor .*Dst tensor is not initialized", re.DOTALL)
_GPU = re.compile(
    r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|by allocator GPU"
    r"|cudaErrorMemoryAllocation|CU(BLAS|DNN|SOLVER|SPARSE)_STATUS_\w*ALLOC\w*_FAILED"
    r"|Memory allocation error on worker|Out of memory while trying to allocate"
    r"|Out of memory allocating [\d,]+ bytes \(allocated so far|GPU \d+ is out of memory"
)
_EITHER = re.compile(r"OOM when allocating|failed to allocate memory|bad_alloc|Out of memory")

_AMOUNT = re.compile(
    r"(?:[Tt]ried to allocate|trying to allocate|Out of memory allocating|Unable to allocate"
    r"|Requested (?:memory|size):|is out of memory:) (\d[\d,]*(?:\.\d*)?) ?(?:([KMGTPE])i?B)?"
)
_SHAPE = re.compile(r"with shape ?\[([\d,]*)\] and type (\w+)")
_ITEM_SIZES = {"float": 4, "double": 8, "half": 2, "bool": 1}  # the others end in their bits
_DEVICE = re.compile(r"GPU[ :_](\d+)")
_PATH = re.compile(r"(/[^\s;:'\"]+)['\"]?[;:] (?:No space|Disk quota)")
_TEXT_LIMIT = 20_000


def _asked(text: str) -> int | None:
    if found := _AMOUNT.search(text):
        unit = 1 << 10 * " KMGTPE".index(found[2] or " ")
        return int(float(found[1].replace(",", "")) * unit)
    if found := _SHAPE.search(text):
        bits = re.sub(r"\D", "", found[2])
        item = _ITEM_SIZES.get(found[2], int(bits or 0) // 8)
        return item * math.prod(map(int, filter(None, found[1].split(",")))) or None
    return None


def _cause(error: BaseException, text: str) -> Cause | None:
    number = error.errno if isinstance(error, OSError) else None
    if _STICKY.search(text):
        return Cause.STICKY
    if number in (errno.ENOSPC, errno.EDQUOT) or _DISK.search(text):
        return Cause.DISK
    if "Too many open files" in text and type(error).__name__ == "ResourceExhaustedError":
        return Cause.OPEN_FILES
    if _HOST.search(text):
        return Cause.HOST_MEMORY
    is_cupys = type(error).__name__ == "OutOfMemoryError" and isinstance(error, MemoryError)
    if is_cupys or _GPU.search(text) or _INPUT_COPY.search(text):
        return Cause.GPU_MEMORY
    if isinstance(error, MemoryError):
        return Cause.HOST_MEMORY
    if _EITHER.search(text) and type(error).__module__ != "builtins":
        return Cause.GPU_MEMORY if _native.cuda_is_initialised() else Cause.HOST_MEMORY
    return None


def recognise(error: BaseException | None) -> Failure | None:
    """Looks through the errors that this one was raised from, too."""
    for _ in range(10):
        if not isinstance(error, Exception):
            break
        text = error_text(error)
        text = text[:_TEXT_LIMIT] + text[_TEXT_LIMIT:][-_TEXT_LIMIT:]
        if cause := _cause(error, text):
            device, path = _DEVICE.search(text), _PATH.search(text)
            filename = getattr(error, "filename", None)
            return Failure(
                cause,
                type(error).__module__.partition(".")[0].replace("jaxlib", "jax"),
                _asked(text),
                int(device[1]) if device else None,
                filename if isinstance(filename, str) else path[1] if path else None,
                bool(_INPUT_COPY.search(text)),
            )
        error = error.__cause__
    return None


def is_out_of_memory(error: BaseException) -> bool:
    failure = recognise(error)
    return failure is not None and failure.cause in (Cause.GPU_MEMORY, Cause.HOST_MEMORY)
