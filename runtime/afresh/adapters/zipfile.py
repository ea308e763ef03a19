"""A zip archive goes on between its members, where all its state is in its attributes."""

import zipfile
from typing import Any

from afresh.adapters.files import by_its_attributes
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes, set_attributes
from afresh.process import writers

_MEMBER: type = zipfile._ZipWriteFile  # type: ignore[attr-defined]


def _writes_to_a_file(archive: Any) -> bool:
    return writers.is_writer(getattr(archive, "fp", None)) and archive.mode != "r"


def _resume(archive: Any, attributes: dict[str, Any]) -> None:
    writers.claim(attributes["filename"])  # a trial's members would not be in the context's index
    set_attributes(archive, attributes)


class Zip(Adapter):
    module = "zipfile"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, (zipfile.ZipFile, _MEMBER))

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, zipfile.ZipFile):
            if getattr(obj, "_writing", False):
                carry.release("a zip archive with a member open for writing")
            if not _writes_to_a_file(obj):
                return None
            carry.load_last()
            return by_attributes(obj, vars(obj), _resume)
        if not obj.closed:
            carry.release("a member of a zip archive, open for writing")
        return by_its_attributes(obj, vars(obj) | {"_compressor": None})


ADAPTER = Zip()
