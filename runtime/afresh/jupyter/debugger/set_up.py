"""What a client has told the debugger. The kernel keeps it, for whichever context comes next."""

import json
from typing import Any

from afresh import _native
from afresh.jupyter import cell_files
from afresh.process import channel
from afresh.process.channel import Json


class SetUp:
    def __init__(self, **kept: Any) -> None:
        self.requests: dict[str, Json] = {}  # the last of each kind, to repeat
        self.breakpoints: dict[str, list[Json]] = {}  # by file
        self.stopped_threads: list[int] = []
        self.is_stepping = False  # a step has yet to stop
        vars(self).update(kept)


def describe(set_up: SetUp | None) -> Json:
    """The body of a response to debugInfo."""
    breakpoints = set_up.breakpoints if set_up else {}
    return {
        "isStarted": set_up is not None,
        "hashMethod": "Murmur2",
        "hashSeed": cell_files.SEED,
        "tmpFilePrefix": f"{cell_files.FOLDER}/",
        "tmpFileSuffix": cell_files.SUFFIX,
        "breakpoints": [{"source": f, "breakpoints": b} for f, b in breakpoints.items()],
        "stoppedThreads": set_up.stopped_threads if set_up else [],
        "richRendering": True,
        "exceptionPaths": ["Python Exceptions"],
        "copyToGlobals": True,
    }


def put(set_up: SetUp | None) -> None:
    """None stands for a debugger that is off."""
    kept = channel.encode(vars(set_up)) if set_up else b""
    channel.send(_native.FRAME_DEBUG_PUT, channel.encode(describe(set_up)), kept)


def get() -> SetUp | None:
    answer = channel.call(_native.FRAME_DEBUG_GET)
    return SetUp(**json.loads(answer.parts[0])) if answer and answer.parts[0] else None
