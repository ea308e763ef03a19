"""Freeing the host's twins of objects that a carry has replaced, without finalising them.

The twin of a TemporaryDirectory would delete the directory that its replacement still uses.
"""

import contextlib
import gc
import weakref
from collections.abc import Iterator
from types import FunctionType, GeneratorType

from afresh.carry.messages import Manifest
from afresh.carry.survey import Survey

WORTH_COLLECTING = 16 << 20  # a full collection takes 0.1 s once a framework is imported

# Nothing can free a suspended generator without running its `finally` blocks.
never_freed: list[object] = []


def _nothing(_: object) -> None:
    pass


class Superseded:
    def __init__(self, survey: Survey, manifest: Manifest) -> None:
        ledger, findings = survey.ledger, survey.findings
        stops = [*(finding.start for finding in findings[1:]), len(ledger)]
        kinds: set[type] = set()
        for number, (finding, stop) in enumerate(zip(findings, stops, strict=True)):
            if number not in manifest.in_place:
                kinds |= ledger.types(finding.start, stop)
        self.finalisers = {
            base: vars(base)["__del__"]
            for kind in kinds
            for base in kind.__mro__
            if type(vars(base).get("__del__")) is FunctionType
        }
        self.has_finalisers = bool(self.finalisers) or weakref.finalize in kinds
        self.bulk = []
        survey.intact.update(manifest.intact)
        in_use = {key for key, _, _ in manifest.regions}
        for key, region in survey.regions.items():
            unused = key not in in_use and ledger.reference(region.owner) is None
            if unused and region.size >= WORTH_COLLECTING:
                with contextlib.suppress(TypeError):
                    self.bulk.append(weakref.ref(region.owner))
        for key, obj in survey.unpicklables.items():
            unused = key not in manifest.unpicklables and ledger.reference(obj) is None
            if unused and type(obj) is GeneratorType and obj.gi_frame:
                never_freed.append(obj)

    @contextlib.contextmanager
    def unfinalised(self) -> Iterator[None]:
        """Whatever is let go of within this block is freed, but its finalisers do not run."""
        for cls in self.finalisers:
            cls.__del__ = _nothing  # type: ignore[attr-defined]
        weakref.finalize._shutdown = True  # type: ignore[attr-defined]
        try:
            yield
            if self.has_finalisers or any(owner() is not None for owner in self.bulk):
                gc.collect()
        finally:
            weakref.finalize._shutdown = False  # type: ignore[attr-defined]
            for cls, finaliser in self.finalisers.items():
                cls.__del__ = finaliser  # type: ignore[attr-defined]
