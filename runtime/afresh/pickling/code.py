"""Functions, classes and modules by value.

cloudpickle gives a function a private copy of its globals and of its closure. Here a function goes
back into the live module that it came from, and closures that shared a cell still do.
"""

import contextlib
import ctypes
import functools
import importlib
import marshal
import operator
import sys
import types
from collections.abc import Container, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from afresh import _native
from afresh.pickling import annotations
from afresh.plugins.api import Reduced
from afresh.util.modules import globals_of

_NATIVE_PARTS = types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType
_FUNCTION_FIELDS = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__dict__"),
    *(("__type_params__",) if sys.version_info >= (3, 12) else ()),
)


def _function(code: CodeType, home: Any, closure: Any) -> FunctionType:
    return FunctionType(code, home if isinstance(home, dict) else vars(home), closure=closure)


def set_fields(obj: object, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(obj, name, value)


def empty_cell() -> CellType:
    return CellType()


def _module_state(module: ModuleType) -> dict[str, Any]:
    return {key: value for key, value in globals_of(module).items() if key != "__builtins__"}


def _fill_module(module: ModuleType, entries: dict[str, Any]) -> None:
    vars(module).update(entries)


def fields_of(function: FunctionType) -> dict[str, Any]:
    fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
    return fields | annotations.fields_of(function)


def fill_function(function: FunctionType, fields: dict[str, Any]) -> None:
    set_fields(function, fields)
    if "__annotate__" in fields and "__annotations__" in fields:
        annotations.set_both(function, fields["__annotate__"], fields["__annotations__"])


def module_of(function: FunctionType, loose_modules: dict[int, ModuleType]) -> ModuleType | None:
    """None if its globals are not a module's, as for code from exec() or %run."""
    name = function.__globals__.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) else None
    if globals_of(module) is function.__globals__:
        return module
    return loose_modules.get(id(function.__globals__))


def reduce_function(function: FunctionType, home: ModuleType | dict[str, Any]) -> Reduced:
    arguments = function.__code__, home, function.__closure__
    return _function, arguments, fields_of(function), None, None, fill_function


def reduce_c_type(cls: Any) -> Reduced | None:
    """ctypes makes array and pointer types on demand, in the name of the module that asked."""
    bases = getattr(cls, "__bases__", None)
    if bases == (ctypes.Array,) and cls is cls._type_ * cls._length_:
        return operator.mul, (cls._type_, cls._length_)
    if bases == (ctypes._Pointer,) and hasattr(cls, "_type_") and cls is ctypes.POINTER(cls._type_):
        return ctypes.POINTER, (cls._type_,)
    if getattr(cls, "__qualname__", None) == "CFUNCTYPE.<locals>.CFunctionType":
        use_errno = bool(cls._flags_ & ctypes._FUNCFLAG_USE_ERRNO)  # type: ignore[attr-defined]
        prototype = functools.partial(ctypes.CFUNCTYPE, use_errno=use_errno)
        return prototype, (cls._restype_, *cls._argtypes_)
    return None


def _native_class(module: str, name: str) -> type:
    for cls in _native.classes_named(f"{module}.{name}".removeprefix("builtins.")):
        if cls.__qualname__ == name and cls.__module__ == module and _is_native(cls):
            return cls
    raise LookupError(f"there is no class {module}.{name}")


def _is_native(cls: type) -> bool:
    if getattr(vars(cls).get("__new__"), "__self__", None) is cls:
        return True
    own = (part for name, part in vars(cls).items() if name not in ("__dict__", "__weakref__"))
    return any(type(part) in _NATIVE_PARTS and part.__objclass__ is cls for part in own)


def reduce_native_class(cls: Any) -> Reduced | None:
    """One that no module names, such as that of `{}.values()`."""
    if not isinstance(cls, type) or not _is_native(cls):
        return None
    return _native_class, (cls.__module__, cls.__qualname__)


def _native_function(module: ModuleType, name: str) -> object:
    for function in _native.tracked((types.BuiltinFunctionType,)):
        if function.__self__ is module and function.__name__ == name:
            return function
    raise LookupError(f"there is no function {module.__name__}.{name}")


def reduce_native_function(function: Any) -> Reduced | None:
    """One that a wrapper has replaced in its module, so that its name no longer leads to it."""
    module, name = function.__self__, function.__name__
    if type(module) is not ModuleType or vars(module).get(name, function) is function:
        return None
    return _native_function, (module, name)


def reduce_cell(cell: CellType) -> Reduced:
    try:
        return empty_cell, (), {"cell_contents": cell.cell_contents}, None, None, set_fields
    except ValueError:
        return empty_cell, ()


def _code(bare: bytes, constants: tuple[Any, ...]) -> Any:
    return marshal.loads(bare).replace(co_consts=constants)


def reduce_code(code: CodeType) -> Reduced:
    # Later versions of the format depend on reference counts, which differ between processes.
    try:
        return marshal.loads, (marshal.dumps(code, 2),)
    except ValueError:  # since Python 3.14 a slice may be a constant, which this version lacks
        bare = code.replace(co_consts=(None,) * len(code.co_consts))
        return _code, (marshal.dumps(bare, 2), code.co_consts)


def _place_in_extension(module: ModuleType) -> tuple[object, str] | None:
    """A compiled module may make others without listing them in sys.modules."""
    for parent in list(sys.modules.values()):
        entries = globals_of(parent)
        if str(entries.get("__file__")).endswith(".so"):
            for name, value in entries.items():
                if value is module:
                    return parent, name
    return None


def reduce_module(module: ModuleType, loose_modules: dict[int, ModuleType]) -> Reduced:
    entries = globals_of(module)
    name = entries.get("__name__", "")
    if sys.modules.get(name) is module:
        return importlib.import_module, (name,)
    if "__builtins__" not in entries and (place := _place_in_extension(module)):
        return getattr, place
    loose_modules[id(entries)] = module
    return reduce_loose_module(module)


def reduce_loose_module(module: ModuleType, without: Container[str] = ()) -> Reduced:
    """As a module that is not in sys.modules."""
    state = {key: value for key, value in _module_state(module).items() if key not in without}
    return ModuleType, (globals_of(module).get("__name__", ""),), state, None, None, _fill_module


def _registered_module(name: str) -> ModuleType:
    return sys.modules.setdefault(name, ModuleType(name))


def reduce_registered_module(module: ModuleType) -> Reduced:
    """One that was put into sys.modules by hand, so that no import can bring it back."""
    return _registered_module, (module.__name__,), _module_state(module), None, None, _fill_module


@contextlib.contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    if module is None or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def reduce_with_cloudpickle(pickler: cloudpickle.Pickler, obj: Any) -> Any:
    """One of the user's classes or functions, by value even if it could be imported."""
    with _by_value(sys.modules.get(obj.__module__)):
        return cloudpickle.Pickler.reducer_override(pickler, obj)
