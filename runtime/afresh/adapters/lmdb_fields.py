"""What LMDB's objects do not tell: their limits, their files, and their databases' names.

Where a field lies is never assumed. It is found in specimens that are known to hold given values.
"""

import contextlib
import ctypes
import functools
import os
import struct
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import lmdb

from afresh import _native
from afresh.adapters.pointers import peek, peek_words
from afresh.pickling.native_fields import Field, bytes_of

_CORE_DATABASES = 2  # the list of free pages and the main one come before those with names
_MAX_DBS, _SPARES, _NAMES = 1234, 4321, (b"first specimen", b"second specimen")
_LOOKED_AT = 256  # bytes of a struct of LMDB's own


def _numbers(data: bytes, form: str) -> list[int]:
    size = struct.calcsize(form)
    return list(memoryview(data)[: len(data) // size * size].cast(form))  # type: ignore[call-overload]


def _name_at(address: int) -> bytes | None:
    """From an MDB_val."""
    size, data = peek_words(address, 2)
    return peek(data, size) if data and 0 < size < 1 << 16 else None


def _only(found: list[Any]) -> Any:
    if len(found) != 1:
        raise LookupError("afresh does not know this version of LMDB")
    return found[0]


def version_of(environment: Any) -> dict[str, int]:
    """The option that picks its engine, where there are several."""
    has_several = hasattr(environment, "lib_version")
    return {"lib_version": environment.lib_version()[0]} if has_several else {}


@contextlib.contextmanager
def specimen(**version: int) -> Iterator[Any]:
    options = {"max_dbs": _MAX_DBS, "max_spare_txns": _SPARES, "sync": False, "lock": False}
    with (
        tempfile.TemporaryDirectory() as folder,
        lmdb.open(folder, map_size=1 << 20, **options, **version) as environment,
    ):
        yield environment


class _Wrappers(NamedTuple):
    """Fields of the Python objects."""

    is_valid: Field  # of any
    spares: Field
    number: Field  # a database's
    home: Field  # a database's environment
    environment: Field  # a transaction's
    database: Field  # a transaction's


@functools.cache
def _wrappers() -> _Wrappers:
    with specimen() as environment:
        databases = [environment.open_db(b"%d" % number) for number in range(20)]
        transaction = environment.begin(databases[9])
        fields = (
            Field.find(environment, "i", _SPARES),
            Field.find(databases[-1], "I", _CORE_DATABASES + len(databases) - 1),
            Field.find(databases[-1], "P", id(environment)),
            Field.find(transaction, "P", id(environment)),
            Field.find(transaction, "P", id(databases[9])),
        )
        before = _numbers(bytes_of(databases[0]), "i")
    pairs = enumerate(zip(before, _numbers(bytes_of(databases[0]), "i"), strict=True))
    return _Wrappers(Field("i", _only([4 * at for at, pair in pairs if pair == (1, 0)])), *fields)


class _Layout(NamedTuple):
    """Indices within an MDB_env, which differs between engines."""

    native: int  # of its address, within the Python object
    max_dbs: int
    mapping: int
    names: int  # of the address of their table
    stride: int  # of that table, in bytes


@functools.cache
def _layout(**version: int) -> _Layout:
    with specimen(**version) as environment:
        for name in _NAMES:
            environment.open_db(name)
        structs = [peek(word, _LOOKED_AT) for word in _numbers(bytes_of(environment), "P")]
        slots = _MAX_DBS + _CORE_DATABASES
        native = _only([at for at, data in enumerate(structs) if slots in _numbers(data, "I")])
        words = _numbers(structs[native], "P")
        file = os.path.realpath(os.path.join(environment.path(), "data.mdb"))
        start = _only([m[0] for m in _native.file_mappings() if m[-1] == file])
        tables = [
            (at, stride)
            for at, table in enumerate(words)
            for stride in range(16, 128, 8)
            if all(_name_at(table + n * stride) == name for n, name in enumerate(_NAMES, 2))
        ]
        max_dbs = _numbers(structs[native], "I").index(slots)
        return _Layout(native, max_dbs, words.index(start), *_only(tables))


def _number(field: Field, obj: object) -> int:
    return int(struct.unpack_from(field.form, bytes_of(obj), field.offset)[0])


def _object(field: Field, obj: object) -> Any:
    return ctypes.cast(_number(field, obj), ctypes.py_object).value


def is_valid(obj: object) -> bool:
    """Ask this first: only then do its other fields lead anywhere."""
    return bool(_number(_wrappers().is_valid, obj))


def environment_of(obj: object) -> Any:
    """Of a transaction or a database."""
    is_transaction = type(obj) is lmdb.Transaction
    return _object(_wrappers().environment if is_transaction else _wrappers().home, obj)


def database_of(transaction: object) -> Any:
    return _object(_wrappers().database, transaction)


class Insides:
    """Of an open environment."""

    def __init__(self, environment: Any) -> None:
        self._layout = layout = _layout(**version_of(environment))
        data = peek(_numbers(bytes_of(environment), "P")[layout.native], _LOOKED_AT)
        self.max_dbs = _numbers(data, "I")[layout.max_dbs] - _CORE_DATABASES
        self.max_spare_txns = _number(_wrappers().spares, environment)
        self.mapped_at = _numbers(data, "P")[layout.mapping]
        self._table = _numbers(data, "P")[layout.names]

    def _name(self, number: int) -> bytes | None:
        return _name_at(self._table + number * self._layout.stride)

    def names(self) -> list[bytes]:
        """Of the databases that have been opened."""
        start, stride = self._table + _CORE_DATABASES * self._layout.stride, self._layout.stride
        sizes = _numbers(peek(start, self.max_dbs * stride), "P")[:: stride // 8]
        found = (self._name(n) for n, size in enumerate(sizes, _CORE_DATABASES) if size)
        return [name for name in found if name]

    def name_of(self, database: object) -> bytes | None:
        """None for the main one."""
        number = _number(_wrappers().number, database)
        if number >= _CORE_DATABASES and self._name(number) is None:
            raise TypeError("cannot pickle a database that has been dropped")
        return self._name(number) if number >= _CORE_DATABASES else None
