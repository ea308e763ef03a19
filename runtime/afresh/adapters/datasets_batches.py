"""Iterating over a Hugging Face Dataset. Arrow's reader does not tell its table or its position."""

import functools
import sys
from typing import Any

from afresh.plugins.api import Reduced


class Batches:
    def __init__(self, table: Any, size: int | None, start: int = 0) -> None:
        self.table, self.size, self.position = table, size, start
        self.reader = (table.slice(start) if start else table).to_reader(size)

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> Any:
        batch = next(self.reader)
        self.position += len(batch)
        return batch

    def __reduce__(self) -> Reduced:
        return Batches, (self.table, self.size, self.position)


def install(tables: Any) -> None:
    plain, loop = tables.Table.to_reader, tables.table_iter.__code__

    @functools.wraps(plain)
    def to_reader(self: Any, max_chunksize: int | None = None) -> Any:
        if sys._getframe(1).f_code is loop:  # others may want more of a reader than its batches
            return Batches(self.table, max_chunksize)
        return plain(self, max_chunksize)

    tables.Table.to_reader = to_reader
