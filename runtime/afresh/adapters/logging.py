"""Logging's levels and handlers. carry/log_handlers.py puts the handlers on their loggers."""

import contextlib
import fcntl
import logging
import os
from typing import Any

from afresh.carry.log_handlers import loggers
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.process import supervisor


def _handler(cls: type[logging.Handler], twin: Any) -> logging.Handler:
    if twin is None:
        handler = object.__new__(cls)
        logging.Handler.__init__(handler)  # for its lock, and to be flushed at exit
        return handler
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


def _appending(mode: str) -> str:
    return mode.replace("w", "a").replace("x", "a")


def _write_at_the_end(stream: Any) -> None:
    """Or this process would write over the lines that trials add."""
    with contextlib.suppress(OSError, ValueError):
        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def _fill_file_handler(handler: logging.Handler, state: tuple[dict[str, Any], object]) -> None:
    earlier = vars(handler).get("stream")
    _fill(handler, state[0])
    if earlier and earlier is not vars(handler)["stream"]:  # it may since have been rotated
        earlier.close()


def _was_renamed(handler: Any) -> bool:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # its stream may be no file
        found = os.fstat(handler.stream.fileno())
        return found.st_nlink > 0 and found.st_ino != _file_of(handler)
    return False


def _catch_up(handler: Any, since: float) -> None:
    """Another process may have begun its file, or rolled it over."""
    found = os.stat(handler.baseFilename)
    if found.st_mtime < since:
        return
    handler.mode = _appending(handler.mode)
    rotates = handler.stream and hasattr(handler, "doRollover")
    if has_moved := rotates and os.fstat(handler.stream.fileno()).st_ino != found.st_ino:
        stream, handler.stream = handler.stream, None
        stream.close()
    if hasattr(handler, "rolloverAt") and (has_moved or found.st_mtime >= handler.rolloverAt):
        handler.rolloverAt = handler.computeRollover(int(found.st_mtime))


class Logging(Adapter):
    module = "logging"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, logging.Handler) and cls.__reduce__ is object.__reduce__

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        attributes = {"_name": None} | {k: v for k, v in vars(obj).items() if k != "lock"}
        arguments = type(obj), carry.twin(obj)
        if not isinstance(obj, logging.FileHandler):
            return _handler, arguments, attributes, None, None, _fill
        if obj.stream:
            _write_at_the_end(obj.stream)
            # Unless its path leads elsewhere, it is opened again when it is next written to.
            if not (_was_renamed(obj) and supervisor.is_context() and carry.reopens(obj.stream)):
                attributes |= {"stream": None, "mode": _appending(obj.mode)}
        return _handler, arguments, (attributes, _file_of(obj)), None, None, _fill_file_handler

    def rejoin(self, since: float) -> None:
        for reference in logging._handlerList.copy():  # type: ignore[attr-defined]
            if isinstance(handler := reference(), logging.FileHandler):
                # Some subclasses have no lock, or no file.
                lock = getattr(handler, "lock", None) or contextlib.nullcontext()
                with contextlib.suppress(OSError, ValueError, AttributeError), lock:
                    _catch_up(handler, since)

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
