"""tf.data. A pipeline waits in RAM, stage by stage, so that those which shared a stage still do."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.dataset_ops import DatasetV2
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.framework import ops
from tensorflow.python.ops import gen_dataset_ops

from afresh.adapters import tf_data_calls, tf_data_functions
from afresh.adapters.tf_data_calls import Call, call_of
from afresh.adapters.tf_data_functions import Function
from afresh.plugins import waiting
from afresh.plugins.api import Adapter, Carry, Reduced, derives
from afresh.plugins.transfer import blank, same
from afresh.plugins.waiting import Recipe

_FUNCTIONS = tf.types.experimental.ConcreteFunction, Function
_DUMMIES = {"seed_generator": "dummy_seed_generator", "cache": "dummy_memory_cache"}
_LEFT_BEHIND = "_graph_attr", "_func"  # the Python function has been traced, and may hold a model
_ROWS_AT_ONCE = 1024  # a message may not pass 2 GB


class _Part:
    """Pickles as the tensor or function that it is kept on, in the way that a pipeline needs."""

    def __init__(self, source: Any) -> None:
        self.source = weakref.ref(source)
        self.owner: Callable[[], Any] | None = None  # of a resource's handle

    @classmethod
    def of(cls, source: Any) -> "_Part":
        if not hasattr(source, "_afresh_part"):
            source._afresh_part = cls(source)
        part: _Part = source._afresh_part
        return part


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_each(change, item) for item in value)
    if type(value) is dict:
        return {key: _each(change, item) for key, item in value.items()}
    return change(value)


def _is_on_cpu(device: str) -> bool:
    return tf.DeviceSpec.from_string(device).device_type in ("CPU", None)


def _portable(value: Any) -> Any:
    if type(value) is ops.EagerTensor:
        is_plain = value.dtype not in (tf.variant, tf.resource) and _is_on_cpu(value.device)
        return value if is_plain else call_of(value) or _Part.of(value)
    return _Part.of(value) if issubclass(type(value), _FUNCTIONS) else value


def _make(make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    arguments = _each(waiting.woken, arguments)
    with tf.init_scope(), tf.device("CPU"):
        return make(*arguments)


def _later(cls: type, make: Callable[..., Any], *arguments: Any) -> Reduced:
    """In two steps, since a pipeline's generator may lead back to it."""
    recipe = Recipe(cls, _make, (make, _each(_portable, arguments)))
    return waiting.blank, (), (recipe, None), None, None, waiting.fill


def _assemble(cls: type, attributes: dict[str, Any]) -> Any:
    vars(made := blank(cls)).update(attributes)
    if isinstance(made, DatasetV2):
        made._graph_attr = ops.get_default_graph()
    return made


def _repeat(module: str, name: str, arguments: Any, options: Any, stored: Any) -> Any:
    dummies = {key: getattr(gen_dataset_ops, _DUMMIES[key])() for key in _DUMMIES.keys() & options}
    made = getattr(sys.modules[module], name)(*arguments, **options | dummies)
    if (call := call_of(made)) and call.store:
        call.store.fill(call, stored)
    return made


def _reduce_call(call: Call, carry: Carry) -> Reduced:
    def strongly(value: Any) -> Any:
        if type(value) is weakref.ref and (value := value()) is None:
            carry.release("a tf.data pipeline whose function has been freed")
        return value

    if not _is_on_cpu(call.device):
        carry.release("a tf.data pipeline that ends on a device")
    options = {key: None if key in _DUMMIES else value for key, value in call.options.items()}
    arguments, options = _each(strongly, (call.arguments, options))
    for function in *arguments, *options.values():
        for variable in getattr(function, "variables", ()):
            _Part.of(variable.handle).owner = weakref.ref(variable)
    stored = call.store and _Stored(call)
    return _later(ops.EagerTensor, _repeat, call.module, call.name, arguments, options, stored)


class _Stored:
    """Pickles as what is in a call's store."""

    def __init__(self, call: Call) -> None:
        self.call = call


def _handle(owner: Any) -> Any:
    handle = owner.handle if isinstance(owner, tf.Variable) else owner.resource_handle
    alias = tf.identity(handle)  # which can hold the owner without a cycle
    _Part.of(alias).owner = lambda: owner
    return alias


def _table(keys: Any, values: Any, default: Any) -> Any:
    initializer = tf.lookup.KeyValueTensorInitializer(keys, values)
    if not len(keys):  # it would refuse
        initializer.initialize = same
    return _handle(tf.lookup.StaticHashTable(initializer, default))


def _reduce_resource(part: _Part, handle: Any, carry: Carry) -> Reduced:
    """What can change goes as its owner, so that the pipeline still sees the user's changes."""
    tables = (t for t in tf_data_calls.tables if vars(t).get("_resource_handle_value") is handle)
    owner = part.owner() if part.owner else next(tables, None)
    if owner is None:
        carry.release("a tf.data pipeline that uses a TensorFlow resource")
    if not isinstance(owner, tf.lookup.StaticHashTable):
        return _later(ops.EagerTensor, _handle, owner)
    carry.move(0, on_device=False, to=waiting.MOVED_TO)
    types = owner.key_dtype, owner.value_dtype
    entries = owner.export() if owner.size() else [tf.constant([], dtype) for dtype in types]
    return _later(ops.EagerTensor, _table, *entries, owner._default_value)


def _variants(pieces: list[bytes], shape: list[int]) -> Any:
    rows = [tf.io.parse_tensor(piece, tf.variant) for piece in pieces]
    return tf.reshape(tf.concat(rows, 0), shape)


def _reduce_tensor(tensor: Any, carry: Carry) -> Reduced:
    """TensorFlow may have put a pipeline's data on the card, but it is no part of a model."""
    carry.move(0, on_device=False, to=waiting.MOVED_TO)
    with tf.device("CPU"):
        if tensor.dtype != tf.variant:
            return same, (tf.identity(tensor),)
        rows = tf.reshape(tensor, [-1])  # of a ragged or sparse tensor
        starts = range(0, len(rows) or 1, _ROWS_AT_ONCE)
        pieces = [tf.io.serialize_tensor(rows[at : at + _ROWS_AT_ONCE]).numpy() for at in starts]
    return _later(ops.EagerTensor, _variants, pieces, tensor.shape.as_list())


def _reduce_part(part: _Part, carry: Carry) -> Reduced:
    source: Any = part.source()
    if isinstance(source, _FUNCTIONS):
        return _later(Function, Function, *tf_data_functions.parts_of(source))
    if source.dtype == tf.resource:
        return _reduce_resource(part, source, carry)
    return _reduce_tensor(source, carry)


def _reduce_stage(stage: Any, carry: Carry) -> Reduced:
    if not carry.may_wait:
        carry.release("a tf.data pipeline")
    attributes = {name: value for name, value in vars(stage).items() if name not in _LEFT_BEHIND}
    if isinstance(stage, DatasetV2):
        if not call_of(stage._variant_tensor):
            carry.release("a tf.data pipeline that a graph has made")
        specs = tf.nest.flatten(stage.element_spec) if "_tensors" in attributes else ()
        if any(isinstance(spec, tf.data.DatasetSpec) for spec in specs):
            carry.release("a tf.data pipeline whose elements are pipelines")
    return _later(type(stage), _assemble, type(stage), attributes)


class TensorFlowData(Adapter):
    module = "tensorflow.python.data.ops.dataset_ops"

    def handles(self, cls: type) -> bool:
        return derives(cls, (DatasetV2, StructuredFunctionWrapper, Call, _Part, _Stored))

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if type(obj) is Call:
            return _reduce_call(obj, carry)
        if type(obj) is _Part:
            return _reduce_part(obj, carry)
        if type(obj) is _Stored:
            if not obj.call.store.is_known:
                carry.move(0, on_device=False, to=waiting.MOVED_TO)
            with tf.device("CPU"):
                return same, (obj.call.store.read(obj.call),)
        return _reduce_stage(obj, carry)


ADAPTER = TensorFlowData()
