"""Logging's levels, and the handlers that can be made again from a file's name or a stream's."""

import logging
import os
import sys
from dataclasses import dataclass, field
from typing import Any

from afresh.adapters import Adapter

_PLAIN_FIELDS = frozenset(vars(logging.FileHandler(os.devnull, delay=True)))


@dataclass
class _Recipe:
    cls: Any
    target: str  # a path, "stdout" or "stderr"
    level: int
    formatter: logging.Formatter | None
    encoding: str | None = None
    rotation: dict[str, Any] = field(default_factory=dict)

    def make(self) -> logging.Handler:
        if self.cls is logging.StreamHandler:
            return logging.StreamHandler(getattr(sys, self.target))
        handler: logging.FileHandler = self.cls.__new__(self.cls)
        logging.FileHandler.__init__(handler, self.target, "a", self.encoding, delay=True)
        return handler


def _recipe(handler: Any) -> _Recipe | None:
    cls = type(handler)
    formatter = handler.formatter if type(handler.formatter) is logging.Formatter else None
    if issubclass(cls, logging.FileHandler) and cls.__module__ in ("logging", "logging.handlers"):
        rotation = {name: v for name, v in vars(handler).items() if name not in _PLAIN_FIELDS}
        path, encoding = handler.baseFilename, handler.encoding
        return _Recipe(cls, path, handler.level, formatter, encoding, rotation)
    if cls is logging.StreamHandler and handler.stream in (sys.stdout, sys.stderr):
        name = "stdout" if handler.stream is sys.stdout else "stderr"
        return _Recipe(cls, name, handler.level, formatter)
    return None


def _restore_handlers(logger: logging.Logger, wanted: list[_Recipe]) -> None:
    existing = {(r.cls, r.target): h for h in logger.handlers if (r := _recipe(h))}
    for recipe in wanted:
        handler = existing.pop((recipe.cls, recipe.target), None) or recipe.make()
        vars(handler).update(recipe.rotation)
        handler.setLevel(recipe.level)
        handler.formatter = recipe.formatter or handler.formatter
        logger.addHandler(handler)
    for handler in existing.values():
        logger.removeHandler(handler)


def _loggers() -> dict[str, logging.Logger]:
    named = logging.root.manager.loggerDict.copy().items()
    return {"": logging.root} | {n: log for n, log in named if isinstance(log, logging.Logger)}


class Logging(Adapter):
    module = "logging"

    def save_settings(self) -> Any:
        return logging.root.manager.disable, {
            name: (
                log.level,
                log.propagate,
                log.disabled,
                [*filter(None, map(_recipe, log.handlers))],
            )
            for name, log in _loggers().items()
        }

    def restore_settings(self, settings: Any) -> None:
        floor, loggers = settings
        for name, (level, propagate, disabled, handlers) in loggers.items():
            logger = logging.getLogger(name)
            logger.level, logger.propagate, logger.disabled = level, propagate, disabled
            _restore_handlers(logger, handlers)
        logging.disable(floor)  # which also clears the cached levels


ADAPTER = Logging()
