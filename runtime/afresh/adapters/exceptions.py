"""Exceptions, with their causes and tracebacks. A traceback's frames keep their places alone."""

import ast
import contextlib
import sys
from itertools import islice
from types import FrameType, FunctionType, MemberDescriptorType, TracebackType
from typing import Any

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled, same

_LINKS = "__cause__", "__context__", "__traceback__", "__suppress_context__"  # a cause suppresses
_NAMES = "co_filename", "co_name", *(("co_qualname",) if sys.version_info >= (3, 11) else ())
_Span = tuple[int, int, int, int]  # first line, first column, last line, last column
_Step = tuple[dict[str, Any], Any, int, _Span]  # a function's names, its module's, its first line


def _placed(node: Any, span: _Span) -> Any:
    node.lineno, node.col_offset, node.end_lineno, node.end_col_offset = span
    return node


def _frame(names: dict[str, Any], module: str | None, start: int, span: _Span) -> FrameType:
    """A generator's, halted at `span`: IPython and pdb ask the frame for its line."""
    tree = ast.parse("lambda: (yield)", mode="eval")
    maker: Any = _placed(tree.body, (start, -1, start, -1))
    _placed(maker.body, span)
    code = eval(compile(tree, "", "eval")).__code__.replace(**names)
    halted = FunctionType(code, {"__name__": module})()
    next(halted)
    frame: FrameType = halted.gi_frame
    # A generator that is closed may link its frame to the closer's, whose locals would then stay.
    frame.f_trace = lambda *event, kept=halted: None
    return frame


def _traceback(steps: list[_Step]) -> TracebackType | None:
    inner = None
    for names, module, start, span in reversed(steps):
        frame = _frame(names, module, start, span)
        inner = TracebackType(inner, frame, frame.f_lasti, span[0])
    return inner


def _span(entry: TracebackType) -> _Span:
    line = max(entry.tb_lineno or 0, 0)
    if sys.version_info >= (3, 11) and entry.tb_lasti >= 0:
        positions = islice(entry.tb_frame.f_code.co_positions(), entry.tb_lasti // 2, None)
        first, last, left, right = next(positions, (None, None, None, None))
        if first == line and last and left is not None and right is not None:
            return line, left, last, right
    return line, -1, line, -1


def _reduce_traceback(entry: TracebackType | None) -> Reduced:
    steps: list[_Step] = []
    while entry:
        code, module = entry.tb_frame.f_code, entry.tb_frame.f_globals.get("__name__")
        names = {name: getattr(code, name) for name in _NAMES}
        steps.append((names, module, code.co_firstlineno, _span(entry)))
        entry = entry.tb_next
    return _traceback, (steps,)


def _native_base(cls: type) -> Any:
    """The nearest whose __new__ is not written in Python."""
    makers = ((base, vars(base).get("__new__")) for base in cls.__mro__)
    return next(base for base, new in makers if getattr(new, "__self__", None) is base)


def _blank(cls: type[BaseException], *arguments: Any) -> Any:
    """Pickle would call the class with `args`, which fails for most that have an __init__."""
    return _native_base(cls).__new__(cls, *arguments)


def _fill(error: BaseException, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, fields = state
    vars(error).update(attributes)
    for name, value in fields.items():
        with contextlib.suppress(AttributeError):  # a group's are read-only, and it has them
            object.__setattr__(error, name, value)


def _fields(error: BaseException, carry: Carry) -> dict[str, Any]:
    """Slots, and fields such as `errno`."""
    fields = {"args": BaseException.__dict__["args"].__get__(error)}
    for base in type(error).__mro__:
        for name, member in vars(base).items():
            is_field = type(member) is MemberDescriptorType or name == "characters_written"
            if is_field and name not in _LINKS:
                with contextlib.suppress(AttributeError):
                    value = object.__getattribute__(error, name)
                    if (base, name) == (AttributeError, "obj"):  # which may be a model
                        value = carry.incidental(value, "the error's `obj`")
                    if value is not None or base.__module__ != "builtins":  # there, None is unset
                        fields[name] = value
    return fields


def _has_native_state(cls: type) -> bool:
    hooks = (vars(base).get("__reduce__") for base in cls.__mro__ if base.__module__ != "builtins")
    return any(hook and type(hook) is not FunctionType for hook in hooks)


def _reduce_exception(error: Any, carry: Carry) -> Reduced:
    cls = type(error)
    links = {name: BaseException.__dict__[name].__get__(error) for name in _LINKS}
    if _has_native_state(cls):
        return same, (Pickled(error.__reduce__()),), (vars(error), links), None, None, _fill
    arguments = () if _native_base(cls).__module__ == "builtins" else error.args
    if any(base.__name__ == "BaseExceptionGroup" for base in cls.__mro__):
        arguments = error.message, list(error.exceptions)
    state = vars(error), _fields(error, carry) | links
    return _blank, (cls, *arguments), state, None, None, _fill


class Exceptions(Adapter):
    module = "traceback"

    def handles(self, cls: type) -> bool:
        return cls is TracebackType or issubclass(cls, BaseException)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if type(obj) is TracebackType:
            return _reduce_traceback(obj)
        return _reduce_exception(obj, carry)


ADAPTER = Exceptions()
