"""Values that wait in RAM, because making them would start their framework and take the card.

A `Waiting` stands in the value's place. session/awakening.py swaps the two before a statement that
may use it. Code that gets to one unforeseen still gets right answers, since it passes all use on.
"""

import contextlib
import functools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from afresh.plugins.api import Reduced

MOVED_TO = "RAM, until next used"  # for Carry.move


class Recipe(NamedTuple):
    cls: type  # of the value
    make: Callable[..., Any]
    arguments: tuple[Any, ...]  # any that is itself a Waiting is made first
    is_immutable: bool = False
    is_on_device: bool = False


class Waiting:
    """It has a recipe, or else the value."""

    __slots__ = "__weakref__", "recipe", "value"

    def __getattribute__(self, name: str) -> Any:
        if recipe := recipe_of(self):
            if name == "__class__":
                return recipe.cls
            if name.startswith("__") and name not in _CONVERSIONS and not hasattr(recipe.cls, name):
                raise AttributeError(name)
            held = _numbers(self) if name in _READINGS and hasattr(recipe.cls, name) else None
            if held is not None:
                return held[()].copy if name == "numpy" else getattr(held, name)
        value = woken(self)
        if name in _CONVERSIONS and not hasattr(value, name):
            if not type(value).__module__.startswith(_CONVERSIONS[name]):
                raise AttributeError(name)
            if name == "__tf_tensor__":  # a variable will not do
                convert = sys.modules["tensorflow"].convert_to_tensor
                return lambda dtype=None, name=None: convert(value, dtype, name=name)
            return lambda *_, **__: value
        return getattr(value, name)


# By these, frameworks take other objects for their own arrays. Each with the packages that do.
_CONVERSIONS = {"__jax_array__": ("jax",), "__tf_tensor__": ("tensorflow",)}
# These give the same for an immutable array as for its numbers, so they need not start a framework.
_READINGS = "__array__", "item", "tolist", "numpy"
_recipe, _value = vars(Waiting)["recipe"], vars(Waiting)["value"]
_BINARY = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and", "xor", "or"),
)
_OPERATORS = (
    *("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert"),
    *("index", "contains", "getitem", "setitem", "delitem"),
)
_OTHERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    **{f.__name__: f for f in (str, repr, hash, dir, round)},
    **{f.__name__: f for f in (len, iter, next, reversed, divmod, setattr, delattr)},
    "call": lambda function, /, *arguments, **options: function(*arguments, **options),
}


def _passing_on(operation: Callable[..., Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any, **options: Any) -> Any:
        ordered = reversed(operands) if is_reflected else operands
        return operation(*map(woken, ordered), **options)

    return method


def _numbers(waiting: Waiting) -> Any:
    """Those of an immutable array that is yet to be made, read-only. Otherwise None."""
    recipe = recipe_of(waiting)
    if not (recipe and recipe.is_immutable and recipe.arguments):
        return None
    held = recipe.arguments[0]
    numpy = sys.modules.get("numpy")
    if not (numpy and issubclass(type(held), numpy.ndarray | numpy.generic)):
        return None
    if held.dtype.kind not in "biufc":
        return None
    (held := numpy.asarray(held).view()).flags.writeable = False
    return held


def _converting(conversion: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Waiting, *arguments: Any) -> Any:
        held = _numbers(self)
        return conversion(woken(self) if held is None or held.ndim else held, *arguments)

    return method


for _name in _BINARY:
    _operation = getattr(operator, f"__{_name}__")
    setattr(Waiting, f"__{_name}__", _passing_on(_operation))
    setattr(Waiting, f"__r{_name}__", _passing_on(_operation, is_reflected=True))
    setattr(Waiting, f"__i{_name}__", _passing_on(getattr(operator, f"__i{_name}__")))
for _name, _operation in _OTHERS.items():
    setattr(Waiting, f"__{_name}__", _passing_on(_operation))
for _conversion in bool, int, float, complex, format:
    setattr(Waiting, f"__{_conversion.__name__}__", _converting(_conversion))

_all: weakref.WeakValueDictionary[int, Waiting] = weakref.WeakValueDictionary()
# An immutable value's stand-in stays as it was, so that the host's copy serves the next reset too.
_immutables: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by its id
_origins: dict[int, tuple[weakref.ref[Any], Waiting | None]] = {}  # by the id of a value
_making = threading.RLock()
_onlookers: set[int] = set()  # threads


def blank() -> Waiting:
    waiting = Waiting()
    _all[id(waiting)] = waiting
    fill(waiting, (None, None))
    return waiting


def fill(waiting: Waiting, state: tuple[Recipe | None, Any]) -> None:
    _recipe.__set__(waiting, state[0])
    _value.__set__(waiting, state[1])


def for_(recipe: Recipe) -> Waiting:
    fill(waiting := blank(), (recipe, None))
    return waiting


def reduce(waiting: Waiting) -> Reduced:
    return blank, (), (recipe_of(waiting), value_of(waiting)), None, None, fill


def later(recipe: Recipe) -> Reduced:
    """What an adapter returns for a value that is to wait."""
    return for_, (recipe,)


def exist() -> bool:
    return bool(_all)


def recipe_of(obj: object) -> Recipe | None:
    """None unless it is a stand-in that has one."""
    return _recipe.__get__(obj) if type(obj) is Waiting else None


def class_of(obj: object) -> type:
    """That of the value, for a stand-in that has a recipe."""
    recipe = recipe_of(obj)
    return recipe.cls if recipe else type(obj)


def value_of(waiting: Waiting) -> Any:
    """None while it has a recipe."""
    return _value.__get__(waiting)


def fulfil(waiting: Waiting, value: object) -> None:
    fill(waiting, (None, value))


def _note_origin(value: object, origin: Waiting | None) -> None:
    if type(value).__weakrefoffset__:
        watch = weakref.ref(value, functools.partial(_origins.pop, id(value)))
        _origins[id(value)] = watch, origin


class _Label:
    def __init__(self, recipe: Recipe) -> None:
        self._text = f"<{recipe.cls.__name__} in {MOVED_TO}>"

    def __repr__(self) -> str:
        return self._text


@contextlib.contextmanager
def only_looking(threads: Iterable[int]) -> Iterator[None]:
    """Meanwhile these get a label in the place of each value that has yet to be made."""
    _onlookers.update(threads)
    try:
        yield
    finally:
        _onlookers.clear()


def woken(obj: Any) -> Any:
    """The value, if `obj` stands for one, and otherwise itself. A failure loses nothing."""
    if type(obj) is not Waiting:
        return obj
    with _making:
        if (recipe := recipe_of(obj)) is None:
            # Each reset puts a new stand-in behind one that was used but never swapped.
            fulfil(obj, value := woken(value_of(obj)))
            return value
        if (value := _immutables.get(id(obj))) is None:
            if threading.get_ident() in _onlookers:
                return _Label(recipe)
            value = recipe.make(*map(woken, recipe.arguments))
            _note_origin(value, obj if recipe.is_immutable else None)
            if recipe.is_immutable:
                _immutables[id(obj)] = value
            else:
                fulfil(obj, value)
        return value


def if_used(obj: Any) -> Any:
    """The value, if `obj` is a stand-in that was used but never swapped. Otherwise itself."""
    return obj if recipe_of(obj) else woken(obj)


def has_waited(value: object) -> bool:
    return id(value) in _origins


def origin_of(value: object) -> Waiting | None:
    """The stand-in that an immutable value was made from."""
    return _origins.get(id(value), (None, None))[1]


def origins() -> list[Waiting]:
    return [origin for _, origin in list(_origins.values()) if origin is not None]


def fulfilled() -> list[Waiting]:
    """Those that hold their value, which may have changed since the host had their recipe."""
    return [waiting for waiting in list(_all.values()) if recipe_of(waiting) is None]
