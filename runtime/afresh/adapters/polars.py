"""Polars: frames without its thread pool, and queries whose functions see the live globals."""

import contextlib
import os
import pickle
import threading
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


def _python_object(token: bytes) -> Any:
    return _objects[token]


@contextlib.contextmanager
def _objects_set_aside() -> Iterator[dict[bytes, Any]]:
    """Polars calls pickle for each Python object in a query, which would copy its globals."""
    objects: dict[bytes, Any] = {}
    dumps, thread = pickle.dumps, threading.get_ident()

    def set_aside(obj: Any, *arguments: Any, **keywords: Any) -> bytes:
        if threading.get_ident() != thread:
            return dumps(obj, *arguments, **keywords)
        objects[token := os.urandom(16)] = obj
        return dumps(Pickled((_python_object, (token,))))

    pickle.dumps = set_aside
    try:
        yield objects
    finally:
        pickle.dumps = dumps


def _query(cls: Any, state: bytes, objects: dict[bytes, Any]) -> Any:
    _objects.update(objects)
    query = cls.__new__(cls)
    query.__setstate__(state)
    return query


def _reduce_query(query: Any) -> Reduced:
    with _objects_set_aside() as objects:
        state = query.__getstate__()
    objects |= {token: obj for token, obj in _objects.items() if token in state}
    return _query, (type(query), state, objects)


def _reduce(obj: Any) -> Reduced | None:
    if isinstance(obj, pl.LazyFrame | pl.Expr):
        return _reduce_query(obj)
    # Pickling would join the chunks on the thread pool, and after a crash there is none.
    if isinstance(obj, pl.Series):
        return (_series, (obj.get_chunks(),)) if obj.n_chunks() > 1 else None
    columns = {column.name: column for column in obj.get_columns()}  # a list would rename ""
    return (pl.DataFrame, (columns,)) if columns else None


class Polars(Adapter):
    module = "polars"

    def handles(self, cls: type) -> bool:
        return cls in (pl.DataFrame, pl.Series, pl.LazyFrame, pl.Expr)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        reduced = _reduce(obj)
        return reduced and with_public_attributes(obj, reduced)

    def save_settings(self) -> Any:
        return polars_random.state()

    def restore_settings(self, settings: Any) -> None:
        polars_random.set_state(settings)

    def reseed(self) -> None:
        polars_random.reseed()


ADAPTER = Polars()
