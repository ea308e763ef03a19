"""A collator with a seed starts its masks again when the process id changes, as for a worker."""

import multiprocessing
import os
from typing import Any

from transformers.data.data_collator import DataCollatorForLanguageModeling

from afresh.plugins.api import Adapter

_OWNER = "_generator_pid"


def _owner(collator: Any) -> object:
    is_worker = multiprocessing.current_process().name != "MainProcess"  # as the collator tells
    return vars(collator).get(_OWNER) if is_worker else os.getpid()


def _set_owner(collator: Any, pid: object) -> None:
    vars(collator)[_OWNER] = pid


class Transformers(Adapter):
    module = "transformers.data.data_collator"


setattr(DataCollatorForLanguageModeling, _OWNER, property(_owner, _set_owner))
ADAPTER = Transformers()
