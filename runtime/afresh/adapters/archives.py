"""Writers that keep their file's index or length in their attributes, as a zip archive does.

One goes on with those. Two copies would each write an index that lacks the other's part, so only
the context's heir is given one.
"""

import sys
from typing import Any

from afresh import _native
from afresh.adapters.files import by_its_attributes, full_name
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes, set_attributes
from afresh.process import snapshots, supervisor, writers

_MEMBER = "zipfile._ZipWriteFile"
_SHELF = "dbm.dumb._Database"  # it opens its files anew for each write
# Each with the attribute that has its file.
_ON_A_FILE = {"zipfile.ZipFile": "fp", "tarfile.TarFile": "fileobj", "wave.Wave_write": "_file"}


def _kind(cls: type) -> str | None:
    names = map(full_name, cls.__mro__)
    return next((name for name in names if name in (_MEMBER, _SHELF, *_ON_A_FILE)), None)


def _is_writing(attributes: dict[str, Any], kind: str) -> bool:
    if kind == _SHELF:
        return attributes.get("_index") is not None and not attributes.get("_readonly")
    is_idle = attributes.get("mode") == "r" or attributes.get("closed")
    return not is_idle and writers.is_writer(attributes.get(_ON_A_FILE[kind]))


def _resume(writer: Any, attributes: dict[str, Any]) -> None:
    writers.claim(f"the file of a {type(writer).__name__.lstrip('_')}")
    set_attributes(writer, attributes)


def _shelves() -> list[Any]:
    """One that is marked as unmodified does not write its index, which may be out of date."""
    dumb: Any = sys.modules.get("dbm.dumb")
    return _native.tracked((dumb._Database,)) if dumb else []


class Archives(Adapter):
    module = "struct"  # which they all import

    def handles(self, cls: type) -> bool:
        return _kind(cls) is not None

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        kind, attributes = str(_kind(type(obj))), vars(obj)
        if kind == _MEMBER:
            if not obj.closed:
                carry.release("a member of a zip archive, open for writing")
            return by_its_attributes(obj, attributes | {"_compressor": None})
        if attributes.get("_writing"):
            carry.release("a zip archive with a member open for writing")
        if not _is_writing(attributes, kind):
            return None
        if not carry.reopens(obj) or not supervisor.is_context():
            carry.release("a file open for writing")
        carry.load_last()
        return by_attributes(obj, attributes, _resume)

    def flush(self) -> None:
        for shelf in () if snapshots.is_lifeboat() else _shelves():
            shelf.sync()
            shelf._modified = False

    def revived(self) -> None:
        for shelf in _shelves():
            shelf._modified = False


ADAPTER = Archives()
