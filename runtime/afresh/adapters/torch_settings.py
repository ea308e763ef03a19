"""PyTorch's flags and switches, for switches.py."""

from typing import Any

# Under torch.backends. Where two overlap, the later is the more exact.
_FLAGS = (
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    *("cudnn.benchmark_limit", "mkldnn.enabled", "mkldnn.deterministic", "quantized.engine"),
    *("cuda.matmul.allow_tf32", "cuda.matmul.allow_fp16_accumulation"),
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    *("fp32_precision", "cuda.matmul.fp32_precision", "cudnn.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision", "opt_einsum.enabled"),
    *(f"mkldnn.{part}fp32_precision" for part in ("", "matmul.", "conv.", "rnn.")),
    "opt_einsum.strategy",
)
# Under torch, each getter with its setter.
_SWITCHES = {
    "get_default_dtype": "set_default_dtype",
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "get_deterministic_debug_mode": "set_deterministic_debug_mode",
    "is_grad_enabled": "set_grad_enabled",
    "is_autocast_cache_enabled": "set_autocast_cache_enabled",
    "is_warn_always_enabled": "set_warn_always",
    "_C._get_deterministic_fill_uninitialized_memory": (
        "_C._set_deterministic_fill_uninitialized_memory"
    ),
    "autograd.is_multithreading_enabled": "_C._set_multithreading_enabled",
    "_C._get_nnpack_enabled": "_C._set_nnpack_enabled",
    "_C._get_linalg_preferred_backend": "_C._set_linalg_preferred_backend",
    "backends.cuda.fp16_bf16_reduction_math_sdp_allowed": (
        "backends.cuda.allow_fp16_bf16_reduction_math_sdp"
    ),
    "backends.mha.get_fastpath_enabled": "backends.mha.set_fastpath_enabled",
    "_C._check_sparse_tensor_invariants": "_C._set_check_sparse_tensor_invariants",
    **{
        f"__future__.get_{way}_module_params_on_conversion": (
            f"__future__.set_{way}_module_params_on_conversion"
        )
        for way in ("overwrite", "swap")
    },
    "multiprocessing.get_sharing_strategy": "multiprocessing.set_sharing_strategy",
    **{
        f"backends.cuda.{kind}_sdp_enabled": f"backends.cuda.enable_{kind}_sdp"
        for kind in ("flash", "mem_efficient", "math", "cudnn")
    },
}
# These start threads, or would put what is still to be loaded on a device.
LATE: dict[str, Any] = {
    "get_num_threads": "set_num_threads",
    "get_num_interop_threads": "set_num_interop_threads",
}
EARLY: dict[str, Any] = _SWITCHES | dict.fromkeys(f"backends.{flag}" for flag in _FLAGS)
