"""afresh: a Jupyter kernel that gives all GPU memory back without a restart."""

import sys

# The launcher imports this module on its way to the kernel, so it imports nothing up front.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from afresh.diagnostics.status import status
    from afresh.distributed.api import launch
    from afresh.feeder.epochs import feed
    from afresh.persist.api import load_state, save_state
    from afresh.persist.errors import StateError
    from afresh.plugins.adapters import register_adapter
    from afresh.plugins.api import Adapter, Carry, Contents
    from afresh.plugins.gone import ReleasedError
    from afresh.reset.errors import ResetError
    from afresh.scope.api import gpu_scope
    from afresh.sharing.resetting import reset_gpu
    from afresh.trials.api import isolated, refit
    from afresh.trials.losses import LostWriteError
    from afresh.trials.records import ContextDied

__version__ = "0.2.0.dev0"
__all__ = [
    "Adapter",
    "Carry",
    "Contents",
    "ContextDied",
    "LostWriteError",
    "ReleasedError",
    "ResetError",
    "StateError",
    "feed",
    "gpu_scope",
    "isolated",
    "launch",
    "load_state",
    "refit",
    "register_adapter",
    "reset_gpu",
    "save_state",
    "status",
]

_HOMES = {
    "Adapter": "afresh.plugins.api",
    "Carry": "afresh.plugins.api",
    "Contents": "afresh.plugins.api",
    "ContextDied": "afresh.trials.records",
    "LostWriteError": "afresh.trials.losses",
    "ReleasedError": "afresh.plugins.gone",
    "ResetError": "afresh.reset.errors",
    "StateError": "afresh.persist.errors",
    "feed": "afresh.feeder.epochs",
    "gpu_scope": "afresh.scope.api",
    "isolated": "afresh.trials.api",
    "launch": "afresh.distributed.api",
    "load_state": "afresh.persist.api",
    "refit": "afresh.trials.api",
    "register_adapter": "afresh.plugins.adapters",
    "reset_gpu": "afresh.sharing.resetting",
    "save_state": "afresh.persist.api",
    "status": "afresh.diagnostics.status",
}
_NEED_A_SESSION = "gpu_scope", "isolated", "launch", "refit"
# The launcher, the kernel's workers and its scribe are afresh's own programs.
_IS_STANDALONE = sys.orig_argv[1:3] != ["-m", "afresh"] and not any(
    program in "".join(sys.orig_argv[:3])
    for program in ("afresh.worker.main", "afresh.history.scribe")
)
if _IS_STANDALONE:
    __import__("afresh.standalone.watchers", fromlist=["begin"]).begin()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'afresh' has no attribute {name!r}")
    if _IS_STANDALONE and name in _NEED_A_SESSION:
        __import__("afresh.standalone.session", fromlist=["begin"]).begin()
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
