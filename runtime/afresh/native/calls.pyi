"""From runtime/device/py_*.c. A device's failure is a RuntimeError, or a MemoryError."""

_Triple = tuple[int, int, int]

def count_devices() -> int: ...
def open_device(ordinal: int, /) -> tuple[str, int, int, int]:
    """Its name, its architecture, afresh's stream on it, and the bytes that afresh holds there."""

def load_cudnn(path: bytes, /) -> int:
    """Returns its version."""

def check_device(ordinal: int, /) -> None:
    """Call load_cudnn first."""

def load_nvrtc(path: bytes, /) -> tuple[tuple[int, int], bytes]:
    """Its version, and the architectures that it knows as C ints."""

def compile_cuda(source: str, name: str, options: tuple[str, ...], /) -> tuple[bytes | None, str]:
    """The image, unless the source has errors, and the log. Call load_nvrtc first."""

def demangle(symbol: str, /) -> str: ...
def launch_kernel(
    ordinal: int,
    image: bytes,
    symbol: str,
    grid: _Triple,
    block: _Triple,
    shared: int,
    values: bytes,
    /,
) -> None:
    """Returns when the kernel has finished. Each value takes 8 bytes."""

def read_dlpack(capsule: object, /) -> tuple[int, _Triple, bytes, bytes | None, bool]:
    """The address; the type's code, bits and lanes; shape and strides as int64; if writable."""

def run_cell(path: bytes, has_threads: bool, ordinal: int, notebook: object, /) -> int: ...
