"""A rank: a trial that is given what torchrun gives its processes."""

import contextlib
import os
import random
import sys
from dataclasses import dataclass
from typing import Any

from afresh import _native
from afresh.distributed import quick_import, rendezvous
from afresh.pickling.parcel import Parcel
from afresh.plugins import adapters, library
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.gone import Gone
from afresh.plugins.transfer import same
from afresh.trials import trial
from afresh.trials.template import RunTrial

_THREADS = "OMP_NUM_THREADS"
_SUCCESSFUL_EXITS = ("SystemExit", "SystemExit: None", "SystemExit: 0")


@dataclass(frozen=True)
class Place:
    """A rank's, in its job."""

    rank: int
    size: int
    cards: int
    port: int
    run_id: str

    def environment(self) -> dict[str, str]:
        return {
            **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(self.rank)),
            **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(self.size)),
            "GROUP_RANK": "0",
            "GROUP_WORLD_SIZE": "1",
            "ROLE_NAME": "default",
            "MASTER_ADDR": rendezvous.ADDRESS,
            "MASTER_PORT": str(self.port),
            "TORCHELASTIC_RUN_ID": self.run_id,
            "TORCHELASTIC_RESTART_COUNT": "0",
            "TORCHELASTIC_MAX_RESTARTS": "0",
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            **rendezvous.ON_LOOPBACK,
        }


class _Unwrapping(Adapter):
    """A returned model leaves its DistributedDataParallel behind, which needs the other ranks."""

    module = "torch.nn.parallel"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, sys.modules[self.module].DistributedDataParallel)

    def reduce(self, obj: Any, carry: Carry) -> Reduced:
        return same, (obj.module,)


class _Disbanding(Adapter):
    """A returned Accelerator would still take its rank's share of the data, and gather nothing."""

    module = "accelerate"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, sys.modules[self.module].Accelerator)

    def reduce(self, obj: Any, carry: Carry) -> Reduced:
        explanation = (
            "this Trainer or Accelerator was one of the ranks of afresh.launch, which have ended. "
            "Make a new one around its model."
        )
        return Gone, ("a rank's Accelerator", explanation)


def _use_one_thread() -> None:
    """The libraries that are loaded have read the variable already."""
    os.environ[_THREADS] = "1"
    for pool, _ in _native.pool_sizes():
        _native.set_pool_size(pool, 1)
    sys.modules["torch"].set_num_threads(1)


@dataclass(frozen=True)
class RunRank(RunTrial):
    place: Place
    streams: tuple[Any, ...] | None  # as seeds.shared() gives them

    def _show_its_card(self) -> None:
        """It sees all the cards, as NCCL needs. Its own is the one that "cuda" means."""
        if self.place.cards:
            for known in library.imported().values():
                known.choose_gpu(self.place.rank % self.place.cards)

    def _prepare(self) -> trial.Prepared:
        self._set_environment()  # for the %%on_reset cells
        prepared = super()._prepare()
        self._set_environment()  # which they may have changed
        rendezvous.direct_to(self.place.port)  # now PyTorch has been imported, if it was not
        self._show_its_card()
        if self.place.size > 1 and _THREADS not in os.environ:
            _use_one_thread()
        vars(sys).pop("ps1", None)  # by which libraries tell a notebook, and shun torchrun's ways
        for known in library.imported().values():
            known.become_a_rank()
        adapters.register_adapter(_Unwrapping())
        if self.place.size > 1:
            adapters.register_adapter(_Disbanding())
        quick_import.expect("torch._dynamo")  # as the first optimizer is made
        if self.streams:
            random.setstate(self.streams)
        return prepared

    def _set_environment(self) -> None:
        os.environ.update(self.place.environment())
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
        for name in rendezvous.OFF_LOOPBACK:
            os.environ.pop(name, None)

    def _reseeds(self) -> bool:
        return self.streams is None

    def _run(self, crash_log: int) -> trial.Outcome:
        outcome = super()._run(crash_log)
        if outcome.summary in _SUCCESSFUL_EXITS:
            outcome = trial.Outcome(outcome.seconds, Parcel.pack(None, []), has_returned=True)
        if outcome.has_returned:
            # It is about to be killed, and its peers may still need work that it has only queued.
            with contextlib.suppress(Exception):
                rendezvous.linger(self.place.port, self.place.size)
                distributed = sys.modules["torch.distributed"]
                if distributed.is_initialized():
                    distributed.destroy_process_group()
        return outcome
