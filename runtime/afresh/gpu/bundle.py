"""Some variables as plain host data, models included, to be rebuilt later or elsewhere.

A bundle refers to the user's classes, and to the variables that stay outside it, and does not copy
them. Whatever takes the bundle to another process takes those references as it would any object.
"""

import ctypes
import io
import pickle
from dataclasses import dataclass
from typing import Any

from afresh import adapters
from afresh.carry.names import SIMPLE, Names
from afresh.carry.packer import Fate, Holdings, Packer, Terms, at_hand
from afresh.carry.scopes import fixtures
from afresh.carry.survey import Survey
from afresh.carry.walker import Released, deep_recursion
from afresh.shell import ZMQInteractiveShell


@dataclass(frozen=True)
class Variable:
    """Stands for whatever this name is bound to where the bundle is unpacked."""

    name: str


@dataclass(frozen=True)
class _Fixture:
    place: int


class _Packer(Packer):
    def __init__(self, terms: Terms, outside: dict[int, object], keep_arrays: bool) -> None:
        self.outside, self.keep_arrays = outside, keep_arrays
        self.references: list[object] = []
        self.numbers: dict[int, int] = {}
        super().__init__(terms)

    def persistent_id(self, obj: object) -> int | None:  # type: ignore[override]
        key = id(obj)
        if key not in self.numbers:
            if key not in self.outside and not (
                issubclass(type(obj), type) and self.names.is_users(obj)
            ):
                return None
            self.numbers[key] = len(self.references)
            self.references.append(self.outside.get(key, obj))
        return self.numbers[key]

    def keeps(self, obj: object) -> bool:
        is_array = hasattr(type(obj), "__dlpack__") and not hasattr(type(obj), "assign")
        return self.keep_arrays or not is_array

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        """Of any size."""


class _Unpacker(pickle.Unpickler):
    def __init__(self, bundle: "Bundle", shell: ZMQInteractiveShell) -> None:
        super().__init__(io.BytesIO(bundle.stream), buffers=map(bytearray, bundle.buffers))
        self.references, self.shell = bundle.references, shell

    def persistent_load(self, number: int) -> Any:
        reference = self.references[number]
        if type(reference) is _Fixture:
            return fixtures(self.shell)[reference.place]
        return self.shell.user_ns[reference.name] if type(reference) is Variable else reference


@dataclass(repr=False)
class Bundle:
    names: list[str]
    stream: bytes
    buffers: list[bytes]
    regions: list[tuple[tuple[Any, ...], bytes]]
    references: list[object]

    def unpack(self, shell: ZMQInteractiveShell) -> tuple[dict[str, Any], list[str]]:
        """Returns the variables, and any problems in putting them on a device. It can be redone."""
        regions = [recipe[0](*recipe[1:]) for recipe, _ in self.regions]
        for (_, address), (_, data) in zip(regions, self.regions, strict=True):
            ctypes.memmove(address, data, len(data))
        before, at_hand.regions = at_hand.regions, regions
        try:
            with deep_recursion():
                values = _Unpacker(self, shell).load()
        finally:
            at_hand.regions = before
            problems = [problem for adapter in adapters.active() for problem in adapter.finish()]
        return {name: values[name] for name in self.names}, problems


def _pack(
    shell: ZMQInteractiveShell, values: dict[str, Any], outside: dict[int, object], keep: bool
) -> Bundle:
    survey = Survey(Names(set()), fixtures(shell))
    packer = _Packer(Terms(survey, Holdings()), outside, keep)
    try:
        with deep_recursion():
            survey.visit(values)  # finds the arrays that views share
            packer.pack(values, Fate())
        return Bundle(
            list(values),
            b"".join(packer.pieces),
            [bytes(buffer.raw()) for buffer in packer.buffers],
            [
                (r.recipe, bytes((ctypes.c_char * r.size).from_address(r.address)))
                for r in packer.regions
            ],
            packer.references,
        )
    finally:  # or their cycles would hold the models until the next collection
        survey.ledger.clear()
        packer.clear_memo()


def pack(
    shell: ZMQInteractiveShell,
    values: dict[str, Any],
    others: dict[str, Any],
    *,
    to_live_context: bool = False,
) -> tuple[Bundle, dict[str, str]]:
    """Packs all of `values` that it can, and says why of the rest. `others` stay outside.

    The live context has its own `others`, and is sent bare arrays as host arrays, since rebuilding
    one as it was could start CUDA there.
    """
    inside = set(map(id, values.values()))
    outside: dict[int, object] = {
        id(value): Variable(name) if to_live_context else value
        for name, value in others.items()
        if type(value) not in SIMPLE and (to_live_context or id(value) not in inside)
    }
    outside |= {id(fixture): _Fixture(place) for place, fixture in enumerate(fixtures(shell))}

    def attempt(chosen: dict[str, Any]) -> Bundle | str:
        try:
            return _pack(shell, chosen, outside, not to_live_context)
        except MemoryError:
            raise
        except Released as what:
            return f"it holds {what}"
        except Exception as error:
            return f"it could not be pickled ({type(error).__name__}: {error})"

    if isinstance(whole := attempt(values), Bundle):
        return whole, {}
    failures = {n: why for n, v in values.items() if isinstance(why := attempt({n: v}), str)}
    rest = {name: value for name, value in values.items() if name not in failures}
    return _pack(shell, rest, outside, not to_live_context), failures
