"""RDKit's adapter, on a small imitation whose molecules also hold their properties natively."""

import pytest

from frameworks import crash, reset

FILES = {
    "__init__.py": "",
    "rdBase.py": """
import _ctypes
__file__ = getattr(_ctypes, "__file__", None)  # a shared library
def LogStatus(): return ""
""",
    "Chem/__init__.py": "from rdkit.Chem.rdchem import Mol",
    "Chem/rdchem.py": """
import json
from xml.etree.ElementTree import Element

class Mol(Element):
    def __init__(self, image): Element.__init__(self, *json.loads(image))
    def ToBinary(self, flags=0): return json.dumps([self.tag, self.attrib if flags else {}])
    def __reduce__(self): return type(self), (self.ToBinary(),)
""",
}


@pytest.mark.parametrize("event", [reset, crash])
def test_a_molecule_keeps_its_properties(kernel, event):
    for name, source in FILES.items():
        path = kernel.folder / "site-packages" / "rdkit" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    kernel.run("""
import sys; sys.path.append("site-packages")
from rdkit import Chem
class Named(Chem.Mol):
    def __init__(self): super().__init__('["N", {}]'); self.note = "mine"
early = Chem.Mol('["C", {}]')""")
    kernel.make_unclean()
    kernel.run("late = Named(); early.set('pIC50', '5'); late.set('_Name', 'ammonia')")
    event(kernel)
    assert kernel.value("early.attrib, late.attrib") == ({"pIC50": "5"}, {"_Name": "ammonia"})
    assert kernel.value("type(late) is Named, late.note") == (True, "mine")
