"""What multiprocessing and joblib remove at exit, for a process that is to end without that.

Their trackers would do it, with a warning, but those end with the process.
"""

import contextlib
import sys
from typing import Any

# Since Python 3.14, even a lock such as tqdm's has a name.
_WITH_SEMAPHORES = "multiprocessing.synchronize", "joblib.externals.loky.backend.synchronize"


def joblibs_pool() -> Any:
    """The one that lingers after scikit-learn's n_jobs, or None."""
    return getattr(sys.modules.get("joblib.externals.loky.reusable_executor"), "_executor", None)


def _unlink_semaphores() -> None:
    unlinkers = [sys.modules[n].SemLock._cleanup for n in _WITH_SEMAPHORES if n in sys.modules]
    finalizers = sys.modules["multiprocessing.util"]._finalizer_registry if unlinkers else {}
    for finalizer in list(finalizers.values()):
        if finalizer._callback in unlinkers:
            with contextlib.suppress(OSError):
                finalizer()


def clear() -> None:
    _unlink_semaphores()
    with contextlib.suppress(AttributeError, OSError):
        if not (pool := joblibs_pool())._flags.shutdown:  # or it is a block's parent's
            pool._temp_folder_manager._clean_temporary_resources(force=True)
