"""SQLite. A database in memory goes with its rows; one in a file is opened again."""

import contextlib
import functools
import gc
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection, Cursor
from typing import Any

from afresh import _native
from afresh.adapters import sqlite_callbacks
from afresh.adapters.mappings import is_removed
from afresh.adapters.sqlite_counters import Counters
from afresh.pickling.native_fields import Field
from afresh.plugins.api import Adapter, Carry, Contents, Reduced

_ATTRIBUTES = "isolation_level", "autocommit", "row_factory", "text_factory"
_LIMITS = [value for name, value in vars(sqlite3).items() if name.startswith("SQLITE_LIMIT_")]
_PRAGMAS = (
    *("foreign_keys", "recursive_triggers", "ignore_check_constraints"),
    *("busy_timeout", "cache_size", "temp_store", "synchronous", "locking_mode"),
    *("legacy_alter_table", "reverse_unordered_selects", "query_only"),
)
_CURSOR_FIELDS = "description", "lastrowid", "rowcount"
_NO_ROLLBACK = "An SQLite transaction in memory goes on. It can be committed, but not rolled back."
_problems: set[str] = set()


@functools.cache
def _detect_types() -> Field:
    with contextlib.closing(sqlite3.connect(":memory:", detect_types=0x5A5A5A5A)) as specimen:
        return Field.find(specimen, "i", 0x5A5A5A5A)


@contextlib.contextmanager
def _plain_rows(db: Connection) -> Iterator[None]:
    factories = db.row_factory, db.text_factory
    db.row_factory, db.text_factory = None, str
    try:
        with sqlite_callbacks.unheard():
            yield
    finally:
        db.row_factory, db.text_factory = factories


def _ask(db: Connection, question: str) -> list[tuple[Any, ...]]:
    with _plain_rows(db):
        return Cursor(db).execute(question).fetchall()


def _is_read_only(db: Connection) -> bool:
    """Only the program that SQLite would run shows it: it then begins no write transaction."""
    steps = _ask(db, "explain begin immediate")
    return any(step[1:4] == ("Transaction", 0, 0) for step in steps)


def _shares_its_cache(db: Connection) -> bool:
    """With another connection, as after "file:name?mode=memory&cache=shared"."""
    ((size,),) = _ask(db, "pragma cache_size")
    marked = [(size - 1,)]
    others = [other for other in _native.tracked((Connection,)) if other is not db]
    _ask(db, f"pragma cache_size = {size - 1}")  # it is a property of the cache
    try:
        for other in others:
            with contextlib.suppress(sqlite3.Error):
                if _ask(other, "pragma cache_size") == marked:
                    return True
    finally:
        _ask(db, f"pragma cache_size = {size}")
    return False


def _image(db: Connection, schema: str) -> bytes | str:
    if not _ask(db, f'pragma "{schema}".page_count')[0][0]:
        return ""
    if hasattr(db, "serialize"):
        with sqlite_callbacks.unheard():
            return db.serialize(name=schema)
    if schema != "main":
        raise TypeError("cannot dump an attached database before Python 3.11")
    with _plain_rows(db):
        return "\n".join(db.iterdump())


def _restore_image(db: Connection, schema: str, image: bytes | str) -> None:
    if schema != "main":
        if image:
            db.deserialize(image, name=schema)  # type: ignore[arg-type]
        return
    # By way of another, since a database that is deserialised cannot grow past 1 GiB.
    with contextlib.closing(sqlite3.connect(":memory:")) as source:
        if isinstance(image, str):
            source.executescript(image)
        else:
            source.deserialize(image)
        source.backup(db)


class _NoRollback:
    """An open transaction's rows are carried, but the way to undo them cannot be."""

    def __init__(self, users: Any) -> None:
        self.is_open = True
        self.users = users  # a connection has one authorizer

    def __call__(self, action: int, what: str | None, *rest: object) -> int:
        if action == sqlite3.SQLITE_TRANSACTION and self.is_open:
            if what == "ROLLBACK":
                return sqlite3.SQLITE_DENY
            self.is_open = what != "COMMIT"
        return int(self.users(action, what, *rest)) if self.users else sqlite3.SQLITE_OK


def _authorizer(db: Connection) -> Any:
    found = [r for r in sqlite_callbacks.registrations(db) if r.method == "set_authorizer"]
    authorizer = next((c for r in found for c in (*r.arguments, *r.keywords.values())), None)
    return authorizer.users if isinstance(authorizer, _NoRollback) else authorizer


@dataclass
class _Recipe:
    cls: type[Connection]
    detect_types: int
    uri: str
    images: dict[str, bytes | str]  # by schema
    pragmas: dict[str, int | str]
    counters: Counters
    limits: dict[int, int] = field(default_factory=dict)

    def connect(self) -> Connection:
        db = Connection.__new__(self.cls)
        Connection.__init__(
            db, self.uri, detect_types=self.detect_types, check_same_thread=False, uri=True
        )
        return db

    def load(self, db: Connection) -> Connection:
        if db.in_transaction:
            _ask(db, "rollback")
        _ask(db, "pragma query_only = 0")
        attached = [name for _, name, _ in _ask(db, "pragma database_list")]
        for schema in attached:
            if schema not in ("main", "temp"):
                _ask(db, f'detach "{schema}"')
        self.counters.restore(functools.partial(_ask, db))
        for schema, image in self.images.items():
            if schema != "main":
                _ask(db, f"attach ':memory:' as \"{schema}\"")
            with sqlite_callbacks.unheard():
                _restore_image(db, schema, image)
        for name, value in self.pragmas.items():
            _ask(db, f"pragma {name} = {value}")
        for limit in self.limits.items():
            db.setlimit(*limit)
        return db


def _connection(twin: Connection | None, recipe: _Recipe) -> Connection:
    if twin is not None:
        with contextlib.suppress(sqlite3.OperationalError):  # a cursor there is still reading
            return recipe.load(twin)
    return recipe.load(recipe.connect())


def _fill_connection(db: Connection, state: tuple[dict[str, Any], list[Any], bool]) -> None:
    attributes, registrations, in_transaction = state
    sqlite_callbacks.register_again(db, registrations)
    for name, value in attributes.items():
        if getattr(db, name, state) != value:  # setting isolation_level may commit
            setattr(db, name, value)
    if in_transaction:
        if not db.in_transaction:
            _ask(db, "begin")
        db.set_authorizer(_NoRollback(_authorizer(db)))
        _problems.add(_NO_ROLLBACK)


def _closed_connection(cls: type[Connection]) -> Connection:
    db = _Recipe(cls, 0, ":memory:", {}, {}, Counters(0, 0, 0)).connect()
    Connection.close(db)
    return db


def _is_closed(db: Connection) -> bool:
    try:
        return db.total_changes < 0
    except sqlite3.ProgrammingError as error:
        return "closed" in str(error)


def _reduce_connection(db: Connection, carry: Carry) -> Reduced:
    if _is_closed(db):
        return _closed_connection, (type(db),)
    files = {name: path for _, name, path in _ask(db, "pragma database_list")}
    if files.pop("temp", None) is not None and _ask(db, "select 1 from temp.sqlite_master"):
        carry.release("an SQLite connection with temporary tables")
    twin, path, uri = carry.twin(db), files["main"], ":memory:"
    if any(file for name, file in files.items() if name != "main"):
        carry.release("an SQLite connection with attached files")
    if path:
        del files["main"]
        if db.in_transaction:
            carry.release("an SQLite connection in a transaction")
        if twin is None and is_removed(path):
            carry.release("a connection to an SQLite file that has been removed or replaced")
        if twin is None:  # the host holds a file only for reading
            if not carry.reopens(db):
                carry.release("a connection to an SQLite file")
            carry.load_last()
        uri = f"{Path(path).as_uri()}?mode={'ro' if _is_read_only(db) else 'rw'}"
    elif twin is None and _shares_its_cache(db):
        carry.release("an SQLite database that several connections share")
    pragmas = {name: _ask(db, f"pragma {name}")[0][0] for name in _PRAGMAS}
    pragmas["case_sensitive_like"] = _ask(db, "select 'a' not like 'A'")[0][0]
    if path and (journal := _ask(db, "pragma journal_mode")[0][0]) not in ("delete", "wal"):
        pragmas = {"journal_mode": journal} | pragmas  # the file remembers only WAL
    recipe = _Recipe(
        type(db),
        _detect_types().read(db),
        uri,
        {schema: _image(db, schema) for schema in files},
        pragmas,
        Counters.read(functools.partial(_ask, db)),
        {limit: db.getlimit(limit) for limit in _LIMITS},
    )
    attributes = {name: getattr(db, name) for name in _ATTRIBUTES if hasattr(db, name)}
    attributes |= getattr(db, "__dict__", {})
    state = attributes, sqlite_callbacks.registrations(db), db.in_transaction
    return _connection, (twin, recipe), state, None, None, _fill_connection


def _cursor(cls: type[Cursor], db: Connection, fields: dict[str, Any]) -> Cursor:
    cursor = Cursor.__new__(cls)
    with contextlib.suppress(sqlite3.ProgrammingError):  # its connection is closed
        Cursor.__init__(cursor, db)
    for name, value in fields.items():
        _native.set_member(Cursor, cursor, name, value)
    return cursor


def _reduce_cursor(cursor: Cursor, carry: Carry) -> Reduced:
    holds_statement = any(type(part).__name__ == "Statement" for part in gc.get_referents(cursor))
    if holds_statement and cursor.description and not _is_closed(cursor.connection):
        carry.release("an SQLite cursor with rows still to fetch")
    fields = {name: getattr(cursor, name) for name in _CURSOR_FIELDS}
    members = {"arraysize": cursor.arraysize, "row_factory": cursor.row_factory}
    state = getattr(cursor, "__dict__", None), members
    return _cursor, (type(cursor), cursor.connection, fields), state


class Sqlite(Adapter):
    module = "sqlite3"

    def contents(self, obj: Any) -> Contents | None:
        if issubclass(type(obj), Cursor):
            return Contents(parts=[obj.connection])
        if not issubclass(type(obj), Connection):
            return None
        if _is_closed(obj):
            return Contents()
        if _ask(obj, "pragma database_list")[0][2]:  # what is committed reaches its file
            return Contents(state=[obj.in_transaction])
        return Contents(state=[obj.total_changes, *_ask(obj, "pragma schema_version")[0]])

    def handles(self, cls: type) -> bool:
        return issubclass(cls, Connection | Cursor)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, Cursor):
            return _reduce_cursor(obj, carry)
        return _reduce_connection(obj, carry)

    def revived(self) -> None:
        _problems.clear()

    def finish(self) -> list[str]:
        return [_problems.pop()] if _problems else []


ADAPTER = Sqlite()
