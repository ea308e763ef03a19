"""fsspec makes each file system once, and files it under a hash that includes the process id."""

import os
import threading
from typing import Any

from fsspec.spec import AbstractFileSystem, tokenize

from afresh.plugins.api import Renewing, with_subclasses


def _file_anew(cls: Any) -> None:
    extras = [getattr(cls, name, None) for name in cls._extra_tokenize_attributes]
    cls._pid = os.getpid()
    for token, system in list(cls._cache.items()):
        words = cls, cls._pid, threading.get_ident(), *system.storage_args, *extras
        del cls._cache[token]
        cls._cache[tokenize(*words, **system.storage_options)] = system


class Fsspec(Renewing):
    module = "fsspec.spec"

    def revived(self) -> None:
        for cls in with_subclasses(AbstractFileSystem):
            if not cls.async_impl:  # those have a thread, and are rightly made again
                _file_anew(cls)


ADAPTER = Fsspec()
