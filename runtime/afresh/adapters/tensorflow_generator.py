"""TensorFlow's global generator. It crosses as any other does, so a name for it stays one.

It is apart from TensorFlow's other settings, since --keep can make it load after they are needed.
"""

import contextlib
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import stateful_random_ops

from afresh.plugins import waiting
from afresh.plugins.api import Adapter
from afresh.plugins.waiting import Recipe
from afresh.process import snapshots


def _refuse() -> NoReturn:
    raise RuntimeError(
        "the state of TensorFlow's global generator was lost with the context. Make another, and "
        "pass it to tf.random.set_global_generator."
    )


def _seeded(seed: int, algorithm: Any) -> Any:
    with tf.init_scope():
        return tf.random.Generator.from_seed(seed, algorithm)


def _can_cross(generator: Any) -> bool:
    if generator is None or waiting.recipe_of(generator) or waiting.recipe_of(generator.state):
        return True
    if not snapshots.is_lifeboat():
        with contextlib.suppress(tf.errors.OpError):  # after a sticky error
            generator.state.numpy()
            return True
    return False


class GlobalGenerator(Adapter):
    module = stateful_random_ops.__name__

    def entrusted(self) -> list[object]:
        generator = stateful_random_ops.global_generator
        return [] if generator is None else [generator]

    def save_settings(self) -> Any:
        if _can_cross(generator := stateful_random_ops.global_generator):
            return (generator,)
        return (waiting.for_(Recipe(tf.random.Generator, _refuse, ())),)

    def restore_settings(self, settings: Any) -> None:
        (stateful_random_ops.global_generator,) = settings

    def reseed(self) -> None:
        if (generator := stateful_random_ops.global_generator) is not None:
            algorithm = None if waiting.recipe_of(generator) else generator.algorithm
            arguments = int(np.random.default_rng().integers(1 << 63)), algorithm
            recipe = Recipe(tf.random.Generator, _seeded, arguments)
            stateful_random_ops.global_generator = waiting.for_(recipe)


ADAPTER = GlobalGenerator()
