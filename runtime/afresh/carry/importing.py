"""The first step of receiving a carry: importing what the sender has. modules.py lists that."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from afresh.carry import modules
from afresh.carry.modules import Imports
from afresh.plugins import adapters


@dataclass
class _Ahead:
    """What a standby leaves to its forks."""

    late_packages: set[str]
    modules: list[object]  # freeing one that the sender has removed could run the user's code


_ahead: list[_Ahead] = []


@dataclass
class Importer:
    imports: Imports
    check_clean: Callable[[str], object]  # it is told of each module that has been tried
    give_up: Callable[[str], object]  # and this of one that cannot come before the user's own
    deferred: list[str] = field(default_factory=list)  # to be imported last
    failed: set[str] = field(default_factory=set)

    def import_all(self) -> None:
        extensions = self._import_libraries()
        modules.late_packages.update(*(ahead.late_packages for ahead in _ahead))
        _ahead.clear()
        self.imports.make_users()
        with modules.logs_spared(extensions):
            for name in extensions:  # one that fails may only want its package to be filled
                if name not in self.deferred and not modules.import_library(name):
                    self.deferred.append(name)
                self.check_clean(name)
        self.imports.attach_users()
        self.deferred = [name for name in self.deferred if name not in sys.modules]

    def import_ahead(self) -> None:
        """The part that a standby does. A fork of it then does it all, and finds that part done."""
        _ahead.append(_Ahead(self.imports.late_packages, list(sys.modules.values())))
        self._import_libraries()

    def _import_libraries(self) -> list[str]:
        """Returns those that lie within the user's packages, and so have to wait for them."""
        imports = self.imports
        imports.forget_removed()
        for ahead in _ahead:
            imports.late_packages |= ahead.late_packages
        if missing := imports.missing():
            importlib.invalidate_caches()
        extensions = [name for name in missing if imports.is_within_users(name)]
        with modules.logs_spared(missing):
            for name in missing:
                if adapters.package_of(name) in imports.late_packages:
                    self.deferred.append(name)
                elif name not in sys.modules and name not in extensions:
                    self._import_library(name)
        return extensions

    def _import_library(self, name: str) -> None:
        with self.imports.users_withheld(lambda: self.give_up(name)):
            if not modules.import_library(name):
                self.failed.add(name)
        self.check_clean(name)
