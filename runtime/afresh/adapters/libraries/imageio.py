import sys
from typing import Any

from afresh.plugins.library import Gatherer, Library
from afresh.util.modules import globals_of

_REFUSAL = (
    "an imageio writer keeps its frames in memory, so one that is added in a fresh context would "
    "not reach the file. Return the frame, and add it after the call"
)


def _is_open(plugin: Any) -> bool:
    return {"images_to_write", "save_args"}.issubset(vars(plugin))


class Imageio(Library):
    def gatherers(self) -> list[Gatherer]:
        cls = globals_of(sys.modules.get("imageio.plugins.pillow")).get("PillowPlugin")
        return [Gatherer(cls, "images_to_write", _is_open, _REFUSAL, True)] if cls else []


LIBRARY = Imageio()
