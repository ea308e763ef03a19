"""Carrying what the state providers hold. Those that every program needs are here or beside it."""

import sys
from typing import Any

from afresh.carry.log_handlers import LoggerState
from afresh.carry.modules import ModuleState
from afresh.carry.namespace import Scope
from afresh.carry.process_hooks import ProcessHooks
from afresh.carry.process_state import Alarms, CRandom, Restraints, ThreadPools
from afresh.carry.shown_warnings import ShownWarnings
from afresh.carry.stubs import StubState
from afresh.plugins import adapters
from afresh.plugins.api import Adapter, Reduced
from afresh.plugins.state import Loss, LossReport, Objects, StateProvider, registered


class StateScope(Scope):
    """One provider's objects, which a carry treats as it does variables."""

    def __init__(self, provider: StateProvider, objects: Objects) -> None:
        super().__init__(objects)
        self.provider = provider
        self.is_resident = provider.is_resident


class _LastError(StateProvider):
    name = "last error"

    def objects(self) -> Objects:
        return {"error": getattr(sys, "last_value", None)}

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        if (error := objects.pop("error", None)) is not None:
            sys.last_type, sys.last_value, sys.last_traceback = (
                type(error),
                error,
                error.__traceback__,
            )
            if sys.version_info >= (3, 12):
                sys.last_exc = error
        return []

    def forget(self) -> None:
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)


class _Settings:
    """Pickles as an adapter's settings, so that reading them is guarded as any object is."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    def __reduce__(self) -> Reduced:
        return tuple, ([self.adapter.save_settings()],)


def _has_settings(adapter: Adapter) -> bool:
    return getattr(adapter.save_settings, "__func__", None) is not Adapter.save_settings


def _title(adapter: Adapter) -> str:
    if any(adapter is own for own in adapters.registered):
        return f"{adapter.module} ({type(adapter).__qualname__})"
    return adapter.module


class _AdapterState(StateProvider):
    """The user's adapters, and each library's settings under its title."""

    name = "adapters"
    _USERS = None

    def objects(self) -> Objects:
        found: Objects = {self._USERS: tuple(adapters.registered)}
        return found | {_title(a): _Settings(a) for a in adapters.active() if _has_settings(a)}

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        if self._USERS in objects:
            adapters.registered[:] = objects.pop(self._USERS)
        problems = []
        for adapter in adapters.active():
            (settings,) = objects.pop(_title(adapter), (None,))
            try:
                if settings is not None:
                    adapter.restore_settings(settings)
            except Exception as error:
                problems.append(f"The settings of {adapter.module} could not be restored: {error}")
        return problems

    def describe(self, losses: list[Loss]) -> LossReport:
        settings = (loss for loss in losses if loss.key is not self._USERS)
        return LossReport([f"The settings of {s.key} were lost: {s.why}." for s in settings])


# Settings come last, since an adapter may depend on anything else.
_OWN = (
    *(_LastError(), ModuleState(), StubState(), LoggerState()),
    *(ProcessHooks(), Restraints(), ThreadPools(), CRandom(), Alarms(), _AdapterState()),
    ShownWarnings(),  # which any change to the filters would outdate
)


def providers() -> list[StateProvider]:
    return [*registered, *_OWN]


def save() -> dict[str, Any]:
    return {provider.name: provider.save() for provider in providers()}


def restore(saved: dict[str, Any]) -> None:
    for provider in providers():
        provider.restore(saved[provider.name])


def scopes_to_send() -> dict[str, Scope]:
    return {f"state {p.name}": StateScope(p, p.objects()) for p in providers()}


def scopes_to_fill() -> dict[str, StateScope]:
    return {
        f"state {p.name}": StateScope(p, p.objects() if p.is_compared else {}) for p in providers()
    }
