"""Writers that gather in memory, and have no file open meanwhile.

A trial's copy of one would lose what it is given, or write the caller's part a second time.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from afresh import _native
from afresh.trials.losses import LostWriteError
from afresh.util.modules import globals_of

_FRAMES = (
    "an imageio writer keeps its frames in memory, so one that is added in a fresh context would "
    "not reach the file. Return the frame, and add it after the call"
)
_ROWS = (
    "this CSVLogger has been used outside the fresh context, and its copy would repeat or delete "
    "rows. Make the logger inside the function"
)


class _Refusal:
    def __init__(self, why: str) -> None:
        self._why = why

    def __len__(self) -> int:
        return 0  # so closing writes nothing

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else LostWriteError(self._why)


def _instances(name: str, *modules: str) -> list[Any]:
    classes = tuple(filter(None, (globals_of(sys.modules.get(m)).get(name) for m in modules)))
    return _native.tracked(classes) if classes else []


def _image_writers() -> list[Any]:
    plugins = _instances("PillowPlugin", "imageio.plugins.pillow")
    return [plugin for plugin in plugins if {"images_to_write", "save_args"} <= vars(plugin).keys()]


def _used_loggers() -> Iterator[Any]:
    """One that has no version yet takes a new folder in each trial."""
    packages = "lightning.fabric", "lightning_fabric"
    for logger in _instances("CSVLogger", *(f"{name}.loggers.csv_logs" for name in packages)):
        own = vars(logger)
        if own.get("_experiment") or (
            own.get("_version") is not None
            and os.path.exists(os.path.join(logger.log_dir, "metrics.csv"))
        ):
            yield logger


def callers_refused(ending: contextlib.ExitStack) -> contextlib.ExitStack:
    """Around a trial's function. At the `ending`, those that it has made are finished.

    It is no @contextmanager, which would assign to the error that passes, and that may be frozen.
    """
    writers = _image_writers()
    places = [(vars(writer), "images_to_write", _FRAMES) for writer in writers]
    places += [(vars(logger), "_experiment", _ROWS) for logger in _used_loggers()]
    ending.callback(_finish_all_but, writers)
    undo = contextlib.ExitStack()  # its value may lead to one
    for attributes, name, why in places:
        undo.callback(attributes.update, {name: attributes.get(name)})
        attributes[name] = _Refusal(why)
    return undo


def _finish_all_but(earlier: list[Any]) -> None:
    for writer in _image_writers():
        if writer.images_to_write and writer not in earlier:
            try:
                writer.close()
            except Exception as error:
                print(f"afresh: an imageio writer could not be closed: {error}", file=sys.stderr)
