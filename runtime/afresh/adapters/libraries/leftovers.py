"""In a rank: the libraries' objects that the notebook made, and so set up for one process."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from afresh import _native


def before_use(module: str, name: str, action: Callable[[Any], object]) -> None:
    """Each instance of this class that exists now is given to `action` when it is next used."""
    if (cls := getattr(sys.modules.get(module), name, None)) is None:
        return
    unused = {id(obj): obj for obj in _native.tracked((cls,))}
    look_up = cls.__getattribute__

    def __getattribute__(self: Any, attribute: str) -> Any:
        __tracebackhide__ = True
        if not attribute.startswith("__") and unused.pop(id(self), None) is not None:
            try:
                action(self)
            except BaseException:
                unused[id(self)] = self
                raise
        return look_up(self, attribute)

    if unused:
        cls.__getattribute__ = __getattribute__


def refuse(module: str, name: str, what: str) -> None:
    """For those that would train alone in each rank, on all the data."""

    def explain(_: object) -> NoReturn:
        raise RuntimeError(
            f"{what} was made in the notebook, for one process. Make it inside the function that "
            "you give to afresh.launch."
        )

    before_use(module, name, explain)
