"""What is noted as an import ends: all that a library has made, or the blanks of the user's."""

import contextlib

from afresh import _native
from afresh.pickling import first_values
from afresh.util.modules import globals_of, unusual_modules, user_file

outermost: dict[str, None] = {}  # the libraries that were asked for by name, in order


def is_users(module: object) -> bool:
    return user_file(module) is not None


def _is_to_be_recorded(name: str, module: object) -> bool:
    if name in first_values.shapes or name.partition(".")[0] == "afresh":
        return False
    is_under_way = getattr(globals_of(module).get("__spec__"), "_initializing", False)
    return not is_under_way and not is_users(module)


def record_libraries(asked_for: str) -> None:
    modules = {n: m for n, m in _native.unrecorded_modules().items() if _is_to_be_recorded(n, m)}
    if modules:
        outermost[asked_for] = None
        _native.record_modules(modules)
        unusual_modules()  # it remembers the others, while their pages are this process's own


def survey(module: object) -> first_values.Shape:
    """Returns its shape as it is now, and makes spares of its arrays."""
    shape, arrays = first_values.sketch(module)
    if arrays:
        from afresh.pickling import spares  # with the whole carry, which start-up does without

        spares.make(arrays)
    return shape


def record_users(module: object) -> None:
    if is_users(module):
        with contextlib.suppress(Exception):  # whatever the module holds, its import has succeeded
            first_values.shapes[str(globals_of(module).get("__name__"))] = survey(module)
