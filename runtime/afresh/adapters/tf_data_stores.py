"""What changes as a tf.data dataset is read: a seeded shuffle's position, and a cache's contents.

Each is in a resource that the dataset would make and hide. So it is given one, which a second,
harmless dataset can then read and fill.
"""

import functools
import secrets
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.ops import gen_dataset_ops, gen_experimental_dataset_ops

_NUMBERS = {"output_types": [tf.int64], "output_shapes": [[]]}
_ELEMENTS_AT_ONCE = 256
_PART = b"\n\x14tensorflow::Iterator"  # how each part of an iterator's checkpoint begins
_DRAWS = b"epoch_num_random_samples"


class _Bare(dataset_ops.DatasetSource):  # type: ignore[misc]
    """An operation's result, as a dataset of tuples of tensors."""

    element_spec: Any = None

    def __init__(self, variant: Any, structure: dict[str, Any]) -> None:
        shapes, types = structure["output_shapes"], structure["output_types"]
        self.element_spec = tuple(map(tf.TensorSpec, shapes, types))
        super().__init__(variant)


def _plainly(dataset: Any) -> Any:
    """Optimising a pipeline takes longer than these do."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.with_options(options)


def _shuffled(source: Any, generator: Any, structure: dict[str, Any]) -> Any:
    return tf.raw_ops.ShuffleDatasetV3(
        input_dataset=source, buffer_size=1, seed=1, seed2=1, seed_generator=generator, **structure
    )


def _shuffler(generator: Any) -> Any:
    """An iterator whose checkpoint has the generator's position, whoever has moved that."""
    shuffled = _shuffled(tf.data.Dataset.range(0)._variant_tensor, generator, _NUMBERS)
    dataset = _plainly(_Bare(shuffled, _NUMBERS))
    iterator = gen_dataset_ops.anonymous_iterator_v3(**_NUMBERS)
    gen_dataset_ops.make_iterator(dataset._variant_tensor, iterator)
    return iterator


def _position(iterator: Any) -> bytes:
    return bytes(tf.io.serialize_tensor(gen_dataset_ops.serialize_iterator(iterator)).numpy())


@functools.cache
def _start() -> bytes:
    """The position before any draw. No iterator has it, since making one draws."""
    fixed = gen_dataset_ops.anonymous_seed_generator(1, 1, False)
    state = tensor_pb2.TensorProto.FromString(_position(_shuffler(fixed.handle)))
    for encoded in state.tensor_content.split(_PART)[1:]:
        part = state.variant_val.add()
        part.ParseFromString(_PART + encoded)
        if _DRAWS in (keys := part.metadata.split(b"@@")[1:]):
            values = gen_experimental_dataset_ops.uncompress_element(
                tf.io.parse_tensor(part.tensors.pop().SerializeToString(), tf.variant),
                *([tf.int64] * len(keys), [[]] * len(keys)),
            )
            values[keys.index(_DRAWS)] *= 0
            part.tensors.extend(tf.make_tensor_proto(value.numpy()) for value in values)
    state.ClearField("tensor_content")
    return bytes(state.SerializeToString())


class Seeds:
    """Gives each epoch its order."""

    is_known = False

    def __init__(self, seed: Any, seed2: Any) -> None:
        self.handle, self._deleter = gen_dataset_ops.anonymous_seed_generator(seed, seed2, True)
        self._iterator = _shuffler(self.handle)
        self.fill(None, _start())  # making that has drawn a seed

    def read(self, call: Any) -> bytes:
        return _position(self._iterator)

    def fill(self, call: Any, position: bytes) -> None:
        state = tf.io.parse_tensor(position, tf.variant)
        gen_dataset_ops.deserialize_iterator(self._iterator, state)


def _packed(column: Any) -> tuple[Any, Any]:
    """Strings as two arrays, which cross without being pickled."""
    strings = column.numpy()
    return np.frombuffer(b"".join(strings), np.uint8).copy(), np.cumsum([*map(len, strings)])


def _unpacked(data: Any, ends: Any) -> Any:
    return np.array([part.tobytes() for part in np.split(data, ends[:-1])], object)


class Cache:
    """It is empty until an epoch has been read to its end, and never changes after that."""

    def __init__(self) -> None:
        self.handle, self._deleter = gen_dataset_ops.anonymous_memory_cache()
        self._contents: list[Any] | None = None  # if it was filled from these

    @property
    def is_known(self) -> bool:
        return self._contents is not None

    def _over(self, source: Any, structure: dict[str, Any]) -> Any:
        cached = tf.raw_ops.CacheDatasetV2(
            input_dataset=source, filename="", cache=self.handle, **structure
        )
        return _Bare(cached, structure)

    def _is_full(self, source: Any, structure: dict[str, Any]) -> bool:
        """Only an empty one starts on its source, and a shuffle shows whether it has."""
        seeds = Seeds(1, 1)
        before = seeds.read(None)
        iter(_plainly(self._over(_shuffled(source, seeds.handle, structure), structure)))
        return seeds.read(None) == before

    def read(self, call: Any) -> list[Any] | None:
        if self.is_known:
            return self._contents
        structure = {key: call.options[key] for key in ("output_shapes", "output_types")}
        nothing = tf.raw_ops.TakeDataset(input_dataset=call.arguments[0], count=0, **structure)
        if not self._is_full(nothing, structure):
            return None
        # Were it ever read, an empty source would leave the cache complete.
        failing = tf.raw_ops.AssertCardinalityDataset(
            input_dataset=nothing, cardinality=1, **structure
        )
        serialize = tf.autograph.experimental.do_not_convert(
            lambda *parts: tuple(map(tf.io.serialize_tensor, parts))
        )
        batches = self._over(failing, structure).map(serialize).batch(_ELEMENTS_AT_ONCE)
        return [list(map(_packed, columns)) for columns in _plainly(batches)]

    def fill(self, call: Any, contents: list[Any] | None) -> None:
        if contents is None:
            return
        structure = {key: call.options[key] for key in ("output_shapes", "output_types")}
        types = structure["output_types"]
        batches = tf.data.Dataset.from_generator(
            lambda: (tuple(_unpacked(*column) for column in batch) for batch in contents),
            output_signature=(tf.TensorSpec([None], tf.string),) * len(types),
        )
        parse = tf.autograph.experimental.do_not_convert(
            lambda *parts: tuple(map(tf.io.parse_tensor, parts, types))
        )
        cached = self._over(batches.unbatch().map(parse)._variant_tensor, structure)
        never = tf.autograph.experimental.do_not_convert(lambda *_: False)
        list(_plainly(cached.filter(never)))
        self._contents = contents


def _reshuffles(options: dict[str, Any]) -> bool:
    return any(value for key, value in options.items() if key.endswith("_each_iteration"))


def _is_seeded(options: dict[str, Any]) -> bool:
    return bool(int(options["seed"]) or int(options["seed2"]))


def with_known_seeds(options: dict[str, Any]) -> dict[str, Any]:
    """An order that is drawn once, as for a split, would be drawn from seeds that it hides."""
    if "seed_generator" not in options or _reshuffles(options) or _is_seeded(options):
        return options
    return options | {"seed": secrets.randbits(62), "seed2": secrets.randbits(62) + 1}


def supply(options: dict[str, Any]) -> tuple[Seeds | Cache | None, dict[str, Any]]:
    """The store that an operation needs, if any, and its options with that in them."""
    with tf.device("CPU"):
        if "cache" in options and not tf.constant(options["filename"]).numpy():
            cache = Cache()
            return cache, options | {"cache": cache.handle}
        if "seed_generator" in options and _reshuffles(options) and _is_seeded(options):
            seeds = Seeds(options["seed"], options["seed2"])
            return seeds, options | {"seed_generator": seeds.handle}
    return None, options
