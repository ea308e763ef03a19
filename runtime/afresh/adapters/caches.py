"""functools' caches keep their results, in their order. A result that cannot cross is dropped."""

import contextlib
import ctypes
import functools
import gc
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from afresh.pickling.native_fields import Field
from afresh.plugins import transfer
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Droppable

CACHED_FUNCTION: type = type(functools.lru_cache(id))


class _Layout(NamedTuple):
    function: Field
    hits: Field
    misses: Field
    keyword_mark: object  # in a key, between the positional arguments and the others
    stride: int  # between one result and the next, as the collector lists a bounded cache


@functools.cache
def _layout() -> _Layout:
    def function(n: int = 0) -> list[int]:
        return [n]

    specimen = functools.lru_cache(maxsize=100)(function)
    results = [specimen(n=n % 5) for n in range(12)]
    held = gc.get_referents(specimen)
    places = [next(i for i, part in enumerate(held) if part is result) for result in results[2:4]]
    return _Layout(
        Field.find(specimen, "P", id(function)),
        Field.find(specimen, "n", 7),
        Field.find(specimen, "n", 5),
        held[places[0] - 1][0],
        places[1] - places[0],
    )


def _entries(cached: Any) -> list[tuple[Any, Any]]:
    """Keys and results, the least recently used first."""
    held, count = gc.get_referents(cached), cached.cache_info().currsize
    if not count:
        return []
    if cached.cache_info().maxsize is None:
        return list(next(p for p in held if type(p) is dict and p is not vars(cached)).items())
    start, stride = int(held[0] is CACHED_FUNCTION), _layout().stride
    return [(held[at], held[at + 1]) for at in range(start, start + count * stride, stride)]


def _arguments(key: Any, is_typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if type(key) is not tuple:
        return (key,), {}
    mark = next((at for at, part in enumerate(key) if part is _layout().keyword_mark), None)
    if mark is None:
        return key[: len(key) // 2] if is_typed else key, {}
    named = (len(key) - 1 - 2 * mark) // 3 if is_typed else (len(key) - 1 - mark) // 2
    pairs = key[mark + 1 : mark + 1 + 2 * named]
    return key[:mark], dict(zip(pairs[::2], pairs[1::2], strict=True))


def _write(cached: object, field: Field, value: int) -> None:
    data = struct.pack(field.form, value)
    ctypes.memmove(id(cached) + field.offset, data, len(data))


@contextlib.contextmanager
def _calling(cached: object, function: object) -> Iterator[None]:
    field = _layout().function
    original = field.read(cached)
    _write(cached, field, id(function))
    try:
        yield
    finally:
        _write(cached, field, id(original))


def _replay(cached: Any, calls: list[tuple[Any, Any, Any]], counts: tuple[int, int]) -> None:
    """There is no way into a cache but a call, so for a moment another function answers."""
    answer: list[Any] = [None]

    def recall(*_: object, **__: object) -> Any:
        return answer[0]

    cached.cache_clear()
    with _calling(cached, recall):
        for arguments, keywords, answer[0] in calls:
            with contextlib.suppress(Exception):  # in the hash of an argument
                cached(*arguments, **keywords)
    _write(cached, _layout().hits, counts[0])
    _write(cached, _layout().misses, counts[1])


def _cached_function(twin: Any, function: Any, size: int | None, is_typed: bool) -> Any:
    return functools.lru_cache(size, is_typed)(function) if twin is None else twin


def _fill(cached: Any, state: tuple[dict[str, Any], list[Any], tuple[int, int]]) -> None:
    vars(cached).clear()
    vars(cached).update(state[0])
    transfer.afterwards.append(functools.partial(_replay, cached, *state[1:]))


class Caches(Adapter):
    module = "functools"

    def handles(self, cls: type) -> bool:
        return cls is CACHED_FUNCTION

    def reduce(self, obj: Any, carry: Carry) -> Reduced:
        info = type(obj).cache_info(obj)
        is_typed = vars(obj).get("cache_parameters", dict)().get("typed", False)
        calls = [(*_arguments(key, is_typed), result) for key, result in _entries(obj)]
        recipe = carry.twin(obj), _layout().function.read(obj), info.maxsize, is_typed
        state = dict(vars(obj)), Droppable(calls), (info.hits, info.misses)
        return _cached_function, recipe, state, None, None, _fill


ADAPTER = Caches()
