"""Notes the names of databases in memory, as in ":memory:name", which DuckDB does not give back."""

import weakref
from typing import Any, NamedTuple

from afresh.adapters import listening


class Name(NamedTuple):
    text: str
    config: dict[str, Any]  # another connection must give the same


of: weakref.WeakKeyDictionary[Any, Name] = weakref.WeakKeyDictionary()  # by connection


def _note_cursor(cursor: Any, db: Any) -> None:
    """It keeps its database alive, and may outlast the connection that it came from."""
    if db in of:
        of[cursor] = of[db]


def _note_connection(db: Any, /, *arguments: Any, **options: Any) -> None:
    given = dict(zip(("database", "read_only", "config"), arguments, strict=False)) | options
    if (text := str(given.get("database"))).startswith(":memory:") and text != ":memory:":
        of[db] = Name(text, dict(given.get("config") or {}))


def install(duckdb: Any) -> None:
    for method in "cursor", "duplicate":
        listening.after(duckdb.DuckDBPyConnection, method, _note_cursor)
    listening.after(duckdb, "connect", _note_connection)
