"""The traces of `jax.jit`, `scan` and the like, for traces.py. `import jax` imports this module."""

import contextlib
import enum
import functools
import gc
import inspect
import sys
from types import FunctionType
from typing import Any

from afresh.adapters import traces
from afresh.adapters.traces import digest
from afresh.plugins.api import MOVE_LIMIT

# What fori_loop and pmap make of the user's function. JAX keeps one for as long as that lives.
_KEPT_WRAPPERS = (
    "_fori_body_fun.<locals>.while_body_fun",
    "_fori_scan_body_fun.<locals>.scanned_fun",
    "_cached_shard_map.<locals>._fun",
)


def _constant(value: Any) -> object:
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    value = getattr(value, "_base_array", value)  # a key's
    if isinstance(value, jax.core.Tracer) or not hasattr(value, "__array__"):
        return value if isinstance(value, traces.PLAIN) else None
    is_on_device = (
        isinstance(value, jax.Array) and min(d.platform for d in value.devices()) != "cpu"
    )
    if is_on_device and value.nbytes > MOVE_LIMIT:  # a reset releases it
        return None
    return traces.digest_of_array(numpy.asarray(value))


def _parameter(value: Any, known: dict[int, str]) -> object:
    """Of the rest, such as callbacks, nothing is the same in two processes."""
    if isinstance(value, (*traces.PLAIN, enum.Enum, sys.modules["numpy"].dtype)):
        return value
    if isinstance(value, tuple | list):
        return [_parameter(part, known) for part in value]
    if hasattr(type(value), "eqns"):
        if id(value) not in known:
            known[id(value)] = _computation(value, known)
        return known[id(value)]
    return None


def _may_choose_a_code(step: Any) -> bool:
    """checkify numbers its errors from a counter, so no two traces have the same."""
    if step.primitive.name != "select_n" or not hasattr(step.invars[1], "val"):
        return False
    return bool(step.invars[1].aval.dtype.kind == "i")


def _computation(closed: Any, known: dict[int, str]) -> str:
    """Each value is named for how it is computed, so neither order nor unused steps count."""
    jaxpr = getattr(closed, "jaxpr", closed)
    names: dict[Any, object] = {v: at for at, v in enumerate([*jaxpr.invars, *jaxpr.constvars])}
    names.update(zip(jaxpr.constvars, map(_constant, getattr(closed, "consts", ())), strict=False))

    def named(atoms: Any) -> list[object]:
        return [[_constant(a.val)] if hasattr(a, "val") else names[a] for a in atoms]

    effects = []
    for step in jaxpr.eqns:
        inputs = named(step.invars)
        if _may_choose_a_code(step):
            del inputs[1]
        parameters = [_parameter(step.params[key], known) for key in sorted(step.params)]
        name = digest(step.primitive.name, parameters, inputs)
        names.update((result, (name, at)) for at, result in enumerate(step.outvars))
        effects += [name] * bool(step.effects)
    return digest(named(jaxpr.outvars), effects)


def _owner(function: Any, use: str) -> tuple[Any, object]:
    """Whose trace it is, and what else JAX keeps it under. It has no owner if it is JAX's own."""
    if not str(getattr(function, "__module__", "")).startswith("jax."):
        return function, None
    if (name := getattr(function, "__qualname__", "")) not in _KEPT_WRAPPERS:
        # What checkify or Partial has made of a function is the user's to keep, and to jit.
        is_made = type(function) is not FunctionType or function.__closure__
        return function if is_made and use == "jit" else None, None
    held = dict(inspect.getclosurevars(inspect.unwrap(function)).nonlocals)
    if "body_fun_ref" in held:
        return held["body_fun_ref"](), name
    mapped = held.pop("fun")
    if hasattr(mapped, "call_wrapped"):  # in older versions, with the static arguments
        return mapped.f, (mapped.transforms, held)
    return mapped, held


def _arguments(given: Any) -> object:
    types = given.map(lambda aval: (repr(aval), repr(getattr(aval, "sharding", None))))
    # Older versions have the static ones in the tree. In newer ones it shows them only as leaves.
    return (types.tree, types.vals) if hasattr(types, "statics") else types


def _call(function: Any, given: Any, wrapping: object, *context: Any) -> traces.Call:
    setting = sys.modules["jax._src.config"].trace_context(), sys.modules["jax"].default_backend()
    return traces.Call(
        "jax", function, [function], (_arguments(given), wrapping, repr((setting, context)))
    )


def _checking(trace: Any) -> Any:
    @functools.wraps(trace)
    def trace_and_check(fun: Any, in_avals: Any, debug_info: Any, *more: Any, **named: Any) -> Any:
        traced, refusal = trace(fun, in_avals, debug_info, *more, **named), None
        with contextlib.suppress(Exception):  # a call that cannot be described goes unchecked
            owner, wrapping = _owner(fun, debug_info.traced_for)
            if owner is None:
                return traced
            call = _call(owner, in_avals, wrapping, debug_info.traced_for, more, named)
            if not traces.admit(call, _computation(traced[0], {})):
                refusal = call.refusal(
                    getattr(owner, "__name__", debug_info.func_name), "call jax.clear_caches()"
                )
        if refusal:
            raise refusal
        return traced

    return trace_and_check


def _forgetting(evict: Any) -> Any:
    @functools.wraps(evict)
    def evict_and_forget(jitted: Any) -> None:
        evict(jitted)
        traces.forget(jitted._fun)

    return evict_and_forget


class _Cache:
    """JAX takes it for one more of those that `jax.clear_caches()` clears."""

    def cache_clear(self) -> None:
        traces.forget_all("jax")


_cache = _Cache()


def _is_the_tracer(function: object) -> bool:
    """As JAX has had it since 0.9. One that is called in another way is left alone."""
    if type(function) is not FunctionType:
        return False
    return function.__code__.co_varnames[:3] == ("fun", "in_avals", "debug_info")


def install(pjit: Any) -> None:
    tracing = pjit.pe
    held = gc.get_referents(getattr(tracing, "trace_to_jaxpr", None))  # it has no __wrapped__
    if (trace := next(filter(_is_the_tracer, held), None)) and hasattr(tracing, "explain"):
        cache = tracing.weakref_lru_cache(maxsize=None, explain=tracing.explain)
        pjit.jit_evict_fn = _forgetting(pjit.jit_evict_fn)
        pjit.util.register_cache(_cache, "afresh")
        pjit.source_info_util.register_exclusion(__file__)
        tracing.trace_to_jaxpr = cache(_checking(trace))
