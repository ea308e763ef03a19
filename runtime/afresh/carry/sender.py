"""The sending end of a carry.

The receiver is a fork of the host, so it has an older state of the same program, at the same
addresses. Both ends fingerprint their variables. Those that match stay as they are; the others are
pickled, with references to whatever the receiver already has. Bulk memory is compared in chunks and
patched in place. Nothing here changes the sender's own state, so it can always go on instead.
"""

import bisect
import functools
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from afresh import _native, snapshots
from afresh.carry import doubts, first_values, log_handlers, refills, session, spares
from afresh.carry.link import Helper, pack_spans, span_sizes
from afresh.carry.messages import Layout, Manifest, Opening, Questions, Setback, SetbackError
from afresh.carry.modules import Imports
from afresh.carry.names import SIMPLE, Names
from afresh.carry.packer import Fate, Holdings, Packer, Terms
from afresh.carry.probes import Prober
from afresh.carry.scopes import (
    EXTRAS,
    NOTEBOOK,
    Key,
    ModuleGlobals,
    Root,
    find_roots,
    find_scopes,
    fixtures,
)
from afresh.carry.survey import UNFINISHED, Finding, Region, Survey
from afresh.carry.walker import deep_recursion, has_unknown_pickling, no_collections
from afresh.shell import ZMQInteractiveShell


class Guard:
    """Stands around all calls into the user's objects. Only a rescue needs one that acts."""

    watch: Callable[[type], None] | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


@dataclass
class Orders:
    """What to carry. The last six grow as attempts meet setbacks."""

    purpose: str  # tells the receiver what to do afterwards
    extras: dict[Any, Any] = field(default_factory=dict)
    keep: frozenset[str] = frozenset()
    host_is_current: bool = False
    guard: Guard | None = None  # given after a crash
    stay_clean: bool = snapshots.ENABLED
    trust_host: bool = True
    last: set[Key] = field(default_factory=set)
    dropped: dict[Key, str] = field(default_factory=dict)
    unhooked: set[type] = field(default_factory=set)  # their own pickling would change a file
    overridden: list[str] = field(default_factory=list)  # what would have stopped it, unforced


def _precedence(value: object) -> int:
    """Loading an object may call the user's code, which needs its constants and its helpers."""
    cls = type(value)
    if cls in SIMPLE or issubclass(cls, ModuleType):
        return 0
    return 1 if cls is FunctionType else 2


class Sender:
    def __init__(self, shell: ZMQInteractiveShell, link: Helper, orders: Orders) -> None:
        self.shell = shell
        self.link = link
        self.orders = orders
        self.guard = orders.guard or Guard()
        self.loading: int | None = None  # the root that the receiver last said it was loading
        self.in_place: set[int] = set()  # roots that the receiver has already
        self.first: list[int] = []
        self.last: list[int] = []
        self._walkers: list[Survey | Packer] = []

    def receive(self) -> Any:
        while isinstance(message := self.link.receive(), int):
            self.loading = message
        if isinstance(message, Setback):
            raise SetbackError(message)
        return message

    def plan(self) -> None:
        """Decides each root's fate, and pickles what has to go."""
        with no_collections():
            self._plan()

    def _plan(self) -> None:
        orders, shell = self.orders, self.shell
        opening = Opening(  # while the host forks
            session.Process.capture(),
            session.Session.capture(shell),
            Imports.capture(),
            snapshots.host.token if orders.trust_host else "",
            orders.stay_clean,
        )
        self.link.await_greeting()
        self.link.send(orders.purpose)
        self.link.send(opening)
        self.names = Names()
        found = self.names.list_user_classes()  # while the receiver looks for its own
        layout: Layout = self.receive()
        classes = {n: c for n, c in self.names.by_name(found).items() if n in layout.classes}
        self.names.classes.update(classes)
        self.scopes = find_scopes(
            shell, self.names, classes, session.loose_values(shell) | orders.extras
        )
        self._pair_roots(find_roots(self.scopes), layout)

        self.survey = Survey(self.names, fixtures(shell))
        self._walkers.append(self.survey)
        self.survey.watch = self.guard.watch
        with self.guard, deep_recursion():
            for root in self.roots[1:]:
                self.survey.visit(root.value)
        self.link.send(list(self.names.library_objects))
        theirs: Holdings = self.receive()
        theirs.regions &= self.survey.host_regions()
        theirs.twins.intersection_update(self.survey.twins)
        after_crash = orders.guard is not None
        self.terms = Terms(self.survey, theirs, after_crash, orders.unhooked)
        self.terms.spares = spares.current() if after_crash else {}
        self.patches = self._find_patches()
        with self.guard, deep_recursion():
            self._find_intact()
            self._settle_doubts()
            self.prober = Prober(self.terms)
            self._needy = set(filter(self._needs_a_probe, range(len(self.roots))))
            with self.prober.skipping(set(range(len(self.roots))) - self._needy):
                self._refill()
                self._decide()
            self.in_place |= self.survey.intact
            self.in_place = {number for number in self.in_place if not self.fates[number].released}
            while not self._pack():
                # One failure may hide the next, so that each pass would find only one more.
                with self.prober.skipping(set(self.survey.intact)):
                    for number in (*self.first, *self.last):
                        value = self.roots[number].value
                        self.prober.probe(value, self.fates[number], self.label_of(number))

    def _pair_roots(self, roots: list[Root], layout: Layout) -> None:
        """Puts first, in the receiver's order, the roots it may have: by address, then by name."""
        self.load_order = {
            id(root): (_precedence(root.value), place) for place, root in enumerate(roots)
        }
        unpaired = {id(root.value): root for root in roots}
        pairs = {
            theirs: unpaired.pop(address)
            for theirs, (address, _) in enumerate(layout.roots)
            if address in unpaired
        }
        self.same_place = {  # at the same address, under the same name
            number
            for number, (theirs, root) in enumerate(pairs.items(), 1)
            if layout.roots[theirs][1] in root.keys
        }
        by_name = {root.keys[0]: root for root in unpaired.values()}
        for theirs, (_, key) in enumerate(layout.roots):
            if theirs not in pairs and key in by_name:
                pairs[theirs] = unpaired.pop(id(by_name[key].value))
        self.link.send(list(pairs))
        self.roots = [Root(None), *pairs.values(), *unpaired.values()]

    def _find_patches(self) -> bytes:
        """The chunks of memory that both ends have, with different bytes."""
        theirs, is_lost = self.terms.theirs.regions, self.terms.is_lost
        shared = [r for key, r in self.survey.regions.items() if key in theirs and not is_lost(r)]
        # A pickler may meet a temporary array, at an address where the receiver has another.
        self._compared = {region.key for region in shared}
        suspects = _native.suspect_spans(pack_spans((r.address, r.size) for r in shared))
        self.link.send(suspects)
        ours = _native.hash_spans(suspects)
        return _native.differing_spans(suspects, ours, self.receive())

    def _find_intact(self) -> None:
        """An object around patched memory is rebuilt around it, at no cost in copying.

        It may have cached something about the old bytes, as a pandas index does, or that memory
        may be just a copy that it made to be pickled.
        """
        findings, intact = self.survey.findings, self.survey.intact
        theirs, patched = self.terms.theirs, set()
        digests = theirs.digests
        starts = sorted(memoryview(self.patches).cast("Q")[::2])

        def is_patched(region: Region) -> bool:
            first = bisect.bisect_left(starts, region.address)
            return first < len(starts) and starts[first] < region.address + region.size

        for number, finding in enumerate(findings[1:], 1):
            self._inherit(finding)
            if number >= len(digests) or finding.digest != digests[number]:
                continue
            if finding.special or finding.error or not intact.issuperset(finding.needs):
                continue
            if not theirs.twins.issuperset(finding.unpicklables):
                continue
            if any(region.key not in theirs.regions for region in finding.regions):
                continue
            owners = [region.owner for region in finding.regions if is_patched(region)]
            if any(owner is not self.roots[number].value for owner in owners):
                continue
            if owners:
                patched.add(number)
            if finding.opaque or patched.isdisjoint(finding.needs):  # the opaque cannot be rebuilt
                intact.add(number)

    def _inherit(self, finding: Finding) -> None:
        for needed in (self.survey.findings[number] for number in finding.needs):
            finding.special |= needed.special or bool(needed.error)
            finding.opaque |= needed.opaque
            finding.doubtful |= needed.doubtful

    def _settle_doubts(self) -> None:
        """Decides, of all that cannot be pickled, what the receiver's own copy can stand for."""
        survey, theirs, verdicts = self.survey, self.terms.theirs, self.terms.verdicts
        judge = doubts.Judge(survey, snapshots.host.moment, self.shell.variables.doubts)
        self.doubts, questions = judge.doubts, Questions([], [])
        for number, finding in enumerate(survey.findings):
            is_proved = number in survey.intact and not finding.doubtful
            for address in theirs.twins.intersection(finding.unpicklables):
                if is_proved or self.orders.host_is_current:
                    verdicts[address] = judge.unchanged(survey.twins[address])
                else:
                    questions.unpicklables.append(address)
            is_there = number in self.same_place and theirs.digests[number] == UNFINISHED
            if finding.error and is_there and not finding.special:
                if self.orders.host_is_current:
                    self.in_place.add(number)
                else:
                    questions.deep_roots.append(number)

        self.link.send(questions)
        ours = [doubts.inspect(survey, survey.twins[address]) for address in questions.unpicklables]
        deep = [doubts.inspect_deep(survey, self.roots[n].value) for n in questions.deep_roots]
        answers = iter(self.receive())
        for address, seen, answer in zip(questions.unpicklables, ours, answers, strict=False):
            answer = answer if seen.regions <= theirs.regions else None
            verdicts[address] = judge.compare(survey.twins[address], seen, answer)
        for number, seen, answer in zip(questions.deep_roots, deep, answers, strict=False):
            if seen.digest and seen.digest == answer and not seen.has_hidden_state:
                self.in_place.add(number)

    def _needs_a_probe(self, number: int) -> bool:
        finding = self.survey.findings[number]
        if number in self.survey.intact:
            return finding.doubtful
        return finding.special or finding.opaque or bool(finding.error)

    def _refill(self) -> None:
        """Takes released values out of the user's modules, where a blank was before them."""
        numbers = {id(root.value): number for number, root in enumerate(self.roots)}
        found = self.terms.refills

        def why_released(value: object) -> str | None:
            number = numbers.get(id(value))
            if type(value) in SIMPLE or (number is not None and number not in self._needy):
                return None
            return self.prober.probe(value, Fate(resident=True)).released

        if not self._needy:
            return
        for number, root in enumerate(self.roots):  # first, since a module may share what is kept
            if self._is_named_in_keep(root) and number in self._needy:
                self.prober.probe(root.value, Fate(keep=True))
        for scope in self.scopes.values():
            if isinstance(scope, ModuleGlobals):
                refills.Search(found, scope.holder, why_released, self.prober.forget_losses).run()
        for scope_name, scope in self.scopes.items():
            for name, blank in found.edits.get(id(scope.holder), {}).items():
                self._rebind((scope_name, name), blank)

    def _rebind(self, key: Key, value: object) -> None:
        for root in self.roots:
            if key in root.keys:
                root.keys.remove(key)
        if value is not refills.ABSENT:
            self.roots.append(root := Root(value, [key]))
            self.load_order[id(root)] = _precedence(value), 0
            self.survey.visit(value)

    def _is_named_in_keep(self, root: Root) -> bool:
        return any(scope == NOTEBOOK and name in self.orders.keep for scope, name in root.keys)

    def _globals_bound_to(self, root: Root) -> list[tuple[str, Hashable]]:
        scopes = ((self.scopes[scope], name) for scope, name in root.keys)
        return [(scope.name, name) for scope, name in scopes if isinstance(scope, ModuleGlobals)]

    def _first_fate(self, root: Root) -> Fate:
        orders, keys = self.orders, root.keys
        is_loggings = any(scope == EXTRAS and log_handlers.is_key(name) for scope, name in keys)
        return Fate(
            keep=self._is_named_in_keep(root),
            resident=is_loggings or bool(self._globals_bound_to(root)),
            last=not orders.last.isdisjoint(keys),
            needs_the_old_context_gone=not orders.last.isdisjoint(keys),
            released=next((orders.dropped[key] for key in keys if key in orders.dropped), None),
        )

    def _decide(self) -> None:
        self.fates = fates = [Fate(), *map(self._first_fate, self.roots[1:])]
        # Whatever kept and resident roots hold is kept for all who share it, so they go first.
        numbers = range(1, len(fates))
        for number in sorted(numbers, key=lambda n: (not fates[n].keep, not fates[n].resident)):
            root, fate = self.roots[number], fates[number]
            if number in self.in_place or number not in self._needy:
                continue
            self.prober.probe(root.value, fate, self.label_of(number))
            bound = self._globals_bound_to(root)
            is_set_up = any(first_values.was_made_by_import(*place) for place in bound)
            if is_set_up and fate.moved_to and not fate.released:
                fate.stays_on_device, fate.moved_to = True, None
                self.prober.probe(root.value, fate, self.label_of(number))

    def label_of(self, number: int) -> str | None:
        """What reports call a root. None if it is not for the user to know of."""
        labels = (self.scopes[scope].label(name) for scope, name in self.roots[number].keys)
        return next(filter(None, labels), None)

    def _pack_each(self, numbers: list[int]) -> None:
        for number in numbers:
            value, fate = self.roots[number].value, self.fates[number]
            self.prober.pack(self.packer, value, fate, self.label_of(number))

    def _pack(self) -> bool:
        """False if a root failed or turned out to come last: it has spoilt the shared memo."""
        fates = self.fates
        going = [
            n for n in range(1, len(fates)) if n not in self.in_place and not fates[n].released
        ]
        going.sort(key=lambda n: (not fates[n].keep, self.load_order[id(self.roots[n])]))
        self.first = [number for number in going if not fates[number].last]
        self.last = [number for number in going if fates[number].last]
        self.packer = Packer(self.terms)
        self._walkers.append(self.packer)
        self._pack_each(self.first)
        if any(fates[number].released or fates[number].last for number in self.first):
            return False
        self.packer.pack(list(self.packer.classes), Fate())
        self.first_classes = list(self.packer.classes)
        self._first_pieces = len(self.packer.pieces)
        self._pack_each(self.last)
        return not any(fates[number].released for number in self.last)

    @functools.cached_property
    def _pickled(self) -> Container[int]:
        pickled: dict[int, object] = self.packer.memo.copy()
        return pickled

    def is_carried(self, obj: object) -> bool:
        return id(obj) in self._pickled or self.survey.ledger.reference(obj) is not None

    def fate_of(self, key: Key) -> Fate | None:
        return next((f for r, f in zip(self.roots, self.fates, strict=True) if key in r.keys), None)

    def _bindings(self) -> dict[str, dict[Hashable, int]]:
        bindings: dict[str, dict[Hashable, int]] = {name: {} for name in self.scopes}
        for number, (root, fate) in enumerate(zip(self.roots, self.fates, strict=True)):
            for scope, name in root.keys:
                if not fate.released:
                    bindings[scope][name] = number
        return bindings

    def deliver(self, progress: Callable[[int, int], None]) -> None:
        """Sends it all, and returns once the receiver has loaded it. Sets `copied`, in bytes."""
        packer, link, patches = self.packer, self.link, self.patches
        keys = [r.key if r.key in self._compared else None for r in packer.regions]
        going = {number: self.fates[number] for number in (*self.first, *self.last)}
        link.send(
            Manifest(
                self._bindings(),
                self.in_place,
                self.survey.intact,
                self.first,
                self.last,
                [
                    (key, r.size, () if key else r.recipe)
                    for key, r in zip(keys, packer.regions, strict=True)
                ],
                patches,
                len(packer.buffers),
                len(packer.descriptors),
                packer.twins,
                {
                    module
                    for number, fate in going.items()
                    for module, _ in self._globals_bound_to(self.roots[number])
                    if fate.stays_on_device
                },
                {n for n, fate in going.items() if any(map(has_unknown_pickling, fate.hooked))},
                {
                    n
                    for n, fate in going.items()
                    if fate.needs_the_old_context_gone and not fate.keep
                },
            )
        )
        self.receive()  # it has made room
        new = ((r.address, r.size) for key, r in zip(keys, packer.regions, strict=True) if not key)
        spans = patches + pack_spans(new)
        buffers = [buffer.raw() for buffer in packer.buffers]
        self.copied = sum(span_sizes(spans)) + sum(map(len, (*buffers, *packer.pieces)))
        done = 0

        def advance(size: int) -> None:
            nonlocal done
            done += size
            progress(done, self.copied)

        link.send_memory(spans, advance)
        for buffer in buffers:
            link.send_bytes(buffer)
        link.send_descriptors(packer.descriptors)
        link.send_bytes(*packer.pieces[: self._first_pieces])
        link.send_bytes(*packer.pieces[self._first_pieces :])
        self.receive()

    def close(self) -> None:
        """Lets go of every object, so that a carry that came to nothing keeps nothing alive."""
        for walker in self._walkers:
            walker.forget()
        vars(self).clear()
