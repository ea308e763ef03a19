"""Random streams that only a native library holds. Plain Python is the oracle."""

import ast
import os
import subprocess

import pytest

from client import ROOT, corpus_python
from frameworks import crash, reset

# The imports, and then `seed()` and `draw()`.
LIBRARIES = {
    "numba": (
        "import numba, random, numpy as np",
        """
@numba.njit
def seed(): np.random.seed(1); random.seed(2)
@numba.njit
def draw(): return np.random.normal(), random.random()
""",
    ),
    "opencv": (
        "import cv2, numpy as np",
        """
def seed(): cv2.setRNGSeed(1); cv2.setNumThreads(1); cv2.setUseOptimized(False)
def draw(): return cv2.randn(np.zeros(3), 0, 1).tolist(), cv2.getNumThreads(), cv2.useOptimized()
""",
    ),
    "faiss": (
        "import faiss, numpy as np; faiss.omp_set_num_threads(1)",
        """
def seed(): global index; index = faiss.IndexHNSWFlat(1, 2)
def draw():
    index.add(np.arange(9, dtype="float32")[:, None])
    return faiss.vector_to_array(index.hnsw.levels).tolist()
""",
    ),
    "hnswlib": (
        "import hnswlib, numpy as np",
        """
unused = hnswlib.Index("l2", 1)
def seed(): global index; index = hnswlib.Index("l2", 1); index.init_index(99, M=2)
def draw():
    index.add_items(np.arange(9.0)[:, None], num_threads=1)
    return index.__getstate__()[0]["element_levels"][: index.element_count].tolist()
""",
    ),
    "polars": (
        "import polars as pl",
        """
def seed(): pl.set_random_seed(1)
def draw(): return pl.Series(range(1000)).sample(4).to_list()
""",
    ),
    "xgboost": (
        "import xgboost, numpy as np",
        """
X, options = np.random.RandomState(0).rand(200, 5), {"subsample": 0.5, "nthread": 1, "seed": 7}
def train(booster):
    return xgboost.train(options, xgboost.DMatrix(X, X[:, 0], nthread=1), 2, xgb_model=booster)
def seed(): global booster; booster = train(None)
def draw():
    global booster
    booster = train(booster)
    return booster.inplace_predict(X[:3]).tolist()
""",
    ),
}
UNSEEDED = {name: LIBRARIES[name] for name in ("numba", "opencv", "polars")}
UNSEEDED["igraph"] = (
    "import igraph; igraph.set_random_number_generator(None)",
    "\ndef draw(): return igraph.Graph.Erdos_Renyi(12, 0.5).get_edgelist()",
)
SEEDED = "seed(); drawn = [draw()]\n"
DRAW = "drawn.append(draw())\n"


def in_plain_python(library, code):
    program = "\n".join((*LIBRARIES[library], code, "print(drawn)"))
    command, env = [corpus_python(), "-c", program], {"PYTHONPATH": str(ROOT / "runtime")}
    return ast.literal_eval(subprocess.check_output(command, env=os.environ | env, text=True))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_seeded_stream_goes_on(corpus_kernel, library):
    kernel, (imports, functions) = corpus_kernel, LIBRARIES[library]
    kernel.run(imports)
    kernel.make_unclean()
    kernel.run(functions + SEEDED)
    for events in [reset], [reset, reset], [crash]:
        kernel.run("%reset_gpu --dry-run")
        kernel.make_unclean()
        for event in events:
            event(kernel)
        kernel.run(DRAW)
    reset(kernel)
    kernel.run("seed();" + DRAW)
    assert kernel.value("drawn") == in_plain_python(library, SEEDED + 3 * DRAW + "seed();" + DRAW)


@pytest.mark.parametrize("library", sorted(LIBRARIES.keys() - {"polars"}))  # which starts threads
def test_it_goes_into_a_block_and_out_again(library):
    block = f"with afresh.gpu_scope(quiet=True): {DRAW}"
    code = f"import afresh\n{SEEDED}{block}{DRAW}{block}"
    assert in_plain_python(library, code) == in_plain_python(library, SEEDED + 3 * DRAW)


@pytest.mark.parametrize("library", UNSEEDED)
def test_without_a_seed_no_context_or_trial_repeats_a_draw(corpus_kernel, library):
    kernel = corpus_kernel
    kernel.run("import afresh\n" + "".join(UNSEEDED[library]))
    reset(kernel)
    kernel.run("drawn = [draw()]")
    for _ in range(2):
        kernel.make_unclean()
        kernel.run(DRAW)
        reset(kernel)
    kernel.run("drawn += [draw(), afresh.isolated(draw)(), afresh.isolated(draw)()]")
    assert kernel.value("len(set(map(str, drawn)))") == 6


def test_a_booster_that_has_lost_its_sampler_says_so(kernel):
    kernel.run("""
import xgboost, numpy as np
X = np.random.RandomState(0).rand(200, 5); data = xgboost.DMatrix(X, X.sum(1), nthread=1)
def updated(booster):
    booster.update(data, booster.num_boosted_rounds())
    return booster
def begin(**options):
    return updated(xgboost.Booster({"nthread": 1, **options}, [data]))
expected = updated(begin()).predict(data).tolist()""")
    assert "afresh/adapters" not in kernel.run("begin(misspelt=1);").stderr  # XGBoost's warning
    kernel.make_unclean()
    kernel.run("rows, columns, plain = begin(subsample=0.5), begin(colsample_bynode=0.5), begin()")
    for event in reset, crash, reset:
        event(kernel)
    for name in "rows", "columns":
        assert "sampler was lost" in kernel.execute(f"updated({name})").evalue
    kernel.run("assert updated(plain).predict(data).tolist() == expected")
    kernel.run("updated(rows.copy()); updated(rows.reset())")
    assert "Left out" not in kernel.run("%save_state").text
    kernel.run("%load_state\nassert updated(columns).num_boosted_rounds() == 2")
