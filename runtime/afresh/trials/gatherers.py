"""Writers that gather in memory, and have no file open meanwhile.

A trial's copy of one would lose what it is given, or write the caller's part a second time.
"""

import contextlib
import sys
from typing import Any, NoReturn

from afresh import _native
from afresh.plugins import library
from afresh.plugins.library import Gatherer
from afresh.trials.losses import LostWriteError


class _Refusal:
    def __init__(self, why: str) -> None:
        self._why = why

    def __len__(self) -> int:
        return 0  # so closing writes nothing

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else LostWriteError(self._why)


def _kinds() -> list[Gatherer]:
    return [kind for known in library.imported().values() for kind in known.gatherers()]


def _in_use(kinds: list[Gatherer]) -> list[tuple[Any, Gatherer]]:
    found = _native.tracked(tuple(kind.cls for kind in kinds)) if kinds else []
    pairs = ((writer, kind) for writer in found for kind in kinds if isinstance(writer, kind.cls))
    return [(writer, kind) for writer, kind in pairs if kind.is_in_use(writer)]


def callers_refused(ending: contextlib.ExitStack) -> contextlib.ExitStack:
    """Around a trial's function. At the `ending`, those that it has made are closed.

    It is no @contextmanager, which would assign to the error that passes, and that may be frozen.
    """
    callers = _in_use(_kinds())
    ending.callback(_close_all_but, [writer for writer, _ in callers])
    undo = contextlib.ExitStack()  # its value may lead to one
    for writer, kind in callers:
        attributes, name = vars(writer), kind.attribute
        undo.callback(attributes.update, {name: attributes.get(name)})
        attributes[name] = _Refusal(kind.refusal)
    return undo


def _close_all_but(callers: list[Any]) -> None:
    for writer, kind in _in_use([kind for kind in _kinds() if kind.needs_closing]):
        if getattr(writer, kind.attribute) and writer not in callers:
            try:
                writer.close()
            except Exception as error:
                name = type(writer).__name__
                print(f"afresh: a {name} could not be closed: {error}", file=sys.stderr)
