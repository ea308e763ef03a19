"""The process that keeps the database up to date, so that no cell waits for the disk."""

import contextlib
import itertools
import os
import select
import sqlite3
import sys
import time

from afresh import _native
from afresh.history import database, journal

_GATHER_S = 0.2  # cells that run back to back share a commit
_STAND_BACK_S = 0.02  # a short cell ends before its commit could compete with it for a core
_RETRY_S = 5


def _save_from(offset: int) -> int:
    entries, offset = journal.read(_native.CRASH_LOG, offset)
    for path, group in itertools.groupby(entries, lambda entry: entry.database):
        try:
            with contextlib.closing(database.connect(path)) as db:
                database.save(db, group)
        except (sqlite3.Error, OSError) as error:
            raise OSError(f'could not save the history in "{path}": {error}') from None
    return offset


def main() -> None:
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("afresh-scribe")
    offset, complaint = 0, ""
    while True:
        try:
            offset, complaint = _save_from(offset), ""
        except OSError as error:
            if str(error) != complaint:
                print(f"afresh: {error}; trying again", file=sys.stderr)
            complaint = str(error)
        time.sleep(_GATHER_S)
        patience = _RETRY_S if complaint else None
        # The kernel sends a byte for each entry. Those that have come are all dealt with at once.
        while select.select([_native.CHANNEL], [], [], patience)[0]:
            if not os.read(_native.CHANNEL, 1):
                return
            patience = 0
        time.sleep(_STAND_BACK_S)
