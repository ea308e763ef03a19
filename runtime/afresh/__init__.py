"""afresh: a Jupyter kernel that gives all GPU memory back without a restart."""

# The launcher imports this module on its way to the kernel, so it imports nothing up front.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from afresh.adapters import Adapter, Carry, Contents, register_adapter
    from afresh.feeder.epochs import feed
    from afresh.overview import status
    from afresh.reset import ResetError
    from afresh.trials.calls import isolated, refit
    from afresh.trials.losses import LostWriteError
    from afresh.trials.records import ContextDied

__version__ = "0.1.0"
__all__ = [
    "Adapter",
    "Carry",
    "Contents",
    "ContextDied",
    "LostWriteError",
    "ResetError",
    "feed",
    "isolated",
    "refit",
    "register_adapter",
    "status",
]

_HOMES = {
    "Adapter": "afresh.adapters",
    "Carry": "afresh.adapters",
    "Contents": "afresh.adapters",
    "ContextDied": "afresh.trials.records",
    "LostWriteError": "afresh.trials.losses",
    "ResetError": "afresh.reset",
    "feed": "afresh.feeder.epochs",
    "isolated": "afresh.trials.calls",
    "refit": "afresh.trials.calls",
    "register_adapter": "afresh.adapters",
    "status": "afresh.overview",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'afresh' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
