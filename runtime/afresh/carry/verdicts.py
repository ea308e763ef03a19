"""What follows from the exams: which twins stay, are brought up to date, or are replaced.

One that cannot be pickled stays if both processes see the same state in it. But a native object
may have more state than shows. If using it is enough to change it, it is released. Otherwise it
stays, and reports name it.
"""

import functools
import threading
from typing import Any

from afresh import _native
from afresh.pickling import opaque
from afresh.pickling.exams import Digest, Doubts, Exam, Examiner
from afresh.pickling.packer import Terms
from afresh.util.layouts import python_base

_SHOW_ALL = type(functools.lru_cache(id)), threading.local  # to the census
_USERS_TWIN = _native.ROW_USERS | _native.ROW_TWIN
_TO_BE_UPDATED = _native.ROW_SEALED | _native.ROW_CHANGED


def is_to_be_compared(obj: object, census: _native.Census) -> bool:
    """Not if the receiver's is at another address, or if the census has seen enough."""
    flags = census.flags(obj)
    is_certain = flags & _native.ROW_CHANGED and issubclass(type(obj), _SHOW_ALL)
    return not (flags & _native.ROW_LATE or is_certain)


def find_keepers(examinees: list[Any], examiner: Examiner) -> dict[int, Any]:
    """For each of the user's native objects that cannot be pickled: its holder, if that has hooks.

    Those are likely to save what is behind such a handle, and so show whether it has changed.
    """
    census, keepers, is_handle = examiner.census, {}, dict[type, bool]()
    for obj in examinees:
        if (cls := type(obj)) not in is_handle:
            exam = examiner.examine(obj, with_digest=False)
            is_handle[cls] = bool(exam and exam.is_unpicklable and exam.is_hidden)
        if is_handle[cls] and (holder := _holder_of(obj, census)) is not None:
            is_users = census.flags(holder) & _USERS_TWIN == _USERS_TWIN
            if is_users and examiner.lore.has_hooks(type(holder)):
                keepers[id(obj)] = holder
    return keepers


def _holder_of(obj: object, census: _native.Census) -> object:
    """The instance that has it as an attribute, or None."""
    holder = next((held for held in census.path(obj)[1:3] if type(held) is not dict), None)
    return holder if python_base(type(holder)) is object else None


class Judge:
    def __init__(
        self, terms: Terms, host_moment: str, earlier: Doubts, *, is_current: bool
    ) -> None:
        self.terms = terms
        self.census = terms.census
        self.host_moment = host_moment
        self.earlier = earlier
        self.is_current = is_current  # the host was taken just now, so nothing can have changed
        self.doubts: Doubts = {}
        self._replaced: list[Any] = []

    def hear(self, exam: Exam, theirs: Digest | None, *, was_compared: bool) -> None:
        obj, ours = exam.obj, exam.digest
        is_users = self.census.flags(obj) & _native.ROW_USERS
        is_same = ours == theirs and self.terms.shared.issuperset(r.key for r in exam.regions)
        if ours is None or (exam.by_hooks and not is_same):
            self.terms.by_hooks |= {type(obj)} if exam.by_hooks else set()
            self._replaced.append(obj)
        elif exam.is_named:
            self._keep(exam)
        elif exam.is_unpicklable and not is_users and not opaque.changes_with_use(type(obj)):
            self._keep(exam)  # its fields differ, but so they do in all that fill them on demand
        elif is_same and is_users and exam.is_unpicklable:
            self._keep_unless_used(exam)
        elif is_same:
            self._keep(exam)
        elif exam.uses_twin or (
            exam.has_setstate and (not was_compared or (theirs and theirs.recipe == ours.recipe))
        ):
            self.terms.exams[id(obj)] = exam
            self.census.mark(
                obj, _TO_BE_UPDATED | _native.ROW_LEADS * bool(is_users) | _native.ROW_NEEDY
            )
        else:
            self._refuse(obj, f"has changed since {self.host_moment}")

    def _refuse(self, obj: object, flaw: str) -> None:
        self.terms.flaws[id(obj)] = flaw
        self._replaced.append(obj)

    def _keep(self, exam: Exam) -> None:
        self.terms.exams[id(exam.obj)] = exam
        self.census.mark(exam.obj, _native.ROW_SEALED, _native.ROW_CHANGED)

    def _keep_unless_used(self, exam: Exam) -> None:
        """What an earlier reset took from its host is no newer for being in this one."""
        obj, is_in_doubt = exam.obj, exam.is_hidden and not self.is_current
        if is_in_doubt and self._changes_with_use(obj):
            return self._refuse(obj, f"may have been used since {self.host_moment}")
        self._keep(exam)
        key = id(obj), type(obj).__qualname__
        if as_of := self.earlier.get(key, self.host_moment if is_in_doubt else None):
            exam.as_of = self.doubts[key] = as_of
            self.census.mark(obj, _native.ROW_LEADS | _native.ROW_NEEDY)

    def _changes_with_use(self, obj: object) -> bool:
        """Or is the handle of something that does."""
        holder = _holder_of(obj, self.census)
        return opaque.changes_with_use(type(obj)) or opaque.changes_with_use(type(holder))

    def conclude(self) -> None:
        """A native object may hold twins that only its reduction shows."""
        census, exams = self.census, self.terms.exams
        passed_up = _native.ROW_LEADS | _native.ROW_NEEDY
        holders = [exam for exam in exams.values() if exam.met]
        while True:
            census.replace(self._replaced)
            self._replaced, has_spread = [], False
            for exam in holders:
                own, flags = census.flags(exam.obj), list(map(census.flags, exam.met))
                if not own & _native.ROW_TWIN:
                    continue
                if not all(flag & _native.ROW_TWIN for flag in flags):
                    self._replaced.append(exam.obj)
                elif lacking := functools.reduce(int.__or__, flags) & passed_up & ~own:
                    census.mark(exam.obj, lacking)
                    has_spread = True
            if not (self._replaced or has_spread):
                break
        for key, exam in exams.items():
            if not census.flags(exam.obj) & _native.ROW_TWIN:
                self.terms.flaws[key] = f"holds what has changed since {self.host_moment}"
