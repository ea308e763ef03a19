"""DuckDB's `setseed`. A connection's random state can be neither read nor set.

So its statements are watched, and one that was seeded refuses to draw until it is seeded again.
"""

import re
import sys
import weakref
from collections.abc import Callable
from typing import Any

from afresh.adapters import duckdb_names, listening

_LOST = "the seed of this DuckDB connection was lost at a reset. Call setseed again."
_TAKE_SQL = "execute", "executemany", "sql", "query", "from_query"
_DRAWING = "random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"
_SEEDS = re.compile(r'\bsetseed"?\s*\(', re.IGNORECASE)
_SAMPLES = re.compile(r"\b(using\s+sample|tablesample)\b", re.IGNORECASE)
_SAMPLES_WITH_A_SEED = re.compile(r"\brepeatable\b|\(\s*[a-z]+\s*,\s*\d+\s*\)", re.IGNORECASE)
IS_A_TRAP = f"contains(coalesce(macro_definition, ''), '{_LOST}')"  # in duckdb_functions()

_is_lost: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()  # for each seeded one
_default: list[Any] = []  # DuckDB makes a new object for it whenever the last one has been freed


def is_seeded(db: Any) -> bool:
    return db in _is_lost


def _hold_default(connection: Any) -> None:
    _default[:] = [connection] if is_seeded(connection) or connection in duckdb_names.of else []


def note_lost(db: Any) -> None:
    """Macros, since views and relations draw without the word in any statement."""
    for name in _DRAWING:
        kind = "double" if name == "random" else "uuid"
        db.execute(f"create temp macro {name}() as error('{_LOST}')::{kind}").fetchall()
    _is_lost[db] = True


def _draws_a_sample(text: str) -> bool:
    return bool(_SAMPLES.search(text) and not _SAMPLES_WITH_A_SEED.search(text))


def _hear(connection: Callable[[], Any], query: object) -> None:
    text = query if isinstance(query, str) else str(getattr(query, "query", ""))
    if _SEEDS.search(text):
        db = connection()
        was_lost, _is_lost[db] = _is_lost.get(db), False
        _hold_default(sys.modules["duckdb"].default_connection())
        for name in _DRAWING if was_lost else ():
            db.execute(f"drop macro temp.{name}").fetchall()
    elif any(_is_lost.values()) and _draws_a_sample(text) and _is_lost.get(connection()):
        raise RuntimeError(_LOST)


def install(duckdb: Any) -> None:
    def hear_method(db: Any = None, query: object = "", *_: Any, **__: Any) -> None:
        _hear(lambda: db, query)

    def hear_function(query: object = "", *_: Any, connection: Any = None, **__: Any) -> None:
        _hear(lambda: connection or duckdb.default_connection(), query)

    for name in _TAKE_SQL:
        listening.before(duckdb.DuckDBPyConnection, name, hear_method)
        listening.before(duckdb, name, hear_function)
    listening.before(duckdb, "set_default_connection", _hold_default)
    duckdb_names.install(duckdb)
