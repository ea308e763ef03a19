"""What differs between builds of Python and NumPy. `make test-pythons` runs these on others."""

import importlib.util

import pytest

from client import ipykernel_spec


def test_numpy_leaves_the_context_clean(start_kernel):
    kernel = start_kernel(env={"OPENBLAS_NUM_THREADS": "2"})
    kernel.run("import numpy as np; X = np.ones((500, 500)); X @ X;")
    assert kernel.status()["why_not_clean"] is None
    assert kernel.reset()["imported_last"] == []
    assert kernel.value("float((X @ X).max())") == 500


def test_trials_need_no_optional_part_of_os(kernel):
    kernel.run("import afresh, os; vars(os).pop('memfd_create', None);")  # as on conda's Python
    assert kernel.value("afresh.refit(abs, [-1]).values") == [1]


def test_any_number_of_libraries_may_start_threads_on_import(kernel):
    (installed := kernel.folder / "site-packages").mkdir()
    names = [f"busy{number}" for number in range(8)]
    for name in names:
        (installed / f"{name}.py").write_text(
            "import threading, time\n"
            "threading.Thread(target=time.sleep, args=(1e6,), daemon=True).start()"
        )
    kernel.run(f"import afresh, sys; sys.path.append('site-packages'); import {', '.join(names)}")
    assert kernel.value("afresh.refit(lambda _: busy7.__name__, [0]).values") == ["busy7"]


def test_a_hook_that_needs_a_library_which_comes_last(kernel):
    (installed := kernel.folder / "site-packages").mkdir()
    (installed / "busy.py").write_text("import socket; link, scale = socket.socket(), 3")
    kernel.run("import sys; sys.path.append('site-packages'); import busy")
    kernel.run("class A:\n    def __setstate__(self, _): self.n = busy.scale\na = A(); a.n = 3")
    assert not kernel.reset()["released"]
    assert kernel.value("a.n") == 3


def test_on_ipykernel_it_says_which_kernel_to_choose(start_kernel):
    error = start_kernel(spec=ipykernel_spec()).execute("import afresh; afresh.status()")
    assert (error.ename, "Python 3 (afresh)" in error.evalue) == ("RuntimeError", True)


def test_users_are_told_when_an_adapter_is_off(kernel):
    (library := kernel.folder / "site-packages" / "flax").mkdir(parents=True)
    (library / "__init__.py").write_text("")  # a release without what the adapter imports
    kernel.run("import sys; sys.path.insert(0, 'site-packages'); import flax")
    why = "ModuleNotFoundError: No module named 'flax.serialization'"
    assert kernel.status()["adapters_off"] == {"flax": why}
    told = f"The adapter for flax is off ({why})"
    assert kernel.run("for _ in range(2):\n    %reset_gpu --quiet").stderr.count(told) == 1
    assert told in kernel.run("%reset_gpu").text


def test_a_users_module_may_have_a_librarys_name(kernel):
    for name in ("keras", "sklearn", "torch"):
        (kernel.folder / f"{name}.py").write_text("calls = []")
    kernel.make_unclean()
    kernel.run("import keras, sklearn, torch; torch.calls.append(1)")
    report = kernel.reset()
    assert (report["adapters_off"], report["problems"]) == ({}, [])
    assert kernel.value("torch.calls") == [1]


def test_cards_are_hidden_from_a_library_whose_adapter_is_off(kernel):
    if not importlib.util.find_spec("jax"):
        pytest.skip("it needs JAX")
    kernel.run("import sys; sys.modules['afresh.adapters.jax'] = None\nimport jax")
    assert "jax" in kernel.status()["adapters_off"]
    assert kernel.run("%%cpu\njax.config.jax_platforms").text == "'cpu'"
