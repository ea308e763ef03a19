"""Set-ups and checks that test files share, mostly those of the framework adapters."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

from client import ROOT, Kernel, corpus_python


def shared_kernel(set_up, env=None):
    """A fixture with one kernel for a whole file, since starting one and its imports are slow."""

    @pytest.fixture(scope="module")
    def notebook(tmp_path_factory):
        kernel = Kernel(tmp_path_factory.mktemp("notebook"), env=env)
        try:
            kernel.run(set_up)
            assert kernel.status()["why_not_clean"] is None
            yield kernel
        finally:
            kernel.stop(now=True)

    return notebook


def tf_keras_folder():
    """Installs it apart, since it asks for the `tensorflow` that would overwrite tensorflow-cpu."""
    release = importlib.metadata.version("tensorflow-cpu").rpartition(".")[0]
    folder = ROOT / "build" / f"tf_keras-{release}"
    if not folder.exists():
        install = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder
        subprocess.run([*install, f"tf_keras=={release}.*"], check=True)
    return folder


def with_tensorboard():
    """A line that lets a notebook import it. Only the corpus's environment has it."""
    (folder,) = Path(corpus_python()).parents[1].glob("lib/*/site-packages")
    return f"__import__('sys').path.append({str(folder)!r})"


def reset(kernel, options=""):
    report = kernel.reset(options)
    assert report["problems"] == []
    return report


def crash(kernel):
    assert kernel.execute("__import__('os').abort()").ename == "ContextDied"


def assert_training_goes_on(kernel, names):
    """The notebook defines start(), which seeds and builds `names`, and step().

    step() returns all that should match a run without a reset, to the bit.
    """
    kernel.run(f"{names} = start()\nexpected = [step() for _ in range(4)]")
    kernel.run(f"{names} = start()\nsteps = [step() for _ in range(2)]")
    for _ in range(2):  # what has been kept can be kept again
        before = kernel.status()["context_pid"]
        report = reset(kernel, f"--keep {names.replace(',', '')}")
        assert set(report["restored"]) == set(names.split(", "))
        assert kernel.status()["context_pid"] != before
        kernel.run("steps.append(step())")
    steps, expected = kernel.value("(steps, expected)")
    assert steps == expected
    assert steps[2] != steps[3]
