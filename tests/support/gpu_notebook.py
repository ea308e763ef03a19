"""A notebook on the stand-in driver, for the tests of %gpu, hints and parking."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from client import Kernel

STANDIN = Path(__file__).parents[2] / "build/standin"
GIB = 1 << 30

ALLOCATE = """
import ctypes

def allocate(gib):
    cuda, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    status = cuda.cuInit(0) or cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(gib << 30))
    assert status == 0, status
"""

# A framework in small: no real one can run on the stand-in.
TOY_FRAMEWORK = """
import os, afresh

class Array:
    def __init__(self, gib, values=None):
        self.gib, self.values, self.on_device = gib, values, True
        allocate(gib)

class Model:
    def __init__(self, gib, values=None):
        self.weights = Array(gib, values)

def rebuild(gib, values):
    array = Array.__new__(Array)
    array.gib, array.values, array.on_device = gib, values, False
    if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        if gib << 30 > (16 << 30) - afresh.gpu.devices.reading().devices[0].used:
            raise RuntimeError("the toy is out of memory")
        allocate(gib)
        array.on_device = True
    return array

class Toy(afresh.Adapter):
    def handles(self, cls):
        return cls.__name__ in ("Array", "Model")

    def reduce(self, obj, carry):
        if type(obj).__name__ == "Model":
            return None if carry.keeps(obj) else carry.release("a toy model")
        if carry.keeps(obj):
            return rebuild, (obj.gib, obj.values)
        carry.move(obj.gib << 30, on_device=True, to="a list")
        return list, ([obj.values],)

afresh.register_adapter(Toy())
"""


class Card:
    """One stand-in device, and the processes that share it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.env = {"LD_LIBRARY_PATH": str(STANDIN), "STANDIN_DIR": str(folder)}

    def set_load(self, percent):
        (self.folder / "load").write_text(str(percent))

    @contextmanager
    def notebook(self, **settings):
        env = self.env | {"AFRESH_SAMPLE_SECONDS": "0.05"} | settings
        kernel = Kernel(self.folder, env=env)
        try:
            kernel.run(ALLOCATE + TOY_FRAMEWORK)
            yield kernel
        finally:
            kernel.stop(now=True)

    @contextmanager
    def script(self, gib, name="old_run.py"):
        """Someone else's process."""
        (self.folder / name).write_text(f"{ALLOCATE}allocate({gib}); print(flush=True); input()")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        options = {"env": os.environ | self.env, "cwd": self.folder}
        with subprocess.Popen([sys.executable, name], **options, **pipes) as process:
            try:
                assert process.stdout.readline() == b"\n"
                yield process
            finally:
                process.kill()


def used(kernel):
    return kernel.value("afresh.gpu.devices.reading().devices[0].used")


def rich(result, kind):
    return "".join(shown["data"].get(kind, "") for shown in result.of_type("display_data"))
