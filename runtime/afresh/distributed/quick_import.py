"""Importing one package with no collections, which in a fork take a third of the time."""

import gc
import importlib.util
import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = usual = SourceFileLoader(self.name, self.path)
        first, *others = gc.get_threshold()
        gc.set_threshold(0, *others)  # unlike gc.disable(), which the import may call for itself
        try:
            usual.exec_module(module)
        finally:
            if not gc.get_threshold()[0]:
                gc.set_threshold(first)


@dataclass
class _Finder:
    package: str

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.package:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(spec.loader.name, spec.loader.path)
        return spec


def expect(package: str) -> None:
    """It is imported when it would have been, if at all."""
    if package not in sys.modules:
        sys.meta_path.insert(0, _Finder(package))
