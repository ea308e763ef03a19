"""The monitor's record of memory, load and cells. runtime/monitor/history.h describes it."""

import json
import os
import struct
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from afresh import _native
from afresh.process import channel

_ASK_HISTORY, _TELL_MARK = 1, 2  # as in runtime/monitor/main.c
_NOTE = struct.Struct("d4i")  # its struct note
_ANSWER_SECONDS = 5.0

CELL_BEGAN, CELL_ENDED, CONTEXT_BEGAN = range(3)


class Sample(NamedTuple):
    time: float
    used: int | None
    own: int | None  # the context's part of that
    load: int | None


class Mark(NamedTuple):
    time: float
    kind: int
    cell: int
    pid: int


@dataclass(eq=False, repr=False)
class History:
    samples: dict[int, list[Sample]] = field(default_factory=dict)  # by device index
    marks: list[Mark] = field(default_factory=list)


def mark(kind: int, cell: int) -> float:
    """Does not wait for the monitor. Returns the mark's time."""
    now = time.monotonic()
    wants_sample = kind != CELL_BEGAN
    note = _NOTE.pack(now, kind, cell, os.getpid(), wants_sample)
    channel.send(_native.FRAME_DEVICES, note, number=_TELL_MARK)
    return now


def read(since: float = 0.0) -> History:
    answer = channel.call(
        _native.FRAME_DEVICES, struct.pack("d", since), number=_ASK_HISTORY, timeout=_ANSWER_SECONDS
    )
    if answer is None:
        return History()
    fields = json.loads(answer.parts[0])
    history = History(marks=[Mark(**mark) for mark in fields["marks"]])
    for sample in fields["samples"]:
        for index, values in sample["devices"].items():
            history.samples.setdefault(int(index), []).append(Sample(sample["time"], **values))
    return history


def mean_load(samples: list[Sample]) -> float | None:
    loads = [sample.load for sample in samples if sample.load is not None]
    return sum(loads) / len(loads) if loads else None
