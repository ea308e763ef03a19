"""The traces of `tf.function`, for traces.py. `import tensorflow` imports this module."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from afresh.adapters import traces
from afresh.adapters.traces import digest
from afresh.plugins.api import MOVE_LIMIT

# Each process has its own. For seeds, see tensorflow_seeds.py.
_UNSTABLE = "seed", "seed2", "token", "shared_name", "metadata", "config_proto"
_NOTE = "_afresh_owners"
_carried: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by id


def carried(variable: Any) -> Any:
    _carried[id(variable)] = variable
    return variable


def _capture(tensor: Any) -> object:
    tf = sys.modules["tensorflow"]
    if tf.is_symbolic_tensor(tensor) or tensor.dtype in (tf.resource, tf.variant):
        return None
    size = tensor.shape.num_elements() * tensor.dtype.size
    if "CPU" not in tensor.device and size > MOVE_LIMIT:  # a reset releases it
        return None
    return traces.digest_of_array(sys.modules["numpy"].asarray(tensor._numpy()))


def _constant(step: Any) -> str:
    """Unparsed, since it may be a whole data set."""
    client = sys.modules["tensorflow.python.client.pywrap_tf_session"]
    with sys.modules["tensorflow.python.framework.c_api_util"].tf_buffer() as buffer:
        client.TF_OperationGetAttrValueProto(step._c_op, "value", buffer)
        return traces.digest_of_bytes(client.TF_GetBuffer(buffer))


def _attributes(node: Any, graph: Any, known: dict[str, str]) -> Iterator[object]:
    for key in sorted(key for key in node.attr if key[0] != "_" and key not in _UNSTABLE):
        value = node.attr[key]
        called = [f.name for f in (value.func, *value.list.func) if f.name]
        for name in called:
            if name not in known:
                known[name] = _computation(graph._get_function(name).graph, known)
            yield known[name]
        if not called:
            yield traces.digest_of_bytes(value.SerializeToString(deterministic=True))


def _calls_functions(step: Any) -> bool:
    """As loops and branches do. They have outputs, but may be run only for what they assign."""
    return any(attribute.type in ("func", "list(func)") for attribute in step.op_def.attr)


def _computation(graph: Any, known: dict[str, str]) -> str:
    """Each value is named for how it is computed, so neither order nor unused steps count."""
    captured = {inner.op: _capture(outer) for outer, inner in graph.captures}
    places = {tensor.op: at for at, tensor in enumerate(graph.inputs)}
    names: dict[Any, str] = {}
    effects = []
    for step in graph.get_operations():
        if step in places:
            names[step] = digest([captured[step]] if step in captured else places[step])
            continue
        if step.type == "Const":
            names[step] = _constant(step)
            continue
        inputs = [(names.get(tensor.op), tensor.value_index) for tensor in step.inputs]
        names[step] = digest(step.type, *_attributes(step.node_def, graph, known), inputs)
        if step._is_stateful and (not step.outputs or _calls_functions(step)):
            effects.append(names[step])
    return digest([(names[t.op], t.value_index) for t in graph.outputs], sorted(effects))


def _refusal(options: Any, signature: Any, concrete: Any) -> Exception | None:
    tf = sys.modules["tensorflow"]
    owners = [reference() for reference in getattr(options.python_function, _NOTE)]
    function = owners[0].python_function
    if str(getattr(function, "__module__", "")).startswith("tensorflow.python.data."):
        return None  # a pipeline crosses with its traces
    types = [(name, given.type_constraint) for name, given in signature.parameters.items()]
    setting = len(tf.config.list_logical_devices()), tf.distribute.has_strategy()
    # A model that was released and built again is not one that the lost trace could have served.
    is_new = any(id(variable) not in _carried for variable in concrete.graph.variables)
    call = traces.Call("tensorflow", function, owners, (types, setting))
    if getattr(options.scope_type, "name", "") == "NO_VARIABLE_CREATION":
        traces.supersede(call)  # the trace before this one made variables, and is not used
    if traces.admit(call, _computation(concrete.graph, {}), may_differ=is_new):
        return None
    return call.refusal(options.name, "define the function again")


def install(module: Any) -> None:
    if not hasattr(module.Function, "_generate_scoped_tracing_options"):
        return
    compilation = module.tracing_compilation
    create, bind = compilation._create_concrete_function, module.class_method_to_instance_method
    make_options = module.Function._generate_scoped_tracing_options

    @functools.wraps(bind)
    def bind_and_note(function: Any, instance: Any) -> Any:
        bound = bind(function, instance)
        setattr(bound, _NOTE, (weakref.ref(function), weakref.ref(instance)))
        return bound

    @functools.wraps(make_options)
    def make_options_and_note(function: Any, *arguments: Any, **options: Any) -> Any:
        made = make_options(function, *arguments, **options)
        setattr(made.python_function, _NOTE, vars(function).get(_NOTE, (weakref.ref(function),)))
        return made

    @functools.wraps(create)
    def create_and_check(signature: Any, context: Any, graph: Any, options: Any) -> Any:
        concrete, refusal = create(signature, context, graph, options), None
        saving = sys.modules["tensorflow.python.saved_model.save_context"]  # it traces anew anyway
        if hasattr(options.python_function, _NOTE) and not saving.in_save_context():
            with contextlib.suppress(Exception):  # a call that cannot be described goes unchecked
                refusal = _refusal(options, signature, concrete)
        if refusal:
            raise refusal
        return concrete

    compilation._create_concrete_function = create_and_check
    module.class_method_to_instance_method = bind_and_note
    module.Function._generate_scoped_tracing_options = make_options_and_note
