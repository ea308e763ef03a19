"""Notes the file that each SoundFile opens."""

import contextlib
import functools
import weakref
from typing import Any

from afresh.adapters.origins import Origin

noted: weakref.WeakKeyDictionary[Any, Origin | None] = weakref.WeakKeyDictionary()


def install(soundfile: Any) -> None:
    plain = soundfile.SoundFile._open

    @functools.wraps(plain)
    def note(self: Any, file: Any, *arguments: Any, **keywords: Any) -> Any:
        with contextlib.suppress(TypeError):  # a subclass may be unhashable
            noted[self] = Origin.of(file)
        return plain(self, file, *arguments, **keywords)

    soundfile.SoundFile._open = note
