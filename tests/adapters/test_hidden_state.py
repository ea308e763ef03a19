"""What libraries' pickling leaves out, and what they hold natively. Plain Python is the oracle."""

import subprocess

import pytest

from client import corpus_python
from frameworks import reset

# The imports, a cell before the reset, and one after it that prints.
CASES = {
    "what os supports": (
        "import os, shutil",
        "",
        "print(os.open in os.supports_dir_fd, shutil.rmtree.avoids_symlink_attacks)",
    ),
    "tf.data's seeds": (
        "import tensorflow as tf; Dataset = tf.data.Dataset",
        """
tf.random.set_seed(1); numbers = Dataset.range(9)
sampled = Dataset.sample_from_datasets([numbers] * 2, seed=1, rerandomize_each_iteration=True)
data = numbers.shuffle(9, seed=3), numbers.shuffle(9), sampled
first = [list(map(int, each)) for each in data]""",
        "print(first, [list(map(int, each)) for each in data])",
    ),
    "PyTorch's views and retained gradients": (
        "import torch",
        """
weight = torch.ones(3, requires_grad=True)
rows = torch.nn.Parameter(torch.zeros(2, 3), False); row = rows[0]
hidden = weight * 2; hidden.retain_grad(); hidden.square().sum().backward()
torch.backends.mkldnn.conv.fp32_precision = "bf16"; torch.autograd.set_multithreading_enabled(False)
torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)""",
        """
row.copy_(weight * 2); (rows.sum() + weight.sum()).backward()
print(weight.grad, hidden.grad, hidden.retains_grad, row._base is rows)
print(torch.backends.mkldnn.conv.fp32_precision, torch.autograd.is_multithreading_enabled())
print(torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed())""",
    ),
    "RDKit": (
        "from rdkit import Chem, RDLogger, rdBase; from rdkit.Chem import AllChem\n"
        "early = Chem.MolFromSmiles('OCC(N)c1ccccc1')",
        """
class Noted(Chem.Mol): pass
early.SetDoubleProp("pIC50", 5.25); early.GetAtomWithIdx(0).SetProp("role", "donor")
late = Noted(Chem.AddHs(early)); late.note = "mine"; late.SetProp("_Name", "late")
AllChem.EmbedMolecule(late, randomSeed=1)
RDLogger.DisableLog("rdApp.warning"); Chem.SetAllowNontetrahedralChirality(False)
rdBase.SeedRandomNumberGenerator(3); Chem.MolToSmiles(early, doRandom=True)""",
        """
print(early.GetPropsAsDict(), early.GetAtomWithIdx(0).GetProp("role"), type(late), late.note)
print(late.GetProp("_Name"), late.GetConformer().GetPositions().tolist())
print(rdBase.LogStatus(), Chem.GetAllowNontetrahedralChirality())
print([Chem.MolToSmiles(early, doRandom=True) for _ in range(5)])""",
    ),
    "igraph's generator": (
        "import igraph, random",
        "igraph.set_random_number_generator(mine := random.Random(3))",
        "print(igraph.Graph.Erdos_Renyi(9, 0.5).get_edgelist(), mine.random())",
    ),
    "torchdata's checkpoints": (
        "import torch; from torchdata.stateful_dataloader import StatefulDataLoader as Loader",
        """
torch.manual_seed(0)
options = {"shuffle": True}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}
loaders = [Loader(range(8), 2, **each) for each in options]
batches = iter(loaders[0]); next(batches); [next(iter(each)) for each in loaders[1:]]""",
        """
print(next(batches))
for loader, each in zip(loaders, options):
    resumed = Loader(range(8), 2, **each); resumed.load_state_dict(loader.state_dict())
    print(list(resumed), list(loader))""",
    ),
    "persistent workers, torchdata's too": (
        "import torch; from torchdata.stateful_dataloader import StatefulDataLoader as Loader",
        """
class Shuffled(torch.utils.data.IterableDataset):
    def __iter__(self): return iter(torch.randperm(6).tolist())
def noisy(batch): return batch, torch.rand(1).item()
torch.manual_seed(0)
options = {"num_workers": 2, "persistent_workers": True, "collate_fn": noisy}
options["multiprocessing_context"] = "fork"
loaders = [Loader(range(8), 2, shuffle=True, **options)]
loaders += (cls(Shuffled(), 3, **options) for cls in (Loader, torch.utils.data.DataLoader))
first = list(map(list, loaders))""",
        """
for loader in loaders * 2: print(list(loader), torch.rand(1))
print(loaders[0].state_dict()["_snapshot"]["_main_snapshot"]["_base_seed"])""",
    ),
    "spaCy": (
        "import spacy.matcher; nlp = spacy.blank('en')",
        """
nlp.vocab["btw"].is_stop, nlp.vocab["not"].is_stop = True, False
nlp.tokenizer.faster_heuristics = False
matcher = spacy.matcher.Matcher(nlp.vocab)
matcher.add("A", [[{"LOWER": "very", "OP": "+"}, {"LOWER": "good"}]], greedy="LONGEST")""",
        """
text = nlp("btw not very very good")
print([word for word in text if word.is_stop], matcher(text, as_spans=True))
print(len(nlp.vocab), nlp.tokenizer.faster_heuristics)""",
    ),
    "Flax, JAX and Orbax": (
        "import flax.linen, flax.nnx, jax, os, orbax.checkpoint as orbax",
        """
flax.config.update("flax_return_frozendict", True)
flax.linen.set_logical_axis_rules((("batch", "data"),))
class Count(flax.nnx.Variable): pass
flax.nnx.register_variable_name("count", Count)
jax.config.update("jax_default_device", jax.devices("cpu")[0])
manager = orbax.CheckpointManager(os.path.abspath(f"checkpoints {os.getpid()}"))
def save(step):
    manager.save(step, args=orbax.args.StandardSave({"step": step})); manager.wait_until_finished()
save(0)""",
        """
save(1)
print(flax.config.flax_return_frozendict, flax.linen.get_logical_axis_rules(), manager.all_steps())
print(flax.nnx.variable_name_from_type(Count), str(jax.config.jax_default_device)[:3])""",
    ),
    "the boosters that LightGBM has not saved yet": (
        "import lightgbm, numpy as np",
        """
X = np.random.default_rng(0).random((300, 4)); quiet = {"verbose": -1, "num_threads": 1}
folds = lightgbm.cv(quiet, lightgbm.Dataset(X, X[:, 0]), 3, stratified=False, return_cvbooster=True)
stump = lightgbm.train(quiet, lightgbm.Dataset(X, X[:, 0] * 0), 1, keep_training_booster=True)""",
        """
for booster in *folds["cvbooster"].boosters, stump:
    print(booster.feature_importance("gain").tolist(), booster.predict(X[:2]).tolist())
    print(booster.trees_to_dataframe().to_csv(float_format="%.12g"))""",
    ),
    "CatBoost's models": (
        "import catboost, numpy as np",
        """
X = np.random.default_rng(0).random((99, 4)); y = X[:, 0]
unfit = catboost.CatBoostRegressor(3, verbose=0, thread_count=1, allow_writing_files=False)
model = unfit.copy().fit(X, y, eval_set=(X[:3], y[:3]))""",
        """
for _ in range(2):
    print(model.n_features_in_, model.get_n_features_in(), model.get_test_evals())
    print(model.evals_result_, model.predict(X[:2]), model == model.copy(), unfit.is_fitted())
    model.fit(np.c_[X, X], y, eval_set=(np.c_[X, X][:2], y[:2])); X = np.c_[X, X]
print(unfit.fit(X, y).n_features_in_, unfit.predict(X[:2]))""",
    ),
    "iterators over a Hugging Face Dataset": (
        "import datasets",
        """
parts = [datasets.Dataset.from_dict({"n": range(size)}) for size in (7, 30)]
data = datasets.concatenate_datasets(parts)
iterators = iter(data), iter(data["n"]), data.iter(5), data.iter(4, drop_last_batch=True)
first = [[next(each) for _ in range(2)] for each in iterators]""",
        "print(first, list(map(list, iterators)), type(data.data.to_reader()))",
    ),
    "a Hugging Face IterableDataset, which takes PyTorch's as a base": (
        "import datasets, torch",
        "data = datasets.Dataset.from_dict({'n': range(4)}).to_iterable_dataset()",
        "print(list(torch.utils.data.DataLoader(data, 2)))",
    ),
    "SciPy's FFT backends": (
        "import scipy.fft",
        """
class Backend:
    __ua_domain__ = "numpy.scipy.fft"
    def __init__(self, name): self.name, self.calls = name, 0
    def __ua_function__(self, method, arguments, options):
        self.calls += 1
        return self.name if method.__name__ == self.name else NotImplemented
scipy.fft.set_global_backend(first := Backend("fft"))
scipy.fft.register_backend(Backend("dct"))""",
        "print(scipy.fft.fft([1]), scipy.fft.dct([1]), first.calls)",
    ),
    "Arrow's memory pool and compute functions": (
        "import pyarrow as pa, pyarrow.compute as pc",
        """
pa.set_memory_pool(pa.system_memory_pool())
signature = {"summary": "", "description": ""}, {"x": pa.int64()}, pa.int64()
pc.register_scalar_function(lambda _, x: pc.add(x, step), "shift", *signature)
pc.register_aggregate_function(lambda _, x: x[-1], "final", *signature)""",
        """
step, table = 5, pa.table({"key": [1, 1], "x": [2, 3]})
print(pa.default_memory_pool().backend_name, pc.call_function("shift", [table["x"]]).to_pylist())
print(table.group_by("key", use_threads=False).aggregate([("x", "final")]).to_pylist())""",
    ),
    "tracemalloc, and objects that are no longer frozen": (
        "import gc, tracemalloc; ring = []; gc.freeze()",
        "tracemalloc.start(2); gc.unfreeze()",
        """
print(tracemalloc.is_tracing(), tracemalloc.get_traceback_limit())
print(any(each is ring for each in gc.get_objects()))""",
    ),
    "NumPy's, SciPy's and Arrow's": (
        "import numpy as np, pyarrow as pa",
        """
from scipy.stats.sampling import DiscreteGuideTable
np.random.set_bit_generator(np.random.PCG64(3))
sampler = DiscreteGuideTable([0.2] * 5, random_state=1); sampler.rvs(9)
class Label(pa.ExtensionType):
    def __init__(self, name): super().__init__(pa.int64(), name)
    def __arrow_ext_serialize__(self): return self.extension_name.encode()
    @classmethod
    def __arrow_ext_deserialize__(cls, storage, name): return cls(name.decode())
schema = pa.schema({name: Label(name) for name in ("stays", "goes")})
pa.register_extension_type(Label("stays")); pa.register_extension_type(Label("goes"))
pa.unregister_extension_type("goes")""",
        "print(np.random.rand(2), sampler.rvs(9), pa.ipc.read_schema(schema.serialize()).types)",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_as_in_plain_python(corpus_kernel, case):
    kernel, (imports, before, after) = corpus_kernel, CASES[case]
    command = corpus_python(), "-c", "\n".join(CASES[case])
    expected = subprocess.check_output(command, cwd=kernel.folder, text=True)
    kernel.run(imports)
    kernel.make_unclean()
    kernel.run(before)
    for _ in range(2):
        reset(kernel)
        kernel.make_unclean()
    assert kernel.run(after).stdout == expected


def test_the_loss_of_jaxs_mesh_is_named(kernel):
    kernel.run("import jax; jax.set_mesh(jax.make_mesh((1,), ('data',)));")
    assert "jax.set_mesh was lost" in kernel.run("%reset_gpu --quiet").stderr
    assert kernel.run("%reset_gpu --quiet").stderr == ""


def test_opencv_is_told_again_not_to_use_opencl(corpus_kernel):
    """Without a device it would say False in any case, so this reads the note of the last call."""
    kernel = corpus_kernel
    kernel.run("import cv2; from afresh.adapters import opencv_opencl")
    kernel.make_unclean()
    kernel.run("cv2.ocl.setUseOpenCL(False)")
    reset(kernel)
    assert kernel.value("opencv_opencl.wanted") is False
