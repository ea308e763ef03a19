"""The libraries whose own state stays as the host has it. Every other library's is carried.

Of these, only what others have patched into their modules and classes crosses, and whatever their
adapters save.
"""

import functools
import os

# They hold a device's flags and handles, which a reset is there to be rid of.
_DEVICES = (
    *("torch", "tensorflow", "keras", "tf_keras", "jax", "jaxlib", "jax_plugins", "xgboost"),
    *("cupy", "cupyx", "cupy_backends", "triton", "bitsandbytes", "numba", "llvmlite"),
    *("cuda", "nvidia", "pycuda", "pynvml", "rmm", "warp", "taichi", "tensorrt", "onnxruntime"),
    *("mxnet", "paddle", "torch_xla", "functorch", "deepspeed", "vllm", "pyopencl"),
)
# They note what they have registered in JAX, which must be done again.
_ON_JAX = "chex", "equinox", "flax"
# debugpy's engine. Each context starts it anew.
DEBUGGER = (
    *("debugpy", "pydevd", "pydevd_file_utils", "pydevd_tracing", "pydevd_plugins"),
    *("_pydev_bundle", "_pydev_runfiles", "_pydevd_bundle", "_pydevd_frame_eval"),
    *("_pydevd_sys_monitoring", "_pydevd_bundle_ext", "_pydevd_sys_monitoring_cython"),
    "pydev_ipython",
)
# They keep count of this process's threads, children and imports, or run its cells.
_PROCESS = (
    *("sys", "builtins", "threading", "subprocess", "multiprocessing", "concurrent", "signal"),
    *("importlib", "_frozen_importlib", "_frozen_importlib_external", "zipimport"),
    *("joblib.externals", "joblib._memmapping_reducer", "loky"),
    *("ray", "mpi4py", "tqdm", "cloudpickle"),
    "huggingface_hub.utils._http",  # its client, which it makes anew in any fork
    *("filelock._core._fork", "filelock._core._shutdown"),  # the adapter registers locks anew
    *("afresh", "IPython", "ipykernel", "comm", "ipywidgets", "jedi", "parso"),
    *DEBUGGER,
)
# Parts of those that hold only settings and registries.
_CROSSING = (
    *("torch.nn.modules.module", "torch.optim.optimizer", "torch.hub", "torch.distributions"),
    *("torch.serialization", "torch._weights_only_unpickler", "torch.utils.data._utils.collate"),
    *("torch.utils._pytree", "torch.fx._symbolic_trace", "multiprocessing.context"),
    *("flax.configurations", "flax.core.spmd", "flax.nnx.variablelib"),
)
_BUILT_IN = dict.fromkeys((*_DEVICES, *_ON_JAX, *_PROCESS), True) | dict.fromkeys(_CROSSING, False)
# What runs another kernel and its debugger, hosted notebooks' included.
KERNELS_MACHINERY = (
    *("IPython", "ipykernel", "jupyter_client", "jupyter_core", "zmq", "tornado"),
    *("prompt_toolkit", "debugpy", "pydevd", "_pydevd_bundle", "_pydev_bundle", "google.colab"),
)
# Outside the kernel, the event loop and another kernel's machinery are the first process's alone.
of_the_program: set[str] = set()


@functools.lru_cache(maxsize=1)
def _answers_with(*added: str) -> dict[str, bool]:
    """It is filled as it is asked, and each carry asks about every module."""
    return _BUILT_IN | dict.fromkeys(added, True)


class HeldBack:
    """Answers for modules, by name. It reads AFRESH_HOLD_BACK when it is made."""

    def __init__(self) -> None:
        self.chosen = os.environ.get("AFRESH_HOLD_BACK", "").replace(",", " ").split()
        self._answers = _answers_with(*self.chosen, *of_the_program)

    def __contains__(self, module: object) -> bool:
        if not isinstance(module, str) or not module:
            return False
        if (answer := self._answers.get(module)) is None:
            answer = self._answers[module] = module.rpartition(".")[0] in self
        return answer

    def named(self) -> list[str]:
        """Any other module has the answer of the nearest of these that it is within."""
        return [*_BUILT_IN, *self.chosen, *of_the_program]

    def is_debugger(self, module: str) -> bool:
        """Its patches to Python end with the context, as it does."""
        return module.partition(".")[0] in DEBUGGER

    def is_framework(self, module: str) -> bool:
        return module in self and module.partition(".")[0] in _DEVICES
