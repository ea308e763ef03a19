"""Kernels for the tests of C and CUDA cells."""

from contextlib import contextmanager
from pathlib import Path

from client import ROOT, Kernel

STANDIN = ROOT / "build/standin"
INCLUDES = "#include <afresh.h>\n#include <stdio.h>\n#include <stdlib.h>\n"


def c_cell(body, flags="", before=""):
    return f"%%c {flags}\n{INCLUDES}{before}\nint main(void) {{ {body} }}"


def on_standin(folder):
    state = Path(folder, "driver")
    state.mkdir(exist_ok=True)
    return {
        "LD_LIBRARY_PATH": str(STANDIN),
        "STANDIN_DIR": str(state),
        "AFRESH_CUDNN": str(STANDIN / "libcudnn.so.9"),
    }


def own_cache(folder):
    return {"XDG_CACHE_HOME": str(Path(folder, "cache"))}


@contextmanager
def shared_kernel(folder, **env):
    kernel = Kernel(folder, env=own_cache(folder) | env)
    try:
        kernel.run("import os, afresh\nimport numpy as np")
        yield kernel
    finally:
        kernel.stop(now=True)


def error_of(kernel, code):
    result = kernel.execute(code, stop_on_error=False)
    return f"{result.ename}: {result.evalue}"
