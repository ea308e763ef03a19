"""Polars: frames without its thread pool, and queries whose functions see the live globals."""

import contextlib
import os
import pickle
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import polars as pl

from afresh.adapters import polars_random
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled, with_public_attributes


def _series(chunks: list[Any]) -> Any:
    return pl.concat(chunks, rechunk=False)


# The Python objects of the queries that have been carried. Polars may not ask until it runs one.
_objects: dict[bytes, Any] = {}
_ROOM = 160  # for a pickle that asks for one of them


def _python_object(token: bytes) -> Any:
    return _objects[token]


def _request(token: bytes) -> bytes:
    """It names this module, so it takes the place of the bare token only while a query is live."""
    return pickle._dumps(Pickled((_python_object, (token,))), 4).ljust(_ROOM)  # type: ignore[attr-defined,no-any-return]


@contextlib.contextmanager
def _objects_set_aside() -> Iterator[dict[bytes, Any]]:
    """Polars calls pickle for each Python object in a query, which would copy its globals."""
    objects: dict[bytes, Any] = {}
    dumps, thread = pickle.dumps, threading.get_ident()

    def set_aside(obj: Any, *arguments: Any, **keywords: Any) -> bytes:
        if threading.get_ident() != thread:
            return dumps(obj, *arguments, **keywords)
        objects[token := os.urandom(16)] = obj
        return _request(token)

    pickle.dumps = set_aside
    try:
        yield objects
    finally:
        pickle.dumps = dumps


def _query(cls: Any, state: bytes, objects: dict[bytes, Any]) -> Any:
    _objects.update(objects)
    for token in objects:
        state = state.replace(token.ljust(_ROOM), _request(token))
    query = cls.__new__(cls)
    query.__setstate__(state)
    return query


def _reduce_query(query: Any) -> Reduced:
    with _objects_set_aside() as objects:
        state = query.__getstate__()
    objects |= {token: obj for token, obj in _objects.items() if token in state}
    for token in objects:
        state = state.replace(_request(token), token.ljust(_ROOM))
    return _query, (type(query), state, objects)


def _categories_in(dtype: Any) -> Iterator[Any]:
    """The tables that give categories their codes. Polars has them from 1.32."""
    if isinstance(dtype, pl.Categorical) and hasattr(dtype, "categories"):
        yield dtype.categories
    for field in getattr(dtype, "fields", ()):
        yield from _categories_in(field.dtype)
    if inner := getattr(dtype, "inner", None):
        yield from _categories_in(inner)


def _numbered(table: Any, names: list[str]) -> Any:
    """The table lasts as long as this series or any other that uses it."""
    return pl.Series(names, dtype=pl.Categorical(table))


_tables: weakref.WeakKeyDictionary[Carry, dict[Any, Pickled]] = weakref.WeakKeyDictionary()


def _whole_table(table: Any, carry: Carry) -> Pickled:
    known = _tables.setdefault(carry, {})
    if table not in known:
        known[table] = Pickled((_numbered, (table, table.to_series().to_list())))
    return known[table]


def _coded_series(_loaded_first: list[Any], state: bytes) -> Any:
    """Loaded by itself, it would number its categories in the order in which it has them."""
    series = pl.Series()
    series.__setstate__(state)
    return series


def _reduce_series(series: Any, carry: Carry) -> Reduced | None:
    # Pickling would join the chunks on the thread pool, and after a crash there is none.
    if series.n_chunks() > 1:
        return _series, (series.get_chunks(),)
    tables = [_whole_table(table, carry) for table in _categories_in(series.dtype)]
    return (_coded_series, (tables, series.__getstate__())) if tables else None


def _reduce(obj: Any, carry: Carry) -> Reduced | None:
    if isinstance(obj, pl.LazyFrame | pl.Expr):
        return _reduce_query(obj)
    if isinstance(obj, pl.Series):
        return _reduce_series(obj, carry)
    columns = {column.name: column for column in obj.get_columns()}  # a list would rename ""
    return (pl.DataFrame, (columns,)) if columns else None


class Polars(Adapter):
    module = "polars"

    def handles(self, cls: type) -> bool:
        return cls in (pl.DataFrame, pl.Series, pl.LazyFrame, pl.Expr)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        reduced = _reduce(obj, carry)
        return reduced and with_public_attributes(obj, reduced)

    def save_settings(self) -> Any:
        formats = {k: v for k, v in pl.Config.state().items() if k.startswith("set_")}
        return polars_random.state(), formats

    def restore_settings(self, settings: Any) -> None:
        stream, formats = settings
        if stream:
            polars_random.set_state(stream)
        for setter, value in formats.items():
            getattr(pl.Config, setter)(value)
        if hasattr(pl.Config, "reload_env_vars"):  # its other options are in the environment
            pl.Config.reload_env_vars()

    def reseed(self) -> None:
        polars_random.reseed()


ADAPTER = Polars()
