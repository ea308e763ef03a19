"""States with frameworks' values, which wait until they are used, and with models from a card."""

import pytest

from client import ipykernel_spec
from simulated import SimulatedCard, cuda_build
from states import files_of, run_script

MIB = 1 << 20
KERAS = """
import os; os.environ["KERAS_BACKEND"] = "{backend}"
import dataclasses, jax, keras, numpy as np
X = np.linspace(0, 1, 1 << 20, dtype="float32").reshape(-1, 4)
def build():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model
def step():
    return float(model.train_on_batch(X[:8], X[:8, 0])), layer.kernel.numpy().tolist()
model, other, forgotten = build(), build(), build()
layer = model.layers[0]
step()
@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Parameters:
    weights: object
parameters, key = Parameters(jax.numpy.arange(1e6)), jax.random.key(1)
activations = [jax.nn.relu, jax.nn.silu]
"""


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_loading_starts_no_framework_and_training_goes_on(start_kernel, tmp_path, backend):
    first = start_kernel()
    first.run(KERAS.format(backend=backend))
    said = first.run("%save_state --keep model other").text
    assert (
        "Left out: forgotten (it holds a Keras model)\nTo save these too: --keep forgotten" in said
    )
    expected = first.value("[step(), step()]")

    second = start_kernel()
    second.run("%load_state")
    assert second.status()["why_not_clean"] is None
    second.make_unclean()
    assert second.reset()["copied"] < MIB
    assert "Left out" not in second.run("%save_state").text  # what waits needs no --keep
    second.run("%load_state")
    assert second.status()["clean"]
    second.run("steps = [step(), step()]; leaves = jax.tree.leaves(parameters)")
    assert second.value("steps") == expected
    assert second.value("isinstance(leaves[0], jax.Array), float(leaves[0][-1])") == (True, 999_999)
    assert second.value("type(__import__('__main__').other).__name__") == "Waiting"
    second.run("assert other.dtype_policy is model.dtype_policy")
    assert second.value("activations == [jax.nn.relu, jax.nn.silu]")

    if backend == "jax":
        source = f"""
import afresh
afresh.load_state("notebook.afresh")
assert type(other) is keras.Sequential and type(key) is type(jax.random.key(0))
assert [step(), step()] == {expected}
"""
        run_script(tmp_path, source)
        source = "import afresh; afresh.load_state('notebook.afresh'); X, parameters"
        source += "; assert {'model', 'layer', 'other'}.isdisjoint(globals())"
        done = run_script(tmp_path, source, env={"KERAS_BACKEND": "numpy"})
        assert " (it needs Keras on jax, and not on numpy)" in done.stdout


def test_other_libraries(start_kernel, tmp_path):
    first = start_kernel()
    first.run("""
import numpy as np, polars as pl, pyarrow as pa, tokenizers, xgboost
from sklearn.linear_model import Ridge
X = np.arange(1e6).reshape(-1, 1)
table = pa.table({"x": X[:, 0], "y": -X[:, 0]})
frame = pl.DataFrame({"x": X[:9, 0]}); query = frame.lazy().sum(); frames = [frame]
scale, scaled = 1, frame.lazy().select(pl.col("x").map_elements(lambda x: x * scale, pl.Float64))
ridge = Ridge().fit(X[:9], X[:9, 0])
booster = xgboost.train({}, matrix := xgboost.DMatrix(X[:9], X[:9, 0]), 2)
tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
tokenizer.train_from_iterator(["hello world"])
def answers():
    predictions = ridge.predict(X[:2]).tolist(), booster.predict(matrix).tolist()
    sums = query.collect().item(), table["y"].to_numpy().sum().item()
    return predictions, sums, tokenizer.encode("world").ids, frames[0] is frame
""")
    assert "Left out" not in first.run("%save_state").text
    second = start_kernel()
    second.run("%load_state")
    assert second.status()["why_not_clean"] is None
    second.make_unclean()
    assert second.reset()["copied"] < MIB
    second.run("found = answers()")
    assert second.value("found") == first.value("answers()")
    second.run("scale = 2; total = scaled.sum().collect().item()")
    assert second.value("total") == 72
    assert b"afresh." not in b"".join(files_of(tmp_path / "notebook.afresh").values())


def test_a_model_from_a_card_returns_to_one_or_loads_without(start_kernel, tmp_path):
    card = SimulatedCard(tmp_path)
    first = start_kernel(env=card.env)
    first.run("""
import numpy as np, torch
from torch.cuda import device_count, is_available
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.nn.Linear(600, 600), torch.nn.Linear(600, 600)
        self.b.weight = self.a.weight
X = np.arange(1e6); tensor = torch.from_numpy(X)
model, spare = Net().cuda(), Net().cuda()
optimizer, weight = torch.optim.SGD(model.parameters(), 0.1), model.a.weight
losses = torch.arange(3.0).cuda()
def total(): return model.b.weight.detach().cpu().sum().item()
expected = total()
%reset_gpu --keep model optimizer --offload spare
losses = losses.cuda()
""")
    said = first.run("%save_state --keep model optimizer").text
    assert "Will load on the CPU: losses" in said and "--keep spare" in said
    first.run("%save_state --keep model optimizer spare")
    first.stop()
    checks = """
X[0] = 7
assert total() == expected and tensor[0] == 7 and losses.tolist() == [0, 1, 2]
assert type(model) is Net and weight is model.b.weight is optimizer.param_groups[0]["params"][0]
assert is_available is torch.cuda.is_available and device_count is torch.cuda.device_count
print(weight.device, spare.a.bias.device)
"""
    second = start_kernel(env=card.env)
    second.run("%load_state")
    assert second.status()["clean"] and card.used() == [0]
    assert second.run(checks).stdout == "cuda:0 cuda:0\n"
    assert second.reset()["released"].keys() == {"model", "optimizer", "spare"}

    without = start_kernel(spec=ipykernel_spec(), env={"CUDA_VISIBLE_DEVICES": ""})
    result = without.run("import afresh; afresh.load_state()" + checks)
    assert result.stdout == "cpu cpu\n" and "They are whole, on the CPU" in result.stderr


def test_cupys_arrays_keep_their_views(start_kernel, tmp_path):
    kernel = start_kernel(env=SimulatedCard(tmp_path).env | {"PYTHONPATH": cuda_build("cupy")})
    kernel.run("import cupy, numpy as np\nwhole = cupy.asarray(np.arange(9.0)); view = whole[5:]")
    for _as_arrays_and_then_as_stand_ins in range(2):
        kernel.run("%save_state\ndel whole, view\n%reset_gpu\n%load_state")
        assert kernel.status()["clean"]
        kernel.run("assert view.data.ptr == whole.data.ptr + 40 and view.get()[0] == 5")
        kernel.reset()


def test_views_of_a_plain_array_are_saved_on_it(kernel):
    kernel.run("""
import array, pyarrow, torch
raw = array.array("B", [1, 2, 3])
tensor, buffer = torch.frombuffer(raw, dtype=torch.uint8, offset=1), pyarrow.py_buffer(raw)""")
    kernel.run("%save_state saved\ndel raw, tensor, buffer\n%load_state saved")
    kernel.run("raw[1] = 7")
    assert kernel.value("tensor.tolist(), list(buffer.to_pybytes())") == ([7, 3], [1, 7, 3])


def test_what_a_librarys_own_pickling_would_lose(corpus_kernel):
    kernel = corpus_kernel
    kernel.run("""
import catboost, hnswlib, numpy as np, shapely, tokenizers
from scipy.stats.sampling import DiscreteAliasUrn
X = np.random.rand(99, 4); pool = catboost.Pool(X, X[:, 0])
model = catboost.CatBoostRegressor(3, verbose=0, thread_count=1, allow_writing_files=False)
model.fit(pool, eval_set=(X[:3], X[:3, 0]))
def answers(): return model.n_features_in_, model.get_test_evals(), model.predict(X).tolist()
expected = answers()
index, urn = hnswlib.Index("l2", 4), DiscreteAliasUrn([1, 2, 3], random_state=1)
index.init_index(999, M=2)
def draw():
    index.add_items(X, num_threads=1)
    return index.__getstate__()[0]["element_levels"][:198].tolist(), urn.rvs(50).tolist()
draw()
point = shapely.set_precision(shapely.Point(1, 2), 1)
tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
tokenizer.encode_special_tokens = True""")
    assert "Left out: pool (it holds a Pool" in kernel.run("%save_state").text
    kernel.run("drawn = draw(); del model\n%reset_gpu\n%load_state")
    kernel.run("assert answers() == expected and draw() == drawn")
    kernel.run("assert shapely.get_precision(point) == 1 and tokenizer.encode_special_tokens")
