"""Logging's levels and handlers. carry/log_handlers.py puts the handlers on their loggers."""

import contextlib
import fcntl
import logging
import os
import time
from typing import Any

from afresh.carry.log_handlers import loggers
from afresh.plugins.api import Adapter, Carry, Reduced


def _handler(cls: type[logging.Handler], twin: Any) -> logging.Handler:
    if twin is None:
        handler = object.__new__(cls)
        logging.Handler.__init__(handler)  # for its lock, and to be flushed at exit
        return handler
    if isinstance(twin, logging.FileHandler) and twin.stream:  # it may since have been rotated
        twin.stream.close()
    return twin  # type: ignore[no-any-return]


def _fill(handler: logging.Handler, attributes: dict[str, Any]) -> None:
    handler.__dict__ = attributes | {"lock": handler.lock}
    handler.set_name(attributes["_name"])


def _file_of(handler: logging.FileHandler) -> object:
    """Only to make the handler differ from the host's once it writes to another file."""
    try:
        return os.stat(handler.baseFilename).st_ino
    except OSError:
        return None


def _write_at_the_end(stream: Any) -> None:
    """Or this process would write over the lines that trials add."""
    with contextlib.suppress(OSError, ValueError):
        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def _fill_file_handler(handler: logging.Handler, state: tuple[dict[str, Any], object]) -> None:
    _fill(handler, state[0])


def _follow_rotation(handler: Any) -> None:
    with contextlib.suppress(OSError, ValueError):
        if os.fstat(handler.stream.fileno()).st_ino != _file_of(handler):
            stream, handler.stream, handler.mode = handler.stream, None, "a"
            stream.close()
            if hasattr(handler, "rolloverAt"):
                handler.rolloverAt = handler.computeRollover(int(time.time()))


class Logging(Adapter):
    module = "logging"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, logging.Handler) and cls.__reduce__ is object.__reduce__

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        attributes = {"_name": None} | {k: v for k, v in vars(obj).items() if k != "lock"}
        arguments = type(obj), carry.twin(obj)
        if not isinstance(obj, logging.FileHandler):
            return _handler, arguments, attributes, None, None, _fill
        if obj.stream:  # it is opened again when it is next written to
            _write_at_the_end(obj.stream)
            attributes |= {"stream": None, "mode": obj.mode.replace("w", "a").replace("x", "a")}
        return _handler, arguments, (attributes, _file_of(obj)), None, None, _fill_file_handler

    def rejoin(self) -> None:
        for reference in logging._handlerList.copy():  # type: ignore[attr-defined]
            handler = reference()
            if isinstance(handler, logging.FileHandler) and hasattr(handler, "doRollover"):
                with handler.lock or contextlib.nullcontext():
                    if handler.stream:
                        _follow_rotation(handler)

    def save_settings(self) -> Any:
        return logging.root.manager.disable, {
            name: (log.level, log.propagate, log.disabled) for name, log in loggers().items()
        }

    def restore_settings(self, settings: Any) -> None:
        floor, levels = settings
        for name, (level, propagate, disabled) in levels.items():
            logger = logging.getLogger(name)
            logger.level, logger.propagate, logger.disabled = level, propagate, disabled
        logging.disable(floor)  # which also clears the cached levels


ADAPTER = Logging()
