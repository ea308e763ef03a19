"""Telling which variables a cell has changed, by hashing them before and after."""

from dataclasses import dataclass
from typing import Any

from afresh import _native
from afresh.adapters import Reduced
from afresh.carry.link import pack_spans
from afresh.carry.names import Names
from afresh.carry.scopes import fixtures
from afresh.carry.survey import Survey
from afresh.carry.walker import deep_recursion, placeholder
from afresh.shell import ZMQInteractiveShell

_Hashes = dict[tuple[int, int], tuple[object, bytes]]  # with an owner, so the address stays taken


@dataclass(frozen=True)
class Fingerprint:
    structure: bytes
    contents: list[object]  # of its arrays and other bulk data


class _Reader(Survey):
    """A survey that goes on into models, and hashes memory as it meets it."""

    def __init__(self, names: Names, shell: ZMQInteractiveShell, hashes: _Hashes) -> None:
        super().__init__(names, fixtures(shell))
        self.hashes = hashes
        self.contents: list[object] = []

    def keeps(self, obj: object) -> bool:
        return True

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        pass

    def memory(
        self, owner: object, address: int, size: int, *recipe: Any, borrowed: bool = False
    ) -> Reduced:
        if (address, size) not in self.hashes:
            self.hashes[address, size] = owner, _native.hash_spans(pack_spans([(address, size)]))
        self.contents.append(self.hashes[address, size][1])
        return placeholder, (getattr(owner, "shape", None), str(getattr(owner, "dtype", None)))


def take(shell: ZMQInteractiveShell, values: dict[str, Any]) -> dict[str, Fingerprint]:
    names, found = Names(set()), {}
    hashes: _Hashes = {}
    with deep_recursion():
        for name, value in values.items():
            reader = _Reader(names, shell, hashes)
            reader.visit(value)
            met = map(reader.ledger.__getitem__, range(len(reader.ledger)))
            blobs = [hash(bytes(blob)) for blob in met if type(blob) is bytearray]  # XGBoost's
            found[name] = Fingerprint(reader.findings[-1].digest, [*reader.contents, *blobs])
            reader.ledger.clear()
    return found
