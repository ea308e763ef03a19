"""The loggers that a %%cpu cell sets up. They pickle as bare names, and a library holds them."""

import logging
import sys
from typing import Any

from afresh.carry.log_handlers import loggers
from afresh.carry.namespace import Scope
from afresh.util.modules import is_library

_FIELDS = "level", "propagate", "disabled", "handlers", "filters"


class Loggers(Scope):
    """By logger and field. A library that is imported later will set up its own again."""

    def __init__(self) -> None:
        super().__init__({})
        self._imported = set(sys.modules)

    def _is_a_new_librarys(self, logger: str) -> bool:
        package = logger.partition(".")[0]
        return package not in self._imported and is_library(package)

    def read(self) -> dict[Any, Any]:
        return {
            (name, field): getattr(logger, field)
            for name, logger in loggers().items()
            if not self._is_a_new_librarys(name)
            for field in _FIELDS
        }

    def label(self, name: Any) -> str | None:
        return f"The {name[1]} of the logger {name[0] or 'root'}"

    def bind(self, name: Any, value: Any) -> None:
        logger = logging.getLogger(name[0])
        setattr(logger, name[1], value)
        logger.setLevel(logger.level)  # which clears the cached levels

    def unbind(self, name: Any) -> None:
        pass


def kinds_of_handlers() -> dict[str, set[str]]:
    return {name: {type(h).__name__ for h in log.handlers} for name, log in loggers().items()}


def handlers_beyond(kinds: dict[str, set[str]]) -> list[tuple[logging.Logger, logging.Handler]]:
    """Those that could not cross to the cell, as one with a socket cannot. Its lists lack them."""
    return [
        (logger, handler)
        for name, logger in loggers().items()
        for handler in logger.handlers
        if type(handler).__name__ not in kinds.get(name, ())
    ]
