"""DuckDB. A database in memory goes with its tables; one in a file is opened again."""

import contextlib
import os
import pathlib
import re
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import duckdb

from afresh.adapters import duckdb_names, duckdb_seeds, duckdb_values
from afresh.adapters.duckdb_names import Name
from afresh.adapters.mappings import is_removed
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled

Connection: Any = duckdb.DuckDBPyConnection
_SCRATCH = "afresh_scratch"
_KINDS = "tables", "views", "types", "functions"
_LAST_SETTINGS = "enable_external_access", "lock_configuration"  # they would forbid the others


class _Catalog(NamedTuple):
    name: str
    path: str | None
    is_read_only: bool
    image: bytes  # of one in memory


class _Database:
    """Stands for what a connection shares with its cursors."""

    def __init__(self) -> None:
        self.connections: weakref.WeakSet[Any] = weakref.WeakSet()

    def connection(self) -> Any:
        return next((db for db in self.connections if not _is_closed(db)), None)


_databases: weakref.WeakKeyDictionary[Any, _Database] = weakref.WeakKeyDictionary()
_problems: list[str] = []
_openings: list[list[Any]] = []  # each holds the connection that the others are made from


def _ask(db: Any, question: str) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = db.sql(question).fetchall()
    return rows


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def _is_closed(db: Any) -> bool:
    try:
        db.cursor().close()
    except duckdb.ConnectionException:
        return True
    return False


def _catalogs(db: Any) -> list[tuple[Any, ...]]:
    """The first is the one that it was opened with."""
    own = "from duckdb_databases() where not internal order by database_oid"
    return _ask(db, f"select database_name, path, readonly, type {own}")


def _has_state_of_its_own(db: Any) -> bool:
    temporary = "database_name = 'temp'"
    sources = [f"duckdb_{kind}() where {temporary} and not internal" for kind in _KINDS]
    sources[-1] += f" and not ({duckdb_seeds.IS_A_TRAP})"
    sources += f"duckdb_sequences() where {temporary}", "duckdb_variables()"
    return any(_ask(db, f"select 1 from {source}") for source in sources)


@contextlib.contextmanager
def _attached(db: Any, path: object, options: str = "") -> Iterator[None]:
    db.execute(f"attach {_text(path)} as {_SCRATCH} {options}")
    try:
        yield
    finally:
        db.execute(f"detach {_SCRATCH}")


def _database_of(db: Any) -> _Database:
    if db not in _databases:
        known = [(d, other) for d in set(_databases.values()) if (other := d.connection())]
        with db.cursor() as ours, contextlib.ExitStack() as stack:
            if _catalogs(ours)[0][1] is None:  # nothing else tells two in memory apart
                stack.enter_context(_attached(ours, ":memory:"))
            marked = _catalogs(ours)
            found = _Database()
            for database, other in known:
                with other.cursor() as theirs:
                    found = database if _catalogs(theirs) == marked else found
        found.connections.add(db)
        _databases[db] = found
    return _databases[db]


def _image(db: Any, name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "image")
        with _attached(db, path):
            db.execute(f"copy from database {_name(name)} to {_SCRATCH}")
        return path.read_bytes()


def _load_image(db: Any, catalog: _Catalog) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "image")
        path.write_bytes(catalog.image)
        with _attached(db, path, "(read_only)"):
            db.execute(f"copy from database {_SCRATCH} to {_name(catalog.name)}")


def _name_of(database: _Database) -> Name | None:
    named = ((db, name) for db, name in list(duckdb_names.of.items()) if not _is_closed(db))
    return next((name for db, name in named if _database_of(db) is database), None)


def _connect(first: _Catalog, name: Name | None) -> Any:
    if name is None:
        return duckdb.connect(first.path or ":memory:", read_only=first.is_read_only)
    for db, held in list(duckdb_names.of.items()):
        if held.text == name.text:  # the host's, which one with no threads can be
            db.close()
    return duckdb.connect(name.text, config=name.config)


def _open(catalogs: list[_Catalog], extensions: list[str], known_as: Name | None) -> list[Any]:
    """Empty if a file is locked, as it is by the old context while loading is rehearsed."""
    first, *others = catalogs
    try:
        db = _connect(first, known_as)
        for name in extensions:
            db.execute(f"load {_name(name)}")
        for name, path, is_read_only, _ in others:
            options = "(read_only)" if is_read_only else ""
            db.execute(f"attach {_text(path or ':memory:')} as {_name(name)} {options}")
    except duckdb.IOException as error:
        if "lock" not in str(error):
            raise
        _problems.append(f"A DuckDB connection is closed, since its file is locked: {error}")
        return []
    for catalog in catalogs:
        if catalog.image:
            _load_image(db, catalog)
    _openings.append([db])
    return _openings[-1]


def _reduce_database(database: _Database, carry: Carry) -> Reduced:
    with database.connection().cursor() as db:
        found = _catalogs(db)
        if any(kind != "duckdb" for *_, kind in found):
            carry.release("a DuckDB connection with another kind of database attached")
        if found[0][1] is None and found[0][0] != "memory":
            carry.release("a DuckDB connection whose first database has been detached")
        paths = {path for _, path, _, _ in found if path}
        if any(is_removed(path) for path in paths):
            carry.release("a connection to a DuckDB file that has been removed or replaced")
        writes = any(path and not is_read_only for _, path, is_read_only, _ in found)
        if writes and not carry.reopens(database):
            carry.release("a connection to a DuckDB file")
        catalogs = [
            _Catalog(name, path, is_read_only, b"" if path else _image(db, name))
            for name, path, is_read_only, _ in found
        ]
        loaded = _ask(db, "select extension_name from duckdb_extensions() where loaded")
    # A trial's result is a copy, beside the notebook's database of that name.
    known_as = _name_of(database) if carry.may_wait else None
    return _open, (catalogs, [name for (name,) in loaded], known_as)


def _settings(db: Any) -> dict[str, Any]:
    return dict(_ask(db, "select name, value from duckdb_settings() where name != 'schema'"))


def _as_shown(setting: object) -> str:
    """A size is shown rounded down, so to set it from that text would lower it at each reset."""
    return re.sub(r"^(\d+\.\d)( [KMGT]iB)$", r"\g<1>01\2", str(setting))


def _connection(opening: list[Any], settings: dict[str, Any]) -> Any:
    if not opening:
        with duckdb.connect(config={"threads": 1}) as closed:
            return closed
    db = opening[0].cursor()
    now = _settings(db)
    for name in sorted(settings, key=_LAST_SETTINGS.__contains__):
        if settings[name] != now.get(name):
            db.execute(f"set {name} = {_text(_as_shown(settings[name]))}")
    return db


def _seeded_connection(db: Any) -> Any:
    if not _is_closed(db):
        duckdb_seeds.note_lost(db)
    return db


def _reduce_connection(db: Any, carry: Carry) -> Reduced:
    if _is_closed(db):
        return _connection, ([], {})
    carry.load_last()
    if _ask(db, "select txid_current()") == _ask(db, "select txid_current()"):
        carry.release("a DuckDB connection in a transaction")
    if _has_state_of_its_own(db):
        carry.release("a DuckDB connection with temporary or registered objects, or variables")
    reduced = _connection, (_database_of(db), _settings(db))
    return (_seeded_connection, (Pickled(reduced),)) if duckdb_seeds.is_seeded(db) else reduced


def _default_connection() -> Any:
    """Asking for it makes it if there is none, which shows only in the threads that it starts."""
    threads = set(os.listdir("/proc/self/task"))
    db = duckdb.default_connection()
    if threads.issuperset(os.listdir("/proc/self/task")) or _ask(db, "show all tables"):
        return db
    db.close()
    return None


class DuckDB(Adapter):
    module = "duckdb"

    def handles(self, cls: type) -> bool:
        return cls in (Connection, _Database) or duckdb_values.handles(cls)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if type(obj) is _Database:
            return _reduce_database(obj, carry)
        if type(obj) is Connection:
            return _reduce_connection(obj, carry)
        return duckdb_values.reduce(obj, carry)

    def save_settings(self) -> Any:
        return _default_connection()

    def restore_settings(self, settings: Any) -> None:
        duckdb.set_default_connection(settings)

    def finish(self) -> list[str]:
        while _openings:  # or closing the user's connections would not unlock a file
            _openings.pop().clear()
        problems, _problems[:] = _problems[:], []
        return problems


ADAPTER = DuckDB()
