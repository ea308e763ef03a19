"""Numba freezes a function's globals when it compiles, so what it has compiled must cross.

Its own pickling compiles again, with copies of the globals and an id that each process draws.
"""

import functools
from typing import Any

from numba.core.caching import NullCache
from numba.core.registry import CPUDispatcher

from afresh.adapters import numba_code, numba_random
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import same

_Frozen = dict[tuple[Any, ...], numba_code.Frozen]  # by the types of the arguments
# Machine code, globals, the only signatures if it is to compile no others, and attributes.
_State = tuple[list[Any], _Frozen, list[Any] | None, dict[str, Any]]


class _Recompiler:
    """For code that holds addresses: compiles it again when it is wanted, from the same globals."""

    def __init__(self, inner: Any, frozen: _Frozen) -> None:
        self.inner, self.frozen = inner, frozen

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def compile(self, arguments: Any, result: Any) -> Any:
        with numba_code.as_frozen(self.inner, self.frozen.get(tuple(arguments), {})):
            return self.inner.compile(arguments, result)


def _dispatcher(function: Any, local_types: Any, options: Any, cached: bool) -> Any:
    dispatcher = CPUDispatcher(function, local_types, options)
    if cached:
        dispatcher.enable_caching()
    return dispatcher


@functools.cache
def _machinery() -> set[str]:
    return set(vars(CPUDispatcher(_dispatcher))).difference(functools.WRAPPER_ASSIGNMENTS)


def _fill(dispatcher: Any, state: _State) -> None:
    codes, frozen, signatures, attributes = state
    vars(dispatcher).update(attributes)
    for code in codes:
        compiled = numba_code.load(code, dispatcher.targetctx)
        libraries = [compiled.library]
        dispatcher.targetctx.insert_user_function(compiled.entry_point, compiled.fndesc, libraries)
        dispatcher.add_overload(compiled)
    if frozen:
        dispatcher._compiler = _Recompiler(dispatcher._compiler, frozen)
    if signatures is not None:
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()


def _compiled(dispatcher: Any) -> tuple[list[Any], _Frozen]:
    codes, frozen = [], dict(getattr(dispatcher._compiler, "frozen", {}))
    for arguments, compiled in dispatcher.overloads.items():
        if code := numba_code.machine_code(compiled):
            codes.append(code)
        else:
            frozen[arguments] = numba_code.frozen_globals(compiled)
    return codes, frozen


class Numba(Adapter):
    module = "numba"
    covers_attributes = forks_lose_settings = True

    def handles(self, cls: type) -> bool:
        return cls is CPUDispatcher

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if "__numba_cls_" in obj.py_func.__globals__:
            if (twin := carry.twin(obj)) is None:
                carry.release("the constructor of a jitclass")
            return same, (twin,)  # what it leads to changes whenever Numba compiles anything
        cached = not isinstance(obj._cache, NullCache)
        make = _dispatcher, (obj.py_func, obj.locals, obj.targetoptions, cached)
        # One with a cache will find the same code on disk.
        codes, frozen = ([], {}) if cached else _compiled(obj)
        signatures = None if obj._can_compile else [c.signature for c in obj.overloads.values()]
        if signatures and None in frozen.values():  # it would have to compile as it loads
            if (twin := carry.twin(obj)) is None:
                carry.release(numba_code.CANNOT_BE_COMPILED_AGAIN)
            return same, (twin,)
        attributes = {name: value for name, value in vars(obj).items() if name not in _machinery()}
        return *make, (codes, frozen, signatures, attributes), None, None, _fill

    def save_settings(self) -> Any:
        return numba_random.states()

    def restore_settings(self, settings: Any) -> None:
        numba_random.set_states(settings)

    def reseed(self) -> None:
        numba_random.reseed()


ADAPTER = Numba()
