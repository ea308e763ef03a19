"""All of afresh that a state can name, by ids that never change.

States on people's disks call these, with arguments of the shapes that they take today. So one may
be moved or renamed, by changing its entry, but must go on taking those arguments for ever. To give
it others, add a new id, and point the old one at a function that still understands the old.
tests/persist/helpers.txt has each one's signature, and a test holds them to it.
"""

import importlib
from typing import Any

# By module: each id, with its name there.
PLACES: dict[str, dict[str, str]] = {
    "persist.blocks": {"state.block": "block", "state.part": "part"},
    "persist.code": {
        "state.code": "code",
        "state.package": "package",
        "state.shell": "shell",
        "state.registry": "registry",
    },
    "persist.exports": {"state.exported": "exported"},
    "persist.links": {"state.holder": "holder"},
    "persist.scripts": {"state.script": "script"},
    "persist.groups": {"state.group": "group", "state.member": "member"},
    "pickling.classes": {
        "class.make": "_make",
        "class.make_anyhow": "_make_anyhow",
        "class.fill": "_fill_class",
        "class.close_over": "_close_over",
        "class.enum": "_enum",
        "class.fill_enum": "_fill_enum",
        "class.init_to_come": "_init_to_come",
    },
    "pickling.code": {
        "code.function": "_function",
        "code.set_fields": "set_fields",
        "code.fill_function": "fill_function",
        "code.cell": "empty_cell",
        "code.fill_module": "_fill_module",
        "code.native_class": "_native_class",
    },
    "pickling.generators": {
        "generator.function": "_function",
        "generator.blank": "_blank",
        "generator.finished": "_finished",
        "generator.fill": "_fill",
    },
    "pickling.instances": {
        "instance.blank": "_blank",
        "instance.hashable_blank": "_hashable_blank",
        "instance.fill": "fill",
        "instance.set_state": "_set_state",
    },
    "pickling.positions": {"iterator.set_position": "_set_position"},
    "pickling.type_parameters": {
        "typing.lazy_alias": "_lazy_alias",
        "typing.alias": "_alias",
        "typing.fill_alias": "_fill_alias",
    },
    "pickling.weak": {"weak.reference": "_reference"},
    "plugins.gone": {"released.Gone": "Gone"},
    "plugins.transfer": {
        "any.same": "same",
        "any.blank": "blank",
        "any.set_attributes": "set_attributes",
        "array.allocate": "_allocate",
    },
    "plugins.waiting": {"waiting.later": "for_", "waiting.Recipe": "Recipe"},
    "trials.records": {
        "trial.Record": "Record",
        "trial.Records": "Records",
        "trial.TrialTraceback": "TrialTraceback",
    },
    "adapters.stdlib": {
        "python.descriptor": "_descriptor",
        "python.read_only": "_read_only",
        "python.finished_coroutine": "_finished_coroutine",
    },
    "adapters.buffers": {
        "buffer.memory_view": "_memory_view",
        "buffer.released_view": "_released_view",
        "buffer.of_stream": "_buffer_of",
        "buffer.part": "_part",
    },
    "adapters.mappings": {
        "mapping.map": "_map",
        "mapping.mapped_part": "_mapped_part",
        "mapping.allocate_private": "_allocate_private",
        "mapping.closed_map": "_closed_map",
        "mapping.seek": "_seek",
    },
    "adapters.iterators": {"iterator.of_dict": "_dict_iterator"},
    "adapters.exceptions": {"exception.blank": "_blank", "exception.fill": "_fill"},
    "adapters.files": {
        "file.closed_file": "_closed_file",
        "file.closed_stream": "_closed_stream",
        "file.closed_text_file": "_closed_text_file",
        "file.blank": "_blank",
    },
    "adapters.threads": {
        "thread.lock": "_lock",
        "thread.queue": "_queue",
        "thread.fill_queue": "_fill_queue",
        "thread.local": "_local",
        "thread.fill_local": "_fill_local",
        "thread.variable": "_variable",
        "thread.set_variable": "_set_variable",
    },
    "adapters.caches": {"cache.cached_function": "_cached_function", "cache.fill": "_fill"},
    "adapters.ctypes": {"ctypes.view": "_view", "ctypes.allocate": "_allocate"},
    "adapters.parsers": {"re.match": "_match"},
    "adapters.argparse": {"argparse.fill": "_fill"},
    "adapters.numpy": {
        "numpy.allocate": "_allocate",
        "numpy.view": "_view",
        "numpy.object_view": "_object_view",
        "numpy.string_view": "_string_view",
        "numpy.blank_objects": "_blank_objects",
        "numpy.fill_objects": "_fill_objects",
        "numpy.as_class": "_as_class",
        "numpy.record": "_record",
        "numpy.read_only_record": "_read_only_record",
        "numpy.set_attributes": "_set_attributes",
    },
    "adapters.arrow": {"arrow.allocate": "_allocate", "arrow.buffer": "_buffer"},
    "adapters.pandas": {
        "pandas.block": "_block",
        "pandas.index": "_index",
        "pandas.fill_frame": "_fill_frame",
    },
    "adapters.polars": {
        "polars.series": "_series",
        "polars.query": "_query",
        "polars.numbered": "_numbered",
        "polars.coded_series": "_coded_series",
    },
    "adapters.tqdm": {"tqdm.restore_bar": "_restore_bar"},
    "adapters.torch": {
        "torch.allocate": "_allocate",
        "torch.borrow": "_borrow",
        "torch.share": "_share",
        "torch.typed": "_typed",
        "torch.tensor": "_tensor",
        "torch.computed_tensor": "_computed_tensor",
        "torch.with_lost_graph": "_with_lost_graph",
        "torch.part_of": "_part_of",
        "torch.fill_tensor": "_fill_tensor",
        "torch.fill_optimizer": "_fill_optimizer",
        "torch.generator": "_generator",
        "torch.kept_generator": "_kept_generator",
        "torch.waiting_generator": "_waiting_generator",
    },
    "adapters.torch_workers": {
        "torch.Progress": "Progress",
        "torch.with_iterator": "_with_iterator",
    },
    "adapters.jax": {
        "jax.waiting_array": "_waiting_array",
        "jax.key": "_key",
        "jax.fill_jitted": "_fill_jitted",
    },
    "adapters.tensorflow": {
        "tf.tensor": "_tensor",
        "tf.variable": "_variable",
        "tf.waiting_tensor": "_waiting_tensor",
        "tf.waiting_variable": "_waiting_variable",
        "tf.with_attributes": "_with_attributes",
        "tf.reference": "_reference",
        "tf.function": "_function",
        "tf.table": "_table",
    },
    "adapters.trackables": {"tf.wrap": "_wrap"},
    "adapters.keras": {
        "keras.fill": "_fill",
        "keras.to_device": "_to_device",
        "keras.fill_tracker": "_fill_tracker",
        "keras.blank_container": "_blank_container",
        "keras.fill_container": "_fill_container",
    },
    "adapters.keras2_common": {
        "keras2.fill": "_fill",
        "keras2.by_identity": "_by_identity",
        "keras2.fill_metric": "_fill_metric",
    },
    "adapters.cupy": {"cupy.place": "_place", "cupy.sparse": "_sparse", "cupy.stream": "_stream"},
    "adapters.cupy_views": {
        "cupy.view": "view",
        "cupy.upload": "upload",
        "cupy.as_subclass": "as_subclass",
    },
    "adapters.xgboost": {
        "xgboost.load": "_load",
        "xgboost.load_handle": "_load_handle",
        "xgboost.fill_midway": "_fill_midway",
    },
    "adapters.xgboost_handles": {"xgboost.Saved": "Saved", "xgboost.wait": "wait"},
    "adapters.xgboost_matrices": {
        "xgboost.load_binary": "_load_binary",
        "xgboost.load_quantiles": "_load_quantiles",
    },
    "adapters.xgboost_quantiles": {"xgboost.Bins": "Bins"},
    "adapters.catboost": {"catboost.model": "_model"},
    "adapters.faiss": {"faiss.fill": "_fill", "faiss.fill_with_options": "_fill_with_options"},
    "adapters.spacy": {
        "spacy.span": "_span",
        "spacy.token": "_token",
        "spacy.set_field": "_set_field",
        "spacy.fill_vocabulary": "_fill_vocabulary",
    },
    "adapters.lightgbm": {"lightgbm.fill_dataset": "_fill_dataset"},
    "adapters.rdkit": {"rdkit.whole": "_whole"},
    "adapters.hnswlib": {"hnswlib.fill": "_fill"},
    "adapters.tokenizers": {"tokenizers.splitting": "_splitting_special_tokens"},
    "adapters.shapely": {"shapely.geometry": "_geometry"},
    "adapters.scipy": {"scipy.set_stream": "_set_stream"},
}
# The files of the adapters that states use. The others deal in what only one process has, or add
# little to their library's own pickling, and some would disturb a process that is not afresh's.
ADAPTERS = {
    *(module.removeprefix("adapters.") for module in PLACES),
    *("tf_keras", "pytrees", "flax", "archives", "transformers"),
}
_BY_ID = {
    identifier: (f"afresh.{module}", name)
    for module, entries in PLACES.items()
    for identifier, name in entries.items()
}
_BY_PLACE = {place: identifier for identifier, place in _BY_ID.items()}


def id_of(obj: object) -> str | None:
    place: Any = getattr(obj, "__module__", None), getattr(obj, "__qualname__", None)
    return _BY_PLACE.get(place)


def named(identifier: str) -> Any:
    if identifier not in _BY_ID:
        raise LookupError(f"it needs a newer afresh, which has the helper {identifier!r}")
    module, name = _BY_ID[identifier]
    return getattr(importlib.import_module(module), name)
