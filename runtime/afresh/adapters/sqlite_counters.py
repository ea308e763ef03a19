"""An SQLite connection's counts of changes, and its last rowid. Only changing rows can set them."""

from collections.abc import Callable
from typing import Any, NamedTuple

Ask = Callable[[str], list[tuple[Any, ...]]]
_ROWS_AT_ONCE = 1 << 16
_TABLE = "afresh_scratch.rows"


class Counters(NamedTuple):
    total_changes: int
    changes: int
    last_rowid: int

    @classmethod
    def read(cls, ask: Ask) -> "Counters":
        return cls(*ask("select total_changes(), changes(), last_insert_rowid()")[0])

    def restore(self, ask: Ask) -> None:
        """Outside a transaction, in a connection that has made no more changes than these."""
        if (now := self.read(ask)) == self:
            return
        ask("attach ':memory:' as afresh_scratch")
        ask(f"create table {_TABLE} (nothing_else)")
        if missing := self.total_changes - now.total_changes:
            last = min(max(self.changes, 1), missing)
            _count_up(ask, missing - last)
            _insert(ask, last, self.last_rowid)
        if not self.changes:
            # Python would begin a transaction before a statement that starts with "delete".
            ask(f"with unused as (select 1) delete from {_TABLE} where 0")
        ask("detach afresh_scratch")


def _insert(ask: Ask, count: int, last_rowid: int) -> None:
    numbers = f"values ({1 - count}) union all select n + 1 from numbers where n < 0"
    rowids = f"select n + {last_rowid} from numbers"
    ask(f"with recursive numbers (n) as ({numbers}) insert into {_TABLE} (rowid) {rowids}")


def _count_up(ask: Ask, changes: int) -> None:
    """Emptying a table counts its rows without visiting them, and a rollback uncounts nothing."""
    rounds, rest = divmod(changes, _ROWS_AT_ONCE)
    for size, times in (_ROWS_AT_ONCE, rounds), (rest, 1):
        if size and times:
            ask("begin")
            _insert(ask, size, size)
            ask("savepoint filled")
            for _ in range(times - 1):
                ask(f"delete from {_TABLE}")
                ask("rollback to filled")
            ask("rollback")
