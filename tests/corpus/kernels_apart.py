"""Kernels of the corpus's environment, each in an empty folder and without a network."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import offline
from client import ROOT, Kernel, corpus_python

SETTINGS = {
    "PYTHONPATH": str(ROOT / "runtime"),
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
}


@contextmanager
def started(spec):
    with tempfile.TemporaryDirectory(prefix="corpus-", ignore_cleanup_errors=True) as top:
        folder = Path(top, "notebook")
        folder.mkdir()
        kernel = Kernel(
            folder,
            env=SETTINGS | {"HF_HOME": f"{top}/hf", "IPYTHONDIR": f"{top}/ipython"},
            spec=spec | {"argv": [corpus_python(), *spec["argv"][1:]]},
            prefix=offline.PREFIX,
            transport="ipc",
            ip=f"{top}/socket",
        )
        try:
            yield kernel
        finally:
            kernel.stop(now=True)
