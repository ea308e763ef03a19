"""Telling the classes that are all Python from those with native insides."""

from collections import OrderedDict, defaultdict, deque
from types import BuiltinFunctionType, SimpleNamespace

IMMUTABLE = (tuple, int, float, complex, str, bytes)
SEQUENCES = (list, set, deque, bytearray)
BASES = (OrderedDict, dict, *SEQUENCES, *IMMUTABLE, frozenset, SimpleNamespace, object)
HEAP_TYPE = 1 << 9  # among a type's flags


def base_of(cls: type) -> type:
    """The nearest built-in type whose contents afresh can read."""
    return next(base for base in BASES if issubclass(cls, base))


def python_base(cls: type) -> type | None:
    """The built-in type under a class that adds only attributes and slots to it."""
    if not cls.__flags__ & HEAP_TYPE:
        return None
    base, words = base_of(cls), _count_slots(cls) + issubclass(cls, defaultdict)
    words += cls.__dictoffset__ not in (-1, base.__dictoffset__)
    words += cls.__weakrefoffset__ > max(base.__weakrefoffset__, 0)
    news = (vars(ancestor).get("__new__") for ancestor in cls.__mro__)
    makers = [new.__self__ for new in news if type(new) is BuiltinFunctionType]
    if not all(maker in (*base.__mro__, defaultdict) for maker in makers):
        return None  # native code has a hand in making it
    return base if cls.__basicsize__ <= base.__basicsize__ + 8 * words else None


def _count_slots(cls: type) -> int:
    declaring = (vars(base) for base in cls.__mro__ if vars(base).get("__slots__"))
    names = (table["__slots__"] for table in declaring)
    slots = [name for some in names for name in ([some] if isinstance(some, str) else some)]
    return len(slots) - slots.count("__dict__") - slots.count("__weakref__")
