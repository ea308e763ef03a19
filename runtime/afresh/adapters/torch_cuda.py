"""What PyTorch keeps for each card: generators, memory limits, and which card "cuda" means.

A new context must not start CUDA, so they wait in PyTorch's own queue until something else does.
`import torch` imports this module, which therefore cannot import that.
"""

import contextlib
import ctypes
import functools
import sys
import threading
from dataclasses import dataclass, field
from typing import Any

from afresh.adapters import listening
from afresh.process import snapshots


@dataclass
class _Settings:
    device: int = 0
    fractions: dict[int, float] = field(default_factory=dict)  # of each card's memory
    seeding: list[Any] = field(default_factory=list)  # calls that give the generators their states


_settings = _Settings()


def _torch() -> Any:
    return sys.modules["torch"]


def state_bytes(generator: Any) -> bytes:
    return bytes(generator.get_state().tolist())


def set_state(generator: Any, state: bytes) -> None:
    torch = _torch()
    generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _set_states(states: list[bytes]) -> None:
    for generator, state in zip(_torch().cuda.default_generators, states, strict=False):
        set_state(generator, state)


def _call_all(calls: list[Any]) -> None:
    for call in calls:
        call()


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def _choose_device(_: object) -> int:
    _torch()._C._cuda_setDevice(_settings.device)
    return 0


def _apply() -> None:
    """As PyTorch initialises. There may be fewer cards than before, in a trial or by --device."""
    torch = _torch()
    count = torch.cuda.device_count()
    for device, fraction in list(_settings.fractions.items()):
        if device < count:
            torch._C._cuda_setMemoryFraction(fraction, device)
    if 0 < _settings.device < count:
        if threading.current_thread() is threading.main_thread():
            torch._C._cuda_setDevice(_settings.device)
        else:  # each thread has a current device of its own
            ctypes.pythonapi.Py_AddPendingCall(_choose_device, None)


def install(cuda: Any) -> None:
    """Limits are noted as they are set: in some versions, reading one makes a CUDA context."""

    def note_fraction(_: None, fraction: float, device: int) -> None:
        _settings.fractions[device] = fraction

    listening.after(_torch()._C, "_cuda_setMemoryFraction", note_fraction)
    cuda._lazy_call(_apply)


def choose(device: int) -> None:
    _settings.device = device
    if (cuda := _torch().cuda)._initialized and device < cuda.device_count():
        cuda.set_device(device)


def awaited_device() -> int:
    return _settings.device


def read() -> None:
    cuda = _torch().cuda
    if cuda._initialized:
        _settings.device = cuda.current_device()
        states = [state_bytes(generator) for generator in cuda.default_generators]
        _settings.seeding = [functools.partial(_set_states, states)]


def save() -> _Settings:
    cuda = _torch().cuda
    if snapshots.can_use_device():
        with contextlib.suppress(RuntimeError):  # after a sticky error, the last reading stands
            read()
    queued = [call[0] for call in cuda._lazy_seed_tracker.get_calls() if call]
    return _Settings(_settings.device, dict(_settings.fractions), _settings.seeding or queued)


def restore(settings: _Settings) -> None:
    cuda = _torch().cuda
    _settings.device, _settings.fractions = settings.device, settings.fractions
    if calls := settings.seeding:
        # In the slot of torch.manual_seed(), so that the next one of those replaces it.
        cuda._lazy_seed_tracker.__init__()
        seeding = calls[0] if len(calls) == 1 else functools.partial(_call_all, calls)
        cuda._lazy_call(seeding, seed_all=True)
