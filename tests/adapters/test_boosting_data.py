"""The data of XGBoost, LightGBM and CatBoost: it trains the same models after a reset."""

import pytest

from client import ROOT, Kernel, afresh_spec, corpus_python
from frameworks import crash, reset

SET_UP = """
import catboost, lightgbm, xgboost, numpy as np, pandas as pd, scipy.sparse
rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3)); y = X[:, 0] + rng.random(600); weight = rng.random(600)
sparse = scipy.sparse.csr_matrix(X.clip(0))
frame = pd.DataFrame({
    "number": X[:, 0], "negative": -1 - weight, "gaps": np.where(X[:, 1] > 0, X[:, 2], np.nan),
    "few": rng.integers(0, 3, 600), "high": 5.0, "low": -5.0, "zero": 0.0, "none": np.nan,
    "kind": pd.Categorical(np.where(y > 1, "b", "a"), ["c", "b", "a"]),
})
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    spec = afresh_spec()
    spec["argv"][0] = corpus_python()
    env = {"PYTHONPATH": str(ROOT / "runtime")}
    kernel = Kernel(tmp_path_factory.mktemp("notebook"), spec=spec, env=env)
    try:
        kernel.run(SET_UP)
        assert kernel.status()["why_not_clean"] is None, "CatBoost imports Polars"
        yield kernel
    finally:
        kernel.stop(now=True)


def assert_stays(notebook, *events):
    """The notebook defines make(), which returns a dict, and observe(), which takes that."""
    notebook.make_unclean()
    notebook.run("expected = observe(make()); data = make()")
    for event in events:
        event(notebook)
        assert notebook.status()["why_not_clean"] is None
        notebook.run("found = observe(data)")
        found, expected = notebook.value("found, expected")
        assert found == expected


def test_xgboost(notebook):
    notebook.run("""
def make():
    options = {"weight": weight, "enable_categorical": True}
    bins = xgboost.QuantileDMatrix(frame, y, **options)
    return {
        "plain": xgboost.DMatrix(frame, y, base_margin=X[:, 2], **options),
        "groups": xgboost.DMatrix(X, y, group=[200, 400], feature_weights=[1, 2, 3]),
        "bins": bins,
        "referring": xgboost.QuantileDMatrix(frame[:50], y[:50], ref=bins, enable_categorical=True),
        "sparse": xgboost.QuantileDMatrix(sparse, X[:, :2], qid=[0] * 600),
    }

def observe(data):
    found = {}
    for name, matrix in data.items():
        others = [(data["referring"], "valid")] if name == "bins" else []
        scores, settings = {}, {"colsample_bytree": 0.7, "nthread": 1}
        model = xgboost.train(settings, matrix, 2, evals=others, evals_result=scores)
        facts = matrix.feature_names, matrix.feature_types, matrix.get_group().tolist()
        found[name] = bytes(model.save_raw("json")), str(scores), facts, type(matrix).__name__
    return found
""")
    assert_stays(notebook, reset, crash, reset)


def test_a_matrix_that_the_host_has_gets_its_changes(notebook):
    reset(notebook)
    notebook.run("data = make()")
    reset(notebook)
    notebook.run("data['bins'].num_row(); made = xgboost.DMatrix(X, y, weight=weight)")
    notebook.make_unclean()
    notebook.run("""
made.set_weight([]); made.feature_names = list("abc"); made.note = 1
for matrix in made, data["bins"], data["plain"]:
    matrix.set_label(weight)""")
    reset(notebook)
    notebook.run("""
for matrix in made, data["bins"], data["plain"]:
    assert (matrix.get_label() == weight.astype("float32")).all()
assert not len(made.get_weight()) and made.feature_names == list("abc") and made.note == 1""")


def test_bins_are_made_again_whatever_the_size_and_sign_of_the_values(notebook):
    notebook.run("""
def make():
    rng, data = np.random.default_rng(0), []
    for rows in 1, 2, 300:
        scales = 10.0 ** rng.integers(-7, 8, 60)
        values = (rng.normal(size=(rows, 60)) + rng.choice([0, -10, 10], 60)) * scales
        data.append(xgboost.QuantileDMatrix(values, rng.normal(size=rows), max_bin=16))
    return data

def observe(data):
    models = (xgboost.train({"max_bin": 16, "nthread": 1}, matrix, 2) for matrix in data)
    return [m.get_quantile_cut()[1].tobytes() for m in data], [bytes(m.save_raw()) for m in models]
""")
    assert_stays(notebook, reset)


def test_lightgbm(notebook):
    notebook.run("""
def make():
    settings = {"params": {"verbose": -1}}
    built = lightgbm.Dataset(frame, y, weight=weight, **settings).construct()
    return {
        "built": built,
        "unbuilt": lightgbm.Dataset(X, y, group=[200, 400], **settings),
        "built on it": built.create_valid(frame[:99], y[:99], **settings).construct(),
        "to be built on it": built.create_valid(frame[99:], y[99:], **settings),
    }

def observe(data):
    built, unbuilt, *others = data.values()
    quiet = {"verbose": -1}
    models = lightgbm.train(quiet, built, 2, others), lightgbm.train(quiet, unbuilt, 2)
    return [(model.model_to_string(), str(model.best_score)) for model in models]
""")
    assert_stays(notebook, reset, reset)


def test_catboost(notebook):
    notebook.run("""
np.savetxt("table.tsv", np.c_[y, X], delimiter="\\t")

def make():
    mixed = frame[["number", "kind"]].assign(text=np.where(X[:, 1] > 0, "up and away", "down low"))
    labels, changing = np.where(y > 0.5, "yes", "no"), mixed.to_numpy()
    numbers = catboost.Pool(X, y, weight=weight, feature_names=list("abc"))
    pools = {
        "numbers": numbers.set_baseline(X[:, 2]),
        "slice": numbers.slice(np.arange(100, 400)).slice(np.arange(0, 300, 2)),
        "frame": catboost.Pool(frame[["number", "gaps"]], y),
        "text": catboost.Pool(mixed, labels, cat_features=["kind"], text_features=["text"]),
        "changed since": catboost.Pool(changing, y, cat_features=[1, 2]),
        "pairs": catboost.Pool(X, y, group_id=np.arange(600) // 9, pairs=[[0, 1], [9, 11]]),
        "sparse": catboost.Pool(sparse, y),
        "file": catboost.Pool("table.tsv"),
        "quantized": catboost.Pool(mixed, labels, weight=weight, cat_features=["kind", "text"]),
        "quantized classes": catboost.Pool(X, (y > 0.5) * 3),
    }
    for name in "quantized", "quantized classes":
        pools[name].quantize(border_count=7)
    changing[:, 0] = mixed["number"] = 0
    return pools

def observe(pools):
    found = {}
    for name, pool in pools.items():
        is_of_classes = name.startswith(("text", "quantized"))
        loss = "Logloss" if is_of_classes else "PairLogit" if name == "pairs" else "RMSE"
        settings = {"iterations": 3, "loss_function": loss, "allow_writing_files": False}
        model = catboost.CatBoost(settings | {"thread_count": 1}).fit(pool, verbose=False)
        facts = pool.get_label()[:5], pool.get_feature_names(), model.classes_, pool.is_quantized()
        found[name] = model.get_leaf_values().tolist(), repr(facts)
    return found
""")
    assert_stays(notebook, reset, crash, reset)
    notebook.run("pool = data.pop('file'); np.savetxt('table.tsv', X)")
    assert "file has changed" in reset(notebook)["released"]["pool"]
