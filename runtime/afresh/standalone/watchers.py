"""What must be noted as it happens, since no carry could find it out afterwards.

`import afresh` starts this in any program, so it imports little.
"""

import importlib.machinery
import sys

from afresh import _native
from afresh.pickling import import_record
from afresh.plugins import adapters
from afresh.plugins.library import FRAMEWORKS
from afresh.process.descriptors import watch_numbers
from afresh.util.modules import globals_of, library_folders


def _watch(module: object) -> None:
    if str(globals_of(module).get("__name__")).partition(".")[0] in FRAMEWORKS:
        from afresh.gpu import questions

        questions.attach(module)
    adapters.watch(module)


def _after_import(module: object) -> None:
    import_record.record_users(module)
    _watch(module)


def watch_imports() -> None:
    library_folders()  # finding them imports modules, so it cannot wait for the first import
    _native.watch_imports(
        sys.modules["_frozen_importlib"],
        importlib.machinery.SourceFileLoader,
        import_record.is_users,
        _after_import,
        import_record.record_libraries,
    )


def begin() -> None:
    """Catches up with the libraries that the program has imported already."""
    _native.calibrate()
    watch_numbers()
    watch_imports()
    for name, module in sys.modules.copy().items():
        if globals_of(module).get("__name__") == name:
            _watch(module)
