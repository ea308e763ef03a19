"""What differs between builds of Python and NumPy. `make test-pythons` runs these on others."""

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
