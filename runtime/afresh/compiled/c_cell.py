"""Runs a C cell, and answers what it asks through afresh.h."""

import keyword
import operator
import struct
import sys
from typing import Any

from afresh import _native
from afresh.compiled import arrays, builds, toolkit
from afresh.gpu import placement

# In the order of afresh_type.
_TYPES = (
    *("any", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_WRITE, _STRIDED, _GPU = 1, 2, 4

_Answer = tuple[int, int, int, bytes]  # address, type, size, and the shape then the strides


def _type_name(code: int) -> str:
    if not 0 <= code < len(_TYPES):
        raise ValueError(f"{code} is not an afresh_type")
    return _TYPES[code]


class Notebook:
    """runtime/bindings/cell.c calls these methods."""

    def __init__(self, variables: dict[str, Any], gpu: int | None) -> None:
        self.variables = variables
        self.gpu = gpu
        self.lent: list[object] = []

    def choose_gpu(self) -> int:
        """Not before the cell needs one, since asking starts CUDA."""
        if self.gpu is None:
            self.gpu = placement.current_gpu()
        return self.gpu

    def _find(self, name: str) -> Any:
        if name not in self.variables:
            raise NameError(f"name {name!r} is not defined", name=name)
        return self.variables[name]

    def array(self, name: str, code: int, flags: int) -> _Answer:
        view = arrays.view(self._find(name), name, self.gpu if flags & _GPU else None)
        if view.dtype not in _TYPES:
            raise TypeError(f"{name} holds {view.dtype}, which afresh.h has no type for")
        if (wanted := _type_name(code)) not in ("any", view.dtype):
            raise TypeError(f"{name} holds {view.dtype}, and the cell asked for {wanted}")
        if flags & _WRITE and not view.writable:
            raise ValueError(f"{name} is read-only, and the cell asked to write to it")
        if not flags & _STRIDED and not view.is_contiguous:
            raise ValueError(f"{name} is not contiguous in C order; copy it, or use AFRESH_STRIDED")
        dimensions = struct.pack(f"{2 * len(view.shape)}q", *view.shape, *view.strides)
        self.lent += view, dimensions
        return view.address, _TYPES.index(view.dtype), view.size, dimensions

    def new(self, name: str, code: int, shape: bytes) -> _Answer:
        import numpy

        if (dtype := _type_name(code)) in ("any", "bfloat16"):
            raise TypeError(f"cannot make {name}: NumPy has no AFRESH_{dtype.upper()}")
        self.set(name, numpy.zeros(tuple(memoryview(shape).cast("q")), dtype))
        return self.array(name, code, _WRITE)

    def integer(self, name: str) -> int:
        value = self._find(name)
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} is a {type(value).__name__}, not an integer")
        if not -(1 << 63) <= (number := operator.index(value)) < 1 << 63:
            raise OverflowError(f"{name} does not fit in 64 bits")
        return number

    def real(self, name: str) -> float:
        value = self._find(name)
        if not hasattr(value, "__float__"):
            raise TypeError(f"{name} is a {type(value).__name__}, not a number")
        return float(value)

    def set(self, name: str, value: object) -> None:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"{name!r} cannot be the name of a variable")
        self.variables[name] = value

    cudnn_is_loaded = False

    def load_cudnn(self) -> None:
        if not self.cudnn_is_loaded:
            _native.load_cudnn(toolkit.require_library("cudnn"))
            self.cudnn_is_loaded = True


def run(
    cell: str, flags: list[str], gpu: int | None, variables: dict[str, Any], label: str
) -> None:
    notebook = Notebook(variables, gpu)
    with builds.built(cell, flags, label) as build:
        if build.warnings:
            print(build.warnings, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        try:
            libraries = b"\n".join(map(bytes, build.own_libraries))
            status = _native.run_cell(bytes(build.file), libraries, build.has_threads, notebook)
        finally:
            notebook.lent.clear()  # a traceback would keep them
            _native.flush_c_files()  # as the end of a program would
    if status != 0:
        raise RuntimeError(f"the cell ended with status {status}")
