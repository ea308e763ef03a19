"""Where a library lacks a private name, afresh does without. Here, that is a failure.

Names that afresh cannot do without fail the tests of their own feature.
"""

from frameworks import shared_kernel

# These are loaded by their own tests, which have them installed apart.
APART = {
    *("cupy", "tf_keras", "duckdb", "lightgbm", "lmdb", "soundfile", "hnswlib", "wandb"),
    *("tensorboard.summary.writer.event_file_writer", "tensorboardX", "rdkit", "igraph"),
    *("spacy.tokens", "mlflow.utils.thread_utils", "faiss", "catboost", "shapely", "cv2"),
}
notebook = shared_kernel("""
import importlib, afresh
from afresh.plugins import adapters
from afresh.gpu import questions
""")


def test_every_adapter_loads(notebook):
    notebook.run(f"""
for module in adapters._BUILT_IN.keys() - {APART | {"tensorflow.python"}}:
    importlib.import_module(module)""")
    assert notebook.status()["adapters_off"] == {}
    assert notebook.value("adapters._BUILT_IN.keys() - adapters._loaded") == APART


def test_pytorch_has_all_that_is_read_or_replaced(notebook):
    notebook.run("""
import torch
from afresh.adapters import switches, torch_settings
from afresh.adapters.torch_questions import _ALLOCATORS
settings = switches.read(torch, torch_settings.EARLY | torch_settings.LATE)
in_cuda = "_lazy_init _lazy_call is_initialized device_count current_device get_device_properties"
replaced = [getattr(torch.cuda, name) for name in in_cuda.split()]
replaced += [torch.cuda._check_bf16_tensor_supported]
replaced += [getattr(torch._C, name) for name in (*_ALLOCATORS, "_cuda_getDeviceCount")]
scaler = torch.amp.GradScaler("cpu"); scaler.scale(torch.ones(1))""")
    assert notebook.value("[path for path in settings if settings[path] is None]") == []
    assert notebook.value("all('questions' in f.__code__.co_filename for f in replaced)")
    notebook.run("""
import sys, torch._dynamo, torch._inductor.config, torch.export
from afresh.adapters import torch_compiler
kind = torch.utils._config_module.ConfigModule
configs = {name for name, module in sys.modules.items() if issubclass(type(module), kind)}""")
    assert notebook.value("configs ^ torch_compiler._options().keys()") == set()
    assert notebook.value("scaler._scale.item()") == 65536


def test_tensorflow_keras_and_pandas_have_all_that_is_read(notebook):
    notebook.run("""
import keras, pandas
from afresh.adapters import tensorflow as adapter
adapter.tf.random.set_seed(1); eager = adapter.context.context()""")
    assert notebook.value("[name for name in adapter._OPTIONS if not hasattr(eager, name)]") == []
    assert notebook.value("hasattr(keras.Layer, '_obj_type')")
    assert notebook.value("pandas.Index([1])._references is not None")
