"""Libraries that change how they draw in a notebook, whether or not ipykernel is installed."""

import os

import pytest

from client import plain

WIDGET = "application/vnd.jupyter.widget-view+json"

# Takes ipykernel out of the environment, for every interpreter that loads it as sitecustomize.
WITHOUT_IPYKERNEL = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *a, **k: None if name == "ipykernel" else find(name, *a, **k)
"""

SET_UP = """
import matplotlib.pyplot as plt, pandas as pd, plotly.graph_objects as go, plotly.io, rich
from bokeh.io import output_notebook, push_notebook, show
from bokeh.plotting import figure
from tqdm.auto import tqdm
from transformers.utils import is_in_notebook
output_notebook()
plotly.io.templates.default = "plotly_dark"
%matplotlib inline
%config InlineBackend.figure_formats = ["svg"]
"""

# Each cell, and the types that its last display must have.
DRAWINGS = {
    "for _ in tqdm(range(3)): pass": {"text/plain", WIDGET},
    "rich.print('[bold]x')": {"text/plain", "text/html"},
    "pd.DataFrame({'a': [1]})": {"text/plain", "text/html"},
    "plt.plot([1, 2]);": {"text/plain", "image/svg+xml"},
    "go.Figure(go.Bar(y=[1])).show()": {"application/vnd.plotly.v1+json"},
    "p = figure(); dots = p.scatter([1], [2]); handle = show(p, notebook_handle=True)": {
        "application/javascript",
        "application/vnd.bokehjs_exec.v0+json",
    },
}


def last_display(result):
    return result.of_type("display_data", "execute_result")[-1]["data"]


@pytest.mark.parametrize("has_ipykernel", [True, False])
def test_libraries_draw_for_a_notebook(tmp_path, start_kernel, has_ipykernel):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("" if has_ipykernel else WITHOUT_IPYKERNEL)
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    kernel = start_kernel(env={"PYTHONPATH": path, "BROWSER": "true"})
    kernel.make_unclean()  # so that none of the set-up is in the host
    real = kernel.execute("import ipykernel.kernelapp, ipykernel.ipkernel")
    assert real.ename == (None if has_ipykernel else "ModuleNotFoundError")
    kernel.run(SET_UP)
    for resets in range(2):
        for code, types in DRAWINGS.items():
            assert set(last_display(kernel.run(code))) == types, (code, resets)
        pushed = kernel.run("dots.glyph.size = 9; push_notebook(handle=handle)")
        assert "PATCH-DOC" in str(pushed.of_type("comm_msg"))
        assert kernel.run("for _ in tqdm([1]): pass").of_type("comm_open")
        assert kernel.value("(is_in_notebook(), pd.options.display.max_columns)") == (True, 20)
        assert kernel.value("plotly.io.templates.default") == "plotly_dark"
        if not resets:
            assert kernel.reset()["problems"] == []


def test_keras_redraws_its_bar_in_place(kernel):
    kernel.run("import keras")
    for resets in range(2):
        bar = kernel.run(
            "bar = keras.utils.Progbar(3, interval=0)\nfor n in (1, 2, 3): bar.update(n)"
        )
        assert bar.stdout.count("\r") == 3 and bar.stdout.count("\n") == 1
        assert "3/3" in plain(bar.stdout)
        if not resets:
            kernel.reset()


def test_transformers_bar_and_data_loader_workers(kernel):
    kernel.run(
        "import torch; torch.multiprocessing.set_start_method('fork')\n"
        "from transformers.utils.notebook import NotebookProgressBar\n"
        "class Loud(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 20\n"
        "    def __getitem__(self, n):\n"
        "        print('item', n)\n"
        "        if n == 0: display('from a worker')\n"
        "        return n"
    )
    for resets in range(2):
        bar = kernel.run("bar = NotebookProgressBar(3)\nfor n in range(4): bar.update(n)")
        assert "3/3" in bar.of_type("update_display_data")[-1]["data"]["text/html"]
        loaded = kernel.run("for _ in torch.utils.data.DataLoader(Loud(), num_workers=2): pass")
        assert sorted(loaded.stdout.splitlines()) == sorted(f"item {n}" for n in range(20))
        assert loaded.text == "'from a worker'"
        if not resets:
            kernel.reset()


def test_a_slow_carry_shows_progress_that_the_report_replaces(kernel):
    kernel.make_unclean()
    kernel.run(
        "from afresh.reset import progress; progress.PROGRESS_AFTER_S = 0\n"
        "import numpy; blob = numpy.ones(1 << 23)"
    )
    shown = kernel.run("%reset_gpu").of_type("display_data", "update_display_data")
    assert shown[0]["data"]["text/plain"].startswith("Carrying")
    assert "<table" in shown[-1]["data"]["text/html"]
    assert len({content["transient"]["display_id"] for content in shown}) == 1
