"""TensorFlow. Its first operation starts threads, so none of its tensors can be in the host."""

import copy
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.eager import context
from tensorflow.python.framework import config, ops
from tensorflow.python.ops.numpy_ops import np_dtypes
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable, _UnreadVariable
from tensorflow.python.util.object_identity import Reference

from afresh.adapters import tensorflow_seeds, tensorflow_traces
from afresh.pickling import first_values
from afresh.plugins import waiting
from afresh.plugins.api import Adapter, Carry, Reduced, derives
from afresh.plugins.transfer import (
    Homecoming,
    Pickled,
    as_numpy,
    by_attributes,
    same,
    with_public_attributes,
)
from afresh.plugins.waiting import Recipe
from afresh.util.modules import unusual_modules

_Function = tf.__internal__.function.Function
_MODELS = (tf.__internal__.tracking.AutoTrackable,)
_TABLES = (tf.lookup.StaticHashTable, tf.lookup.experimental.MutableHashTable)
_COMPOSITES = tf.RaggedTensor, tf.SparseTensor, tf.IndexedSlices
_RELEASED = {
    tf.data.Iterator: "a tf.data iterator",
    tf.data.NumpyIterator: "a tf.data iterator",
    tf.Graph: "a TensorFlow graph",
    tf.GradientTape: "a gradient tape",
    tf.types.experimental.ConcreteFunction: "a traced TensorFlow function",
    tf.distribute.DistributedValues: "a distributed TensorFlow value",
    tf.distribute.Strategy: "a tf.distribute strategy",
}
_HANDLED = (
    *(tf.Tensor, tf.Variable, *_COMPOSITES, _Function, Reference),
    *(*_MODELS, *_TABLES, *_RELEASED, distribute_lib.StrategyBase),
)
# Of the eager context, which reads them when it starts.
_OPTIONS = (
    *("_seed", "_rng", "_optimizer_jit", "_optimizer_experimental_options"),
    *("_intra_op_parallelism_threads", "_inter_op_parallelism_threads"),
    *("_soft_device_placement", "_log_device_placement"),
)

_homecoming = Homecoming("TensorFlow", "Those that did not are on the CPU.")


def _kind(device: str) -> str:
    return str(tf.DeviceSpec.from_string(device).device_type or "CPU")


def _place(device: str, make: Any) -> Any:
    def on(where: str) -> Any:
        with tf.device(where):
            made = make()
        if _kind(made.device) != _kind(where):  # soft placement falls back in silence
            raise RuntimeError("the device is not available")
        return made

    return _homecoming.attempt(device, lambda: on(device), lambda: on("/CPU:0"))


def _tensor(values: Any, dtype: Any, device: str) -> Any:
    return _place(device, lambda: tf.identity(tf.constant(values, dtype)))


def _variable(values: Any, device: str, options: dict[str, Any]) -> Any:
    return _place(device, lambda: tensorflow_traces.carried(tf.Variable(values, **options)))


def _waiting_tensor(values: Any, dtype: Any, device: str) -> Any:
    with tf.init_scope(), tf.device(_if_present(device)):
        return tf.identity(tf.constant(values, dtype))


def _waiting_variable(values: Any, device: str, options: dict[str, Any]) -> Any:
    with tf.init_scope(), tf.name_scope(""), tf.device(_if_present(device)):
        return tensorflow_traces.carried(tf.Variable(values, **options))


def _with_attributes(attributes: dict[str, Any], make: Any, *arguments: Any) -> Any:
    made = make(*arguments)
    vars(made).update(attributes)
    return made


def _added_attributes(array: Any) -> dict[str, Any]:
    """Keras's mask, and what the user has put on a variable."""
    is_variable = isinstance(array, tf.Variable)
    return {
        name: value
        for name, value in vars(array).items()
        if name == "_keras_mask" or (is_variable and not name.startswith("_"))
    }


def _assigned_variable(result: Any, carry: Carry) -> Any:
    """What assign() returns is another object for the same variable. One stands for them all."""
    sharing = (v for v in carry.instances(BaseResourceVariable) if v.handle is result.handle)
    return min(sharing, key=lambda v: (type(v) is _UnreadVariable, id(v)), default=result)


def _if_present(device: str) -> str | None:
    """Otherwise TensorFlow chooses."""
    names = (present.name for present in tf.config.list_logical_devices())
    return device if device.endswith(tuple(names)) else None


def _size(array: Any) -> int:
    return int((array.shape.num_elements() or 0) * array.dtype.size)


def _reduce_array(array: Any, carry: Carry) -> Reduced:
    is_variable = isinstance(array, tf.Variable)
    if tf.is_symbolic_tensor(array.handle if is_variable else array):
        carry.release("a symbolic TensorFlow tensor")
    if array.dtype in (tf.resource, tf.variant):
        carry.release("a TensorFlow resource")
    if type(array) is _UnreadVariable and (other := _assigned_variable(array, carry)) is not array:
        return same, (other,)
    is_kept, on_device = carry.keeps(array), _kind(array.device) != "CPU"
    if not is_kept:
        carry.move(_size(array), on_device=on_device, to=waiting.MOVED_TO)
    values = as_numpy(array, array.numpy() if is_variable else array._numpy(), carry)
    if not (is_kept or carry.may_wait):
        return values
    call: tuple[Any, ...]
    if is_variable:
        fields = "dtype", "shape", "trainable", "constraint", "synchronization", "aggregation"
        options = {name: getattr(array, name) for name in fields}
        options["name"] = array.name.rpartition(":")[0] or None
        call = _variable if is_kept else _waiting_variable, Pickled(values), array.device, options
    else:
        call = _tensor if is_kept else _waiting_tensor, Pickled(values), array.dtype, array.device
    if attributes := _added_attributes(array):
        call = _with_attributes, attributes, *call
    if is_kept:
        return call[0], call[1:]
    return waiting.later(Recipe(type(array), call[0], call[1:], not is_variable, on_device))


def _reference(value: Any) -> Any:
    """It hashes as its value's id(), so a stand-in will not do."""
    return waiting.woken(value).ref()


def _function(function: Any, options: dict[str, Any]) -> Any:
    return tf.function(function, **options)


def _reduce_function(function: Any, carry: Carry) -> Reduced:
    """Without its traces, which hold whatever the function has used."""
    if type(function) is not _Function:
        carry.release("a function of a SavedModel")
    options = {
        "input_signature": function.input_signature,
        "autograph": function._autograph,
        "jit_compile": function._jit_compile,
        "reduce_retracing": function._reduce_retracing,
        "experimental_autograph_options": function._experimental_autograph_options,
    }
    return with_public_attributes(function, (_function, (function.python_function, options)))


def _table(cls: type, dtypes: tuple[Any, Any], default: Any, keys: Any, values: Any) -> Any:
    keys, values = tf.constant(keys, dtypes[0]), tf.constant(values, dtypes[1])
    if cls is tf.lookup.StaticHashTable:
        initializer = tf.lookup.KeyValueTensorInitializer(keys, values)
        if not len(keys):  # it would refuse, and a layer that is yet to be adapted has such a table
            initializer.initialize = same
        return cls(initializer, default)
    table = cls(*dtypes, default)
    if len(keys):
        table.insert(keys, values)
    return table


def _reduce_table(table: Any, carry: Carry) -> Reduced:
    """Keras's text and lookup layers hold their vocabularies in these."""
    if type(table) not in _TABLES or not carry.keeps(table):
        carry.release("a TensorFlow lookup table")
    entries = [part.numpy() for part in table.export()] if table.size() else [[], []]
    dtypes, default = (table.key_dtype, table.value_dtype), table._default_value.numpy()
    return _table, (type(table), dtypes, default, *entries)


class _DeviceChoices:
    """Applies choices of devices when TensorFlow first lists them, since listing starts CUDA."""

    def __init__(self, hidden: list[Any], growth: dict[Any, Any], logical: dict[Any, Any]) -> None:
        self.choices = hidden, growth, logical

    def __call__(self, *arguments: Any, **options: Any) -> None:
        eager = context.context()
        vars(eager).pop("_initialize_physical_devices", None)
        eager._initialize_physical_devices(*arguments, **options)
        hidden, growth, logical = self.choices
        present = eager._physical_devices  # a trial may see fewer
        eager._visible_device_list = [device for device in present if device not in hidden]
        eager._memory_growth_map = {
            device: growth.get(device) for device in eager._memory_growth_map
        }
        eager._virtual_device_map = {d: logical[d] for d in present if d in logical}


def _device_choices(eager: Any) -> Any:
    if waiting := vars(eager).get("_initialize_physical_devices"):
        return waiting.choices
    if eager._physical_devices is None:
        return None
    hidden = [d for d in eager._physical_devices if d not in eager._visible_device_list]
    return hidden, dict(eager._memory_growth_map), dict(eager._virtual_device_map)


def _numpy_behaviour() -> tuple[bool, str] | None:
    """The arguments that it was enabled with. Nothing disables it."""
    if not ops._numpy_style_slicing:
        return None
    return np_dtypes.is_prefer_float32(), ops.get_dtype_conversion_mode().name.lower()


def _forget_generated_modules() -> None:
    """AutoGraph makes them anew in each context, and they would all be carried as the user's."""
    for table, names in (
        (sys.modules, unusual_modules()),
        (first_values.shapes, first_values.shapes),
    ):
        for name in [name for name in names if name.startswith("__autograph_generated_file")]:
            del table[name]


class TensorFlow(Adapter):
    module = "tensorflow"

    def handles(self, cls: type) -> bool:
        return derives(cls, _HANDLED) and not hasattr(cls, "_obj_type")  # that is Keras's

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, distribute_lib._DefaultDistributionStrategy):
            return distribute_lib._get_default_strategy, ()
        for cls, what in _RELEASED.items():
            if isinstance(obj, cls):
                carry.release(what)
        if isinstance(obj, tf.Tensor | tf.Variable):
            return _reduce_array(obj, carry)
        if isinstance(obj, _Function):
            return _reduce_function(obj, carry)
        if isinstance(obj, _TABLES):
            return _reduce_table(obj, carry)
        if isinstance(obj, Reference):
            carry.load_last()
            return _reference, (obj.deref(),)
        if isinstance(obj, _COMPOSITES) and carry.may_wait:
            return by_attributes(obj, dict(vars(obj)))
        is_kept = carry.keeps(obj)
        if isinstance(obj, tf.random.Generator):
            return by_attributes(obj, dict(vars(obj)))
        if is_kept:
            return None
        if isinstance(obj, tf.RaggedTensor):
            values = obj.flat_values
            carry.move(_size(values), on_device=_kind(values.device) != "CPU", to="NumPy")
            return same, (np.asarray(obj.numpy()),)
        what = "model" if isinstance(obj, tf.Module) else type(obj).__name__
        carry.release(f"a TensorFlow {what}")

    def stamp(self, obj: Any) -> tuple[int, Hashable] | None:
        return (_size(obj), "immutable") if isinstance(obj, tf.Tensor) else None

    def save_settings(self) -> Any:
        eager = context.context()
        # Copies, since the host's own generator would be taken to be unchanged.
        options = {
            name: copy.copy(getattr(eager, name)) for name in _OPTIONS if hasattr(eager, name)
        }
        return {
            "options": options,
            "devices": _device_choices(eager),
            "seeds": tensorflow_seeds.save(),
            "tf32": tf.config.experimental.tensor_float_32_execution_enabled(),
            "deterministic": config.is_op_determinism_enabled(),
            "eager functions": tf.config.functions_run_eagerly(),
            "eager datasets": debug_mode.DEBUG_MODE,
            "short tracebacks": tf.debugging.is_traceback_filtering_enabled(),
            "numpy": _numpy_behaviour(),
        }

    def restore_settings(self, settings: Any) -> None:
        tensorflow_seeds.restore(settings["seeds"])
        eager = context.context()
        vars(eager).update(settings["options"])
        if settings["devices"]:
            eager._initialize_physical_devices = _DeviceChoices(*settings["devices"])
            if eager._physical_devices is not None:
                eager._initialize_physical_devices()
        tf.config.experimental.enable_tensor_float_32_execution(settings["tf32"])
        if settings["deterministic"]:
            config.enable_op_determinism()
        else:
            config.disable_op_determinism()
        tf.config.run_functions_eagerly(settings["eager functions"])
        debug_mode.toggle_debug_mode(settings["eager datasets"])
        if settings["short tracebacks"]:
            tf.debugging.enable_traceback_filtering()
        else:
            tf.debugging.disable_traceback_filtering()
        if settings["numpy"] not in (None, _numpy_behaviour()):
            tf.experimental.numpy.experimental_enable_numpy_behavior(*settings["numpy"])

    def revived(self) -> None:
        """The host may have had the cards listed by a fork, and this context may see others."""
        eager = context.context()
        if eager._physical_devices is not None and not eager._initialized:
            eager._initialize_physical_devices = _DeviceChoices(*_device_choices(eager))
            eager._physical_devices = None

    def finish(self) -> list[str]:
        _forget_generated_modules()
        return _homecoming.problems()

    def reseed(self) -> None:
        # Not None: with determinism on, random operations refuse to run without a seed.
        if context.global_seed() is not None:
            tf.random.set_seed(int(np.random.default_rng().integers(1 << 31)))


ADAPTER = TensorFlow()
