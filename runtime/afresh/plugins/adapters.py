"""Which adapters are in use: the user's, and the built-in ones of the imported libraries."""

import importlib
import sys
from collections.abc import Container

from afresh.plugins.api import Adapter
from afresh.util.modules import is_imported, is_library, user_file

_PACKAGE = "afresh.adapters"

# By the module that calls for them. Each file imports its library, and is loaded only after it.
# An object is offered to them in this order.
_BUILT_IN = {
    "builtins": "stdlib",
    "array": "buffers",
    "mmap": "mappings",
    "os": "descriptors",
    "posix": "directories",
    "collections": "iterators",
    "traceback": "exceptions",
    "gzip": "gzip",
    "struct": "archives",
    "io": "files",
    "threading": "threads",
    "functools": "caches",
    "re": "parsers",
    "argparse": "argparse",
    "csv": "csv",
    "decimal": "decimal",
    "ctypes": "ctypes",
    "_hashlib": "hashes",
    "sqlite3": "sqlite",
    "logging": "logging",
    "multiprocessing.process": "processes",
    "numpy.lib": "object_arrays",
    "numpy": "numpy",
    "pyarrow": "arrow",
    "pyarrow.compute": "arrow_functions",
    "pandas": "pandas",
    "matplotlib": "matplotlib",
    "matplotlib.pyplot": "pyplot",
    "PIL.Image": "pillow",
    "cv2": "opencv",
    "scipy.special": "scipy",
    "scipy.fft": "scipy_fft",
    "sklearn": "sklearn",
    "tqdm": "tqdm",
    "IPython": "ipython",
    "comm": "comm",
    "ipywidgets": "ipywidgets",
    "bokeh.io": "bokeh",
    "plotly": "plotly",
    "torch": "torch",
    "torch.autograd.graph": "torch_saved_tensors",
    "jax": "jax",
    "jax.tree_util": "pytrees",
    "flax": "flax",
    "keras": "keras",
    "keras.src.random.seed_generator": "keras_seeds",
    "tf_keras": "tf_keras",
    "tensorflow.python.data.ops.dataset_ops": "tf_data",
    "tensorflow.python.ops.summary_ops_v2": "tf_summary",
    "tensorflow.python.ops.gen_summary_ops": "tf_summary_step",
    "tensorflow": "tensorflow",
    "tensorflow.python": "trackables",
    "tensorflow.python.ops.stateful_random_ops": "tensorflow_generator",
    "cupy": "cupy",
    "xgboost": "xgboost",
    "xgboost.core": "xgboost_matrices",
    "catboost": "catboost",
    "polars": "polars",
    "h5py": "h5py",
    "duckdb": "duckdb",
    "lightgbm": "lightgbm",
    "tensorboard.summary.writer.event_file_writer": "tensorboard",
    "tensorboardX": "tensorboardx",
    "numba": "numba",
    "numba.np.ufunc": "numba_ufuncs",
    "numba.typed": "numba_containers",
    "lmdb": "lmdb",
    "google.protobuf.descriptor_pool": "protobuf",
    "safetensors": "safetensors",
    "soundfile": "soundfile",
    "pyarrow.parquet": "parquet",
    "mlflow.utils.thread_utils": "mlflow",
    "spacy.tokens": "spacy",
    "optuna": "optuna",
    "wandb": "wandb",
    "faiss": "faiss",
    "hnswlib": "hnswlib",
    "shapely": "shapely",
    "rdkit": "rdkit",
    "igraph": "igraph",
    "tokenizers": "tokenizers",
    "filelock._core": "filelock",
    "fsspec.spec": "fsspec",
    "huggingface_hub.utils._http": "huggingface_hub",
    "transformers.data.data_collator": "transformers",
    "afresh.feeder.epochs": "feeder",
    "afresh.adapters.traces": "traces",
}
# These note, from the moment of the import, what a library's objects will not tell afterwards.
_WATCHERS = {
    "pdb": "pdb",
    "IPython.core.debugger": "pdb",
    "jax._src.tree_util": "pytrees_calls",
    "jax._src.pjit": "jax_traces",
    "keras.src.backend.jax.trainer": "keras_steps",
    "keras.src.backend.tensorflow.trainer": "keras_steps",
    "keras.src.engine.training": "keras_steps",
    "tf_keras.src.engine.training": "keras_steps",
    "cupy.random._generator": "cupy_draws",
    "duckdb": "duckdb_seeds",
    "google.protobuf.descriptor_pool": "protobuf_files",
    "safetensors": "safetensors_origins",
    "soundfile": "soundfile_origins",
    "pyarrow.parquet.core": "parquet_origins",
    "pyarrow.compute": "arrow_functions_calls",
    "cv2": "opencv_opencl",
    "datasets.table": "datasets_batches",
    "igraph": "igraph_generator",
    "polars._plr": "polars_cleaner",
    "xgboost.core": "xgboost_samplers",
    "catboost.core": "catboost_steps",
    "tensorflow.python.ops.gen_dataset_ops": "tf_data_calls",
    "tensorflow.python.ops.gen_experimental_dataset_ops": "tf_data_calls",
    "tensorflow.python.data.ops.dataset_ops": "tf_data_calls",
    "tensorflow.python.ops.lookup_ops": "tf_data_calls",
    "tensorflow.python.ops.gen_summary_ops": "tf_summary_files",
    "tensorflow.python.framework.random_seed": "tensorflow_seeds",
    "tensorflow.python.eager.polymorphic_function.polymorphic_function": "tensorflow_traces",
}
_BY_MAJOR_VERSION = {("keras", "2"): "keras2"}
_LIBRARY_OF = {file: module for module, file in _BUILT_IN.items()}
_LIBRARY_OF |= {file: module for (module, _), file in _BY_MAJOR_VERSION.items()}
# Their adapters do not vouch for their pickling hooks.
_UNVOUCHED = {
    *("filelock", "fsspec", "google", "huggingface_hub", "mlflow", "spacy"),
    *("cv2", "igraph", "rdkit", "tokenizers", "transformers"),
}
KNOWN_PACKAGES = {module.partition(".")[0] for module in _BUILT_IN} - _UNVOUCHED
_loaded: dict[str, Adapter] = {}
_off: dict[str, str] = {}
registered: list[Adapter] = []


def register_adapter(adapter: Adapter) -> None:
    """Puts `adapter` ahead of all others. It replaces an earlier one of the same class name."""
    if not isinstance(adapter, Adapter):
        raise TypeError(f"expected an instance of afresh.Adapter, not {adapter!r}")
    name = type(adapter).__qualname__
    registered[:] = [adapter, *(a for a in registered if type(a).__qualname__ != name)]


def package_of(module: str) -> str:
    """A file about a library counts as part of that, since importing it may import that."""
    folder, _, file = module.rpartition(".")
    if folder == f"{_PACKAGE}.libraries" or module == "afresh.feeder.keras":
        return file
    if folder == _PACKAGE:
        while file and file not in _LIBRARY_OF:  # its parts are named after it, as cupy_views is
            file = file.rpartition("_")[0]
        module = _LIBRARY_OF.get(file, module)
    return module.partition(".")[0]


def _load(module: str) -> None:
    if module in _loaded or module in _off or not is_library(module):
        return
    major = str(vars(sys.modules[module]).get("__version__")).partition(".")[0]
    file = _BY_MAJOR_VERSION.get((module, major), _BUILT_IN[module])
    try:
        _loaded[module] = importlib.import_module(f"{_PACKAGE}.{file}").ADAPTER
    except MemoryError:
        raise
    except Exception as error:
        _off[module] = f"{type(error).__name__}: {error}"


def watch(module: object) -> None:
    """Called as each module's import ends."""
    name = getattr(getattr(module, "__spec__", None), "name", None)
    if name in _WATCHERS and user_file(module) is None:
        try:
            importlib.import_module(f"{_PACKAGE}.{_WATCHERS[name]}").install(module)
        except Exception as error:  # the user's import has succeeded, and must not fail for this
            _off[name] = f"{type(error).__name__}: {error}"


def active(files: Container[str] | None = None) -> list[Adapter]:
    """Of the built-in ones, only those in `files` if that is given. No other is then loaded."""
    modules = [module for module, file in _BUILT_IN.items() if files is None or file in files]
    for module in modules:
        if module in sys.modules and module not in _loaded:
            _load(module)
    built_in = (_loaded[module] for module in modules if module in _loaded)
    return [*(a for a in registered if is_imported(a.module)), *built_in]


def off() -> dict[str, str]:
    """The libraries imported so far whose adapters could not be loaded, each with the reason."""
    active()
    return dict(_off)
