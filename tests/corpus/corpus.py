"""The notebooks, and the environment that has their libraries.

Each file in notebooks/ is an area, with a table for each library of libraries.toml: `imports`,
`cells`, `module` where the name to import does not follow from the name on PyPI, and
`before_python` where a newer Python cannot install it.
"""

import importlib.metadata
import sys
from dataclasses import dataclass
from pathlib import Path

from client import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).parent
ENVIRONMENT = ROOT / "build" / "corpus-venv"


@dataclass(frozen=True)
class Notebook:
    library: str
    area: str
    module: str
    cells: tuple  # the imports come first

    @property
    def names(self):
        return {self.library, self.area, self.module}

    @property
    def version(self):
        folders = [*map(str, ENVIRONMENT.glob("lib/python*/site-packages")), *sys.path]
        for found in importlib.metadata.distributions(name=self.library, path=folders):
            return found.version
        return None


def read(name):
    return tomllib.loads((HERE / name).read_text())


def notebooks():
    """In the order of libraries.toml."""
    found = []
    for area, libraries in read("libraries.toml").items():
        tables = read(f"notebooks/{area}.toml")
        assert sorted(tables) == sorted(libraries), f"{area}.toml disagrees with libraries.toml"
        for library in libraries:
            table = tables[library]
            if "before_python" in table and sys.version_info >= tuple(table["before_python"]):
                continue
            module = table.get("module", library.replace("-", "_"))
            found.append(Notebook(library, area, module, (table["imports"], *table["cells"])))
    return found
