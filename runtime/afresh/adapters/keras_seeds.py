"""Keras 3's global seed generator, from which every random function without a seed draws.

No name of the notebook's leads to it, so a stand-in holds its place until Keras next draws.
"""

import random
from typing import Any

import keras
from keras.src.backend.common import global_state
from keras.src.random import seed_generator

from afresh.plugins import waiting
from afresh.plugins.api import Adapter
from afresh.plugins.waiting import Recipe
from afresh.process import snapshots

_PLACE = "global_seed_generator"


def _installed(generator: Any) -> Any:
    generator.state._value = waiting.woken(generator.state._value)
    global_state.set_global_attribute(_PLACE, generator)
    return generator


def _seeded(seed: int) -> Any:
    return _installed(keras.random.SeedGenerator(seed, name="seed_generator"))


def _current() -> Any:
    """The generator, the seed that it is to be made from, or None."""
    found = global_state.get_global_attribute(_PLACE)
    recipe = waiting.recipe_of(found)
    return recipe.arguments[0] if recipe else found


def _can_be_read(generator: Any) -> bool:
    value = generator.state._value
    if waiting.recipe_of(value):
        return True
    if snapshots.is_lifeboat():
        return bool(keras.backend.backend() == "torch" and value.device.type == "cpu")
    try:
        keras.ops.convert_to_numpy(waiting.woken(value))
    except Exception:  # after a sticky error
        return False
    return True


class GlobalSeeds(Adapter):
    module = seed_generator.__name__
    _losses = 0

    def entrusted(self) -> list[object]:
        generator = _current()
        return [generator] if isinstance(generator, keras.random.SeedGenerator) else []

    def save_settings(self) -> Any:
        """How to make it again. One whose state is lost gives way to another stream."""
        if (generator := _current()) is None:
            return None, None, self._losses
        if type(generator) is int:
            return _seeded, generator, self._losses
        if _can_be_read(generator):
            return _installed, generator, self._losses
        # Keras would take a seed from Python's generator, and so change what that draws next.
        seed = hash((random.getstate()[1], self._losses)) % 10**9
        return _seeded, seed, self._losses + 1

    def restore_settings(self, settings: Any) -> None:
        make, argument, self._losses = settings
        stand_in = make and waiting.for_(Recipe(keras.random.SeedGenerator, make, (argument,)))
        global_state.set_global_attribute(_PLACE, stand_in)

    def reseed(self) -> None:
        global_state.set_global_attribute(_PLACE, None)


ADAPTER = GlobalSeeds()
