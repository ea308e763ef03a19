"""Keras 2, which is imported as `keras` up to TensorFlow 2.15 and as `tf_keras` since.

As with Keras 3, kept objects go attribute by attribute, so that names which share a layer or an
optimizer still do. This file imports neither package.
"""

import collections
import copy
import operator
import sys
import weakref
from typing import Any

from afresh import _native
from afresh.adapters import keras_callbacks, keras_steps
from afresh.adapters.keras_graphs import rekey, split_name, upstream
from afresh.plugins import waiting
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled, by_attributes
from afresh.plugins.waiting import Recipe, Waiting

# Traces and data iterators. A model makes them again when it needs them.
_CACHES = (
    *("train_function", "train_tf_function", "test_function", "predict_function"),
    *("_shard_test_function", "_eval_data_handler"),
)
_CONFIG = ("floatx", "epsilon", "image_data_format")
# Where a layer notes what its attributes hold.
_COUNTS, _TRACKED = "_obj_reference_counts_dict", "_self_tracked_trackables"
_BY_NAME = "_self_unconditional_dependency_names"
_REFERENCES = "_self_unconditional_checkpoint_dependencies"

# For each pass of a carry, the ids of the layers whose place in a graph it has been given.
_linked: weakref.WeakKeyDictionary[Carry, set[int]] = weakref.WeakKeyDictionary()
_loaded: list[tuple[Any, dict[str, Any]]] = []


class _NameCounts(weakref.WeakKeyDictionary[Any, Any]):
    """By graph. Making the default graph starts threads, so its counts wait until it is made."""

    def __init__(self, waiting: dict[Any, int]) -> None:
        super().__init__()
        self.waiting = waiting

    def get(self, graph: Any, default: Any = None) -> Any:
        if self.waiting and not graph.building_function:
            self[graph], self.waiting = collections.defaultdict(int, self.waiting), {}
        return super().get(graph, default)

    def clear(self) -> None:
        super().clear()
        self.waiting = {}


def _producers(node: Any) -> list[Any]:
    layers = (tensor._keras_history.layer for tensor in node.keras_inputs)
    return [layer for layer in layers if layer is not None]


def _relink(links: list[tuple[Any, list[Any]]]) -> None:
    """Nodes know tensors by their addresses."""
    flatten = sys.modules["tensorflow"].nest.flatten
    for layer, nodes in links:
        layer._inbound_nodes.extend(nodes)
        for node in nodes:
            node.flat_input_ids = [str(id(tensor)) for tensor in node.keras_inputs]
            node.flat_output_ids = [str(id(tensor)) for tensor in flatten(node.outputs)]
            places = [place for _, place in node._keras_inputs_ids_and_indices]
            node._keras_inputs_ids_and_indices = list(zip(node.flat_input_ids, places, strict=True))
            for producer in _producers(node):
                producer._outbound_nodes.append(node)


def _variables_of(optimizer: Any) -> list[tuple[str, Any]]:
    """An optimizer does not hold the variables that it trains, only keys that die with them."""
    keys = {key for table in vars(optimizer).values() if isinstance(table, dict) for key in table}
    variables = _native.tracked((sys.modules["tensorflow"].Variable,))
    named = ((vars(variable).get("_unique_id"), variable) for variable in variables)
    return sorted(((key, obj) for key, obj in named if key in keys), key=lambda pair: pair[0])


def _fill(obj: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, notes = state
    if "operation" in notes:
        function = operator.attrgetter(notes["operation"])(sys.modules["tensorflow"])
        type(obj).__init__(obj, function, name=attributes["_name"])
        attributes |= {"function": function, "call": obj.call}
    if "links" in notes:
        obj.__setstate__(attributes)
    else:
        vars(obj).update(attributes)
    _loaded.append((obj, notes))


def _by_identity(cls: type, counts: list[int], *keys: Any) -> Any:
    table = cls()
    table.update(zip(keys, counts, strict=True))
    return table


def _fill_metric(metric: Any, attributes: dict[str, Any]) -> None:
    metric.__setstate__(attributes)


def _forget_last_result(attributes: dict[str, Any]) -> Any:
    """Keras never reads it, and it may be part of a trace. A dict of results is tracked too."""
    result = attributes.pop("_call_result", None)
    if "_call_result" in (named := attributes.get(_BY_NAME, {})):
        attributes[_BY_NAME] = {name: named[name] for name in named if name != "_call_result"}
        attributes[_REFERENCES] = [r for r in attributes[_REFERENCES] if r.name != "_call_result"]
    attributes[_TRACKED] = [part for part in attributes.get(_TRACKED, ()) if part is not result]
    return result


def _reduce_metric(metric: Any, is_kept: bool) -> Reduced:
    attributes = metric.__getstate__() | {"_inbound_nodes_value": [], "_outbound_nodes_value": []}
    result, counts = _forget_last_result(attributes), attributes.get(_COUNTS)
    if type(counts) is not Waiting and counts:  # it goes by ids, so it waits as the variables do
        keys = [key for key in counts if key is not result]
        reduced = _by_identity, (type(counts), [counts[key] for key in keys], *keys)
        later = waiting.later(Recipe(type(counts), *reduced))
        attributes[_COUNTS] = Pickled(reduced if is_kept else later)
    return by_attributes(metric, attributes, _fill_metric)


class Keras2(Adapter):
    def __init__(self, keras: Any, backend: Any, policy: Any, autocast: Any, registry: Any) -> None:
        """Takes the package, and those of its private modules that hold state."""
        self.module = keras.__name__
        self.keras, self.backend, self.policy = keras, backend, policy
        self.autocast, self.registry = autocast, registry
        self.optimizers = keras.optimizers.Optimizer, keras.optimizers.legacy.Optimizer
        self.stateful = {
            keras.Model: "a Keras model",
            keras.layers.Layer: "a Keras layer",
            **dict.fromkeys(self.optimizers, "a Keras optimizer"),
        }

    def handles(self, cls: type) -> bool:
        others = self.keras.callbacks.Callback, self.backend.RandomGenerator
        return issubclass(cls, (*self.stateful, *others, self.autocast.AutoCastVariable))

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, self.keras.callbacks.Callback):
            return keras_callbacks.reduce(obj, carry, self.keras.callbacks, "model")
        if isinstance(obj, self.backend.RandomGenerator):  # as in an initializer: mostly a seed
            return by_attributes(obj, dict(vars(obj)))
        is_kept = carry.keeps(obj)
        if isinstance(obj, self.keras.metrics.Metric):
            return _reduce_metric(obj, is_kept)
        if isinstance(obj, self.autocast.AutoCastVariable):
            reduced = self.autocast.create_autocast_variable, (obj._variable,)
            return reduced if is_kept else waiting.later(Recipe(type(obj), *reduced))
        if not is_kept:
            carry.release(next(what for cls, what in self.stateful.items() if isinstance(obj, cls)))
        if isinstance(obj, self.optimizers):
            return by_attributes(obj, (dict(vars(obj)), {"keys": _variables_of(obj)}), _fill)
        attributes = obj.__getstate__() | {"_inbound_nodes_value": [], "_outbound_nodes_value": []}
        attributes |= {name: None for name in _CACHES if name in attributes}
        notes: dict[str, Any] = {"steps": keras_steps.traced(obj)}
        notes["links"] = upstream(obj, _producers, _linked.setdefault(carry, set()))
        if type(obj).__name__.endswith("OpLambda") and obj.symbol:  # as `x * 2` makes
            notes["operation"] = obj.symbol  # TensorFlow's operations cannot be pickled
            del attributes["function"], attributes["call"]
        return by_attributes(obj, (attributes, notes), _fill)

    def _name_counts(self) -> dict[Any, int]:
        tables = self.backend.PER_GRAPH_OBJECT_NAME_UIDS
        made = (counts for graph, counts in tables.items() if not graph.building_function)
        return dict(next(made, getattr(tables, "waiting", {})))

    def save_settings(self) -> Any:
        return (
            {name: getattr(self.backend, name)() for name in _CONFIG},
            self.policy._global_policy,
            # A copy, since the host's own would be taken to be unchanged.
            copy.copy(getattr(self.backend._SEED_GENERATOR, "generator", None)),
            dict(self.registry._GLOBAL_CUSTOM_OBJECTS),
            list(self.registry._GLOBAL_CUSTOM_NAMES.items()),
            self._name_counts(),
        )

    def restore_settings(self, settings: Any) -> None:
        options, policy, seeds, custom_objects, custom_names, counts = settings
        self.backend.PER_GRAPH_OBJECT_NAME_UIDS = _NameCounts(counts)
        for name, value in options.items():
            getattr(self.backend, f"set_{name}")(value)
        self.policy.set_global_policy(policy)
        self.backend._SEED_GENERATOR.generator = seeds
        self.registry._GLOBAL_CUSTOM_OBJECTS.clear()
        self.registry._GLOBAL_CUSTOM_OBJECTS.update(custom_objects)
        self.registry._GLOBAL_CUSTOM_NAMES.update(custom_names)

    def finish(self) -> list[str]:
        own = [entry for entry in _loaded if self.handles(type(entry[0]))]
        _loaded[:] = [entry for entry in _loaded if not self.handles(type(entry[0]))]
        for _, notes in own:
            _relink(notes.get("links", []))
        for obj, notes in own:
            if "keys" in notes:
                rekey(obj, {old: variable._unique_id for old, variable in notes["keys"]})
            else:  # so that a new layer on top of a kept model is not given the name of one inside
                counts = self.backend.get_default_graph_uid_map()
                prefix, number = split_name(obj.name)
                counts["", prefix] = max(counts["", prefix], number + 1)
            if isinstance(obj, self.keras.Model):
                keras_callbacks.rejoin_history(obj, self.keras.callbacks)
                keras_steps.stand_in(obj, notes.get("steps", ()))
            if "_tensor_usage_count" in vars(obj):
                obj._compute_tensor_usage_count()
        return []

    def reseed(self) -> None:
        self.backend._SEED_GENERATOR.generator = None
