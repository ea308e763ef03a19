"""Keras 3, on any backend. Models, layers and optimizers are released, unless they are kept.

Keras pickles a model by saving it, which needs get_config() and parts it from the layers, optimizer
and variables that other names share. Here objects go attribute by attribute, and the backend's
adapter carries their arrays. Tables that Keras keys by id() are rebuilt at the end.
"""

import collections
import copy
import functools
import sys
import weakref
from typing import Any

import keras
from keras.src.backend.common import global_state
from keras.src.ops.function import make_node_key
from keras.src.saving import object_registration
from keras.src.utils import tracking

from afresh.adapters import keras_callbacks, keras_steps
from afresh.adapters.keras_graphs import rekey, split_name, upstream
from afresh.plugins import transfer, waiting
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled, by_attributes
from afresh.plugins.waiting import Recipe

_MODELS = {
    keras.Model: "a Keras model",
    keras.Operation: "a Keras layer",
    keras.optimizers.Optimizer: "a Keras optimizer",
}
_VALUES = keras.Metric, keras.Variable, keras.random.SeedGenerator
_CONTAINERS = (collections.OrderedDict, dict, list, set)
# Traces and data iterators. A model makes them again when it needs them.
_CACHES = ("train_function", "test_function", "predict_function", "_eval_epoch_iterator")
_GLOBALS = (
    *("dtype_policy", "global_random_seed", "interactive_logging", "traceback_filtering"),
    *("flash_attention", "safe_mode_saving", "object_name_uids"),
)
_CONFIG = ("floatx", "epsilon", "image_data_format")

# For each pass of a carry, the ids of the operations whose place in a graph it has been given.
_linked: weakref.WeakKeyDictionary[Carry, set[int]] = weakref.WeakKeyDictionary()
_loaded: list[tuple[Any, dict[str, Any]]] = []


def _producers(node: Any) -> list[Any]:
    histories = (tensor._keras_history for tensor in node.input_tensors)
    return [history.operation for history in histories if history.operation is not None]


def _fill(obj: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    vars(obj).update(state[0])
    _loaded.append((obj, state[1]))


def _reduce_kept(obj: Any, carry: Carry) -> Reduced:
    attributes: dict[str, Any] = dict(vars(obj))
    notes: dict[str, Any] = {}
    if isinstance(obj, keras.Operation):
        attributes |= {"_inbound_nodes": [], "_outbound_nodes": []}
        notes["links"] = upstream(obj, _producers, _linked.setdefault(carry, set()))
    if keras.backend.backend() == "tensorflow" and "_losses" in attributes:
        is_of_a_trace = sys.modules["tensorflow"].is_symbolic_tensor  # as add_loss() leaves them
        if any(map(is_of_a_trace, attributes["_losses"])):
            attributes["_losses"] = []
    if isinstance(obj, keras.Model):
        attributes |= {name: None for name in _CACHES if name in attributes}
        notes["steps"] = keras_steps.traced(obj)
    if isinstance(obj, keras.optimizers.Optimizer):
        notes["keys"] = [(obj._var_key(v), v) for v in obj._trainable_variables]
    return by_attributes(obj, (attributes, notes), _fill)


def _to_device(parameter: Any, device: str) -> Any:
    """In place, so that other names for it still are. There may be fewer cards than before."""
    kind, _, number = device.partition(":")
    if kind == "cuda" and int(number) >= (count := sys.modules["torch"].cuda.device_count()):
        device = "cuda" if count else "cpu"
    parameter.data = parameter.data.to(device)
    if parameter.grad is not None:
        parameter.grad.data = parameter.grad.data.to(device)
    return parameter


def _reduce_variable(variable: Any) -> Reduced:
    """PyTorch's adapter leaves a tensor on the CPU, where Keras could not use it."""
    attributes, value = dict(vars(variable)), waiting.if_used(variable._value)
    is_a_tensor = keras.backend.backend() == "torch" and hasattr(type(value), "device")
    if is_a_tensor and value.device.type not in ("cpu", "meta"):
        recipe = Recipe(type(value), _to_device, (value, str(value.device)))
        attributes["_value"] = Pickled(waiting.later(recipe))
    return by_attributes(variable, attributes)


def _note_ids(tracker: Any) -> None:
    tracker.stored_ids = {name: set(map(id, store)) for name, (_, store) in tracker.config.items()}


def _fill_tracker(tracker: Any, attributes: dict[str, Any]) -> None:
    vars(tracker).update(attributes)
    transfer.afterwards.append(functools.partial(_note_ids, tracker))


def _blank_container(cls: Any) -> Any:
    return cls.__new__(cls)


def _fill_container(container: Any, state: tuple[Any, list[Any], dict[str, Any]]) -> None:
    base, items, attributes = state
    vars(container).update(attributes)
    if issubclass(base, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        base.__init__(container, items)


def _reduce_container(container: Any) -> Reduced:
    """Keras's lists and dicts tell a tracker of each item, and the tracker is not loaded yet."""
    base = next(base for base in _CONTAINERS if isinstance(container, base))
    items = list(container.items() if isinstance(container, dict) else container)
    state = base, items, dict(vars(container))
    return _blank_container, (type(container),), state, None, None, _fill_container


def _reserve_name(name: str) -> None:
    """So that a new layer on top of a kept model is not given the name of one inside it."""
    counts = global_state.get_global_attribute(
        "object_name_uids", collections.defaultdict(int), set_to_default=True
    )
    prefix, number = split_name(name)
    counts[prefix] = max(counts[prefix], number + 1)


def _relink(links: list[tuple[Any, list[Any]]]) -> None:
    for operation, nodes in links:
        list.extend(operation._inbound_nodes, nodes)
        for node in nodes:
            for producer in _producers(node):
                list.append(producer._outbound_nodes, node)


def _mend(obj: Any, notes: dict[str, Any]) -> None:
    if isinstance(obj, keras.Operation):
        _reserve_name(obj.name)
    if isinstance(obj, keras.Model):
        keras_callbacks.rejoin_history(obj, keras.callbacks)
        keras_steps.stand_in(obj, notes.get("steps", ()))
    if isinstance(obj, keras.Function):
        nodes = (node for level in obj._nodes_by_depth.values() for node in level)
        vars(obj)["_nodes"] = {
            make_node_key(node.operation, node.operation._inbound_nodes.index(node))
            for node in nodes
        }
    if "keys" in notes:
        rekey(obj, {old: obj._var_key(variable) for old, variable in notes["keys"]})


class Keras(Adapter):
    module = "keras"

    def handles(self, cls: type) -> bool:
        known = *_MODELS, *_VALUES, keras.Loss, keras.callbacks.Callback
        return issubclass(cls, known) or cls.__module__ == tracking.__name__

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, keras.callbacks.Callback):
            return keras_callbacks.reduce(obj, carry, keras.callbacks, "_model")
        if isinstance(obj, keras.Loss):
            return by_attributes(obj, dict(vars(obj)))
        if isinstance(obj, _CONTAINERS):
            return _reduce_container(obj)
        is_kept = carry.keeps(obj)
        if what := next((what for cls, what in _MODELS.items() if isinstance(obj, cls)), None):
            return _reduce_kept(obj, carry) if is_kept else carry.release(what)
        if isinstance(obj, tracking.Tracker):
            return by_attributes(obj, vars(obj) | {"stored_ids": {}}, _fill_tracker)
        if isinstance(obj, keras.Variable) and not is_kept:
            return _reduce_variable(obj)
        return by_attributes(obj, dict(vars(obj)))

    def save_settings(self) -> Any:
        attributes = {name: global_state.get_global_attribute(name) for name in _GLOBALS}
        # A copy, since the host's own table would be taken to be unchanged.
        attributes["object_name_uids"] = copy.copy(attributes["object_name_uids"])
        return (
            attributes,
            {name: getattr(keras.config, name)() for name in _CONFIG},
            dict(object_registration.GLOBAL_CUSTOM_OBJECTS),
            list(object_registration.GLOBAL_CUSTOM_NAMES.items()),
        )

    def restore_settings(self, settings: Any) -> None:
        attributes, options, custom_objects, custom_names = settings
        for name, value in options.items():
            getattr(keras.config, f"set_{name}")(value)
        for name, value in attributes.items():
            global_state.set_global_attribute(name, value)
        object_registration.GLOBAL_CUSTOM_OBJECTS.clear()
        object_registration.GLOBAL_CUSTOM_OBJECTS.update(custom_objects)
        object_registration.GLOBAL_CUSTOM_NAMES.update(custom_names)

    def finish(self) -> list[str]:
        loaded, _loaded[:] = list(_loaded), []
        for _, notes in loaded:
            _relink(notes.get("links", []))
        for obj, notes in loaded:
            _mend(obj, notes)
        return []

    def reseed(self) -> None:
        global_state.set_global_attribute("global_random_seed", None)


ADAPTER = Keras()
