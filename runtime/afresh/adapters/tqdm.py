"""tqdm: its monitor thread, its lock, and bars around a loop that holds a reset."""

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import std
from tqdm.utils import DisableOnWriteError

from afresh.plugins.api import Adapter, Carry, Reduced, with_subclasses
from afresh.plugins.transfer import Wrapper, same
from afresh.process import forking


def _retire(is_outdated: Callable[[float], bool]) -> None:
    """Silences the host's copies of bars, which would draw old figures and hold their lines."""
    for bar in list(std.tqdm._instances):
        if is_outdated(_started(bar)):
            bar.disable = True
            std.tqdm._instances.discard(bar)


def _started(bar: Any) -> float:
    """Tells a bar from all others, in every process."""
    return float(getattr(bar, "start_t", 0))


def _restore_bar(bar: Any, state: dict[str, Any]) -> None:
    _retire(float(state.get("start_t", 0)).__eq__)
    vars(bar).update(state)
    if "fp" in state:
        bar.fp = DisableOnWriteError(bar.fp, bar)
    if state.get("sp") is True:
        bar.sp = std.tqdm.status_printer(bar.fp)
    if "container" in state:
        bar.container.pbar = weakref.proxy(bar)
    if not bar.disable:
        bar._instances.add(bar)
        type(bar).get_lock()


class _Progress(Wrapper):
    """Does what a bar's own generator does, but can be pickled."""

    def __init__(self, bar: Any) -> None:
        self.bar = bar
        self.inner = iter(bar.iterable)
        self.started = False

    def __iter__(self) -> "_Progress":
        return self

    def __next__(self) -> Any:
        if self.started:
            self.bar.update()
        self.started = True
        try:
            return next(self.inner)
        except StopIteration:
            self.bar.close()
            raise

    def __del__(self) -> None:
        """After `break` or an error."""
        if vars(self).get("started"):
            self.bar.close()


class Tqdm(Adapter):
    module = "tqdm"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, std.tqdm)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        state = dict(vars(obj))
        # These two hold weak proxies of the bar, so they are made again.
        if isinstance(state.get("fp"), DisableOnWriteError):
            state["fp"] = vars(obj.fp)["_wrapped"]
        if state.get("sp"):
            state["sp"] = True
        twin = carry.twin(obj)  # a loop around a gpu_scope goes on with that very one
        make = (object.__new__, (type(obj),)) if twin is None else (same, (twin,))
        return *make, state, None, None, _restore_bar

    def save_settings(self) -> Any:
        return {_started(bar) for bar in list(std.tqdm._instances)}

    def restore_settings(self, settings: Any) -> None:
        _retire(lambda started: started not in settings)

    def iterate(self, iterable: Any) -> Iterator[Any] | None:
        return _Progress(iterable) if isinstance(iterable, std.tqdm) else None

    def revived(self) -> None:
        # The lock is a semaphore that all forks share; one that was killed may still hold it.
        if getattr(std.TqdmDefaultWriteLock, "mp_lock", None) is not None:
            std.TqdmDefaultWriteLock.mp_lock = None
            for cls in with_subclasses(std.tqdm):
                if isinstance(vars(cls).get("_lock"), std.TqdmDefaultWriteLock):
                    cls._lock = std.TqdmDefaultWriteLock()

    def stop_threads(self) -> list[threading.Thread]:
        monitors = [t for t in threading.enumerate() if isinstance(t, std.TMonitor)]
        if len(monitors) < len(forking.other_threads()):  # another may hold the bars' lock
            return []
        for monitor in monitors:
            monitor.exit()
        return [*monitors]


ADAPTER = Tqdm()
