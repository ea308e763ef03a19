"""Notes the names of databases in memory, as in ":memory:name", which DuckDB does not give back."""

import functools
import weakref
from typing import Any, NamedTuple


class Name(NamedTuple):
    text: str
    config: dict[str, Any]  # another connection must give the same


of: weakref.WeakKeyDictionary[Any, Name] = weakref.WeakKeyDictionary()  # by connection


def install(duckdb: Any) -> None:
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
