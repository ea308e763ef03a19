"""Notes the names of databases in memory, as in ":memory:name", which DuckDB does not give back."""

import functools
import weakref
from typing import Any, NamedTuple


class Name(NamedTuple):
    text: str
    config: dict[str, Any]  # another connection must give the same


of: weakref.WeakKeyDictionary[Any, Name] = weakref.WeakKeyDictionary()  # by connection


def _watch_cursors(cls: Any, method: str) -> None:
    """A cursor keeps its database alive, and may outlast the connection that it came from."""
    plain = getattr(cls, method)

    @functools.wraps(plain)
    def make(db: Any) -> Any:
        cursor = plain(db)
        if db in of:
            of[cursor] = of[db]
        return cursor

    make.__module__, make.__qualname__ = "duckdb", f"{cls.__name__}.{method}"
    setattr(cls, method, make)


def install(duckdb: Any) -> None:
    for method in "cursor", "duplicate":
        _watch_cursors(duckdb.DuckDBPyConnection, method)
    plain = duckdb.connect

    @functools.wraps(plain)
    def connect(*arguments: Any, **options: Any) -> Any:
        db = plain(*arguments, **options)
        given = dict(zip(("database", "read_only", "config"), arguments, strict=False)) | options
        if (text := str(given.get("database"))).startswith(":memory:") and text != ":memory:":
            of[db] = Name(text, dict(given.get("config") or {}))
        return db

    connect.__module__, connect.__qualname__ = "duckdb", "connect"  # where pickle is to find it
    duckdb.connect = connect
