"""RDKit. A molecule's own pickling drops its name and properties, and rounds its coordinates."""

import ctypes
import secrets
from typing import Any

import rdkit
from rdkit import rdBase

from afresh.adapters import switches
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import set_attributes

_WHOLES = {
    ("rdkit.Chem.rdchem", "Mol"),
    ("rdkit.Chem.rdchem", "RWMol"),
    ("rdkit.Chem.rdChemReactions", "ChemicalReaction"),
}
_EVERYTHING = 0x1FFFF  # PropertyPickleOptions.AllProps | CoordsAsDouble
_SETTERS = {
    getter: getter.replace(".Get", ".Set")
    for getter in (
        "Chem.GetDefaultPickleProperties",
        "Chem.GetAllowNontetrahedralChirality",
        "Chem.GetUseLegacyRingFinding",
        "Chem.GetUseLegacyStereoPerception",
        "Chem.rdDepictor.GetPreferCoordGen",
    )
}
_MODULUS = 2**31 - 1  # a minstd_rand's state is one number below this, and not 0


def _native_base(cls: type) -> Any:
    return next((b for b in cls.__mro__ if (b.__module__, b.__qualname__) in _WHOLES), None)


def _whole(cls: Any, image: bytes) -> Any:
    base = _native_base(cls)
    obj = base.__new__(cls)
    base.__init__(obj, image)
    return obj


def _stream() -> ctypes.c_uint32:
    """Behind random SMILES, and conformers that are given no seed. No call gives it out."""
    get = getattr(ctypes.CDLL(rdBase.__file__), "_ZN5RDKit18getRandomGeneratorEi", None)
    if get is None:
        return ctypes.c_uint32()
    get.restype = ctypes.c_void_p
    return ctypes.c_uint32.from_address(get(-1))  # which does not seed it


class RDKit(Adapter):
    module = "rdkit"

    def handles(self, cls: type) -> bool:
        return _native_base(cls) is not None

    def reduce(self, obj: Any, carry: Carry) -> Reduced:
        image = _native_base(type(obj)).ToBinary(obj, _EVERYTHING)
        return _whole, (type(obj), image), vars(obj) or None, None, None, set_attributes

    def save_settings(self) -> Any:
        return switches.read(rdkit, _SETTERS), rdBase.LogStatus(), _stream().value

    def restore_settings(self, settings: Any) -> None:
        options, logs, _stream().value = settings
        switches.apply(rdkit, _SETTERS, options)
        for name, _, status in (line.partition(":") for line in logs.splitlines()):
            (rdBase.EnableLog if status == "enabled" else rdBase.DisableLog)(name)

    def reseed(self) -> None:
        _stream().value = 1 + secrets.randbelow(_MODULUS - 1)


ADAPTER = RDKit()
