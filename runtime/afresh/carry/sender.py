"""The sending end of a carry.

The receiver is a fork of the host, so it has an older state of the same program, at the same
addresses. Both ends fingerprint their variables. Those that match stay as they are; the others are
pickled, with references to whatever the receiver already has. Bulk memory is compared in chunks and
patched in place. Nothing here changes the sender's own state, so it can always go on instead.
"""

import bisect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from afresh import _native, snapshots
from afresh.carry import session
from afresh.carry.link import Helper, pack_spans, span_sizes
from afresh.carry.messages import Layout, Manifest, Opening, Setback, SetbackError
from afresh.carry.names import Names
from afresh.carry.packer import Fate, Holdings, Packer, Terms
from afresh.carry.scopes import NOTEBOOK, Key, Root, find_roots, find_scopes, fixtures
from afresh.carry.survey import UNFINISHED, Region, Survey
from afresh.carry.walker import Released, deep_recursion, no_collections
from afresh.errors import summarise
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
    """What to carry. The last four grow as attempts meet setbacks."""

    purpose: str  # tells the receiver what to do afterwards
    extras: dict[Any, Any] = field(default_factory=dict)
    keep: frozenset[str] = frozenset()
    host_is_current: bool = False
    guard: Guard | None = None  # given after a crash
    stay_clean: bool = snapshots.ENABLED
    trust_host: bool = True
    last: set[Key] = field(default_factory=set)
    dropped: dict[Key, str] = field(default_factory=dict)


class Sender:
    def __init__(self, shell: ZMQInteractiveShell, link: Helper, orders: Orders) -> None:
        self.shell = shell
        self.link = link
        self.orders = orders
        self.guard = orders.guard or Guard()
        self.loading: int | None = None  # the root that the receiver last said it was loading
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
            session.imported_modules(),
            snapshots.host.token if orders.trust_host else "",
            orders.stay_clean,
        )
        self.link.await_greeting()
        self.link.send(orders.purpose)
        self.link.send(opening)
        self.names = Names(set())
        found = self.names.list_user_classes()  # while the receiver looks for its own
        layout: Layout = self.receive()
        self.names.fresh_modules = layout.fresh_modules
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
        self.terms = Terms(self.survey, theirs, orders.host_is_current, orders.guard is not None)
        self.patches = self._find_patches()
        with self.guard, deep_recursion():
            self._find_intact()
            self._disown_namesakes()
            self._decide()
            while not self._pack():
                pass

    def _pair_roots(self, roots: list[Root], layout: Layout) -> None:
        """Puts first, in the receiver's order, the roots it may have: by address, then by name."""
        self.load_order = {id(root): place for place, root in enumerate(roots)}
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
        digests, patched = self.terms.theirs.digests, set()
        starts = sorted(memoryview(self.patches).cast("Q")[::2])

        def is_patched(region: Region) -> bool:
            first = bisect.bisect_left(starts, region.address)
            return first < len(starts) and starts[first] < region.address + region.size

        for number, finding in enumerate(findings[1:], 1):
            for needed in finding.needs:
                finding.special |= findings[needed].special or bool(findings[needed].error)
                finding.opaque |= findings[needed].opaque
                finding.doubtful |= findings[needed].doubtful
            if number >= len(digests) or finding.digest != digests[number]:
                continue
            if finding.special or finding.error or not intact.issuperset(finding.needs):
                continue
            owners = [region.owner for region in finding.regions if is_patched(region)]
            if any(owner is not self.roots[number].value for owner in owners):
                continue
            if owners:
                patched.add(number)
            if finding.opaque or patched.isdisjoint(finding.needs):  # the opaque cannot be rebuilt
                intact.add(number)

    def _disown_namesakes(self) -> None:
        """An unpicklable at the same address may be a later object. The same name must hold it."""
        if self.orders.host_is_current:
            return
        theirs = self.terms.theirs
        for number, (root, finding) in enumerate(
            zip(self.roots, self.survey.findings, strict=True)
        ):
            if number in self.survey.intact and not finding.doubtful:
                continue
            for key in finding.unpicklables:
                is_seen = theirs.unpicklables.get(key) is not None
                if not is_seen and set(root.keys).isdisjoint(theirs.holders.get(key, ())):
                    theirs.unpicklables.pop(key, None)

    def _decide(self) -> None:
        orders, findings, intact = self.orders, self.survey.findings, self.survey.intact
        digests = self.terms.theirs.digests
        self.fates = [Fate() for _ in self.roots]
        self.in_place: set[int] = set()
        for number in range(1, len(findings)):
            keys, fate = self.roots[number].keys, self.fates[number]
            fate.keep = any(scope == NOTEBOOK and name in orders.keep for scope, name in keys)
            fate.last = not orders.last.isdisjoint(keys)
            fate.released = next((orders.dropped[k] for k in keys if k in orders.dropped), None)

        # Kept roots first: whatever they hold is kept for all who share it.
        for number in sorted(range(1, len(findings)), key=lambda n: not self.fates[n].keep):
            finding, fate = findings[number], self.fates[number]
            is_there = number in self.same_place and digests[number] == UNFINISHED
            if finding.error and is_there and not finding.special:
                fate.stale = not orders.host_is_current
                self.in_place.add(number)
            elif finding.doubtful if number in intact else finding.special or finding.opaque:
                rehearsal = Packer(self.terms, rehearsal=True)
                self._try_to_pack(rehearsal, number)
                rehearsal.forget()
        self.in_place |= {number for number in intact if not self.fates[number].released}

    def _try_to_pack(self, packer: Packer, number: int) -> None:
        fate = self.fates[number]
        try:
            if not fate.released:
                packer.pack(self.roots[number].value, fate)
        except Released as what:
            fate.released = f"it holds {what}"
        except MemoryError:
            raise
        except RecursionError:
            fate.released = "it is nested too deeply to be pickled"
        except Exception as error:
            fate.released = f"it could not be pickled ({summarise(error)})"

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
        for number in self.first:
            self._try_to_pack(self.packer, number)
        if any(fates[number].released or fates[number].last for number in self.first):
            return False
        self.packer.pack(list(self.packer.classes), Fate())
        self.first_classes = list(self.packer.classes)
        for number in self.last:
            self._try_to_pack(self.packer, number)
        return not any(fates[number].released for number in self.last)

    def fate_of(self, key: Key) -> Fate | None:
        return next((f for r, f in zip(self.roots, self.fates, strict=True) if key in r.keys), None)

    def _bindings(self) -> tuple[dict[str, dict[Hashable, int]], set[Key]]:
        bindings: dict[str, dict[Hashable, int]] = {name: {} for name in self.scopes}
        left_alone = set()
        fresh = {f"module {name}" for name in self.names.fresh_modules}
        for number, (root, fate) in enumerate(zip(self.roots, self.fates, strict=True)):
            for scope, name in root.keys:
                if not fate.released:
                    bindings[scope][name] = number
                elif scope in fresh:  # importing the module again has made another
                    left_alone.add((scope, name))
        return bindings, left_alone

    def deliver(self, progress: Callable[[int, int], None]) -> None:
        """Sends it all, and returns once the receiver has loaded it. Sets `copied`, in bytes."""
        packer, link, patches = self.packer, self.link, self.patches
        keys = [r.key if r.key in self._compared else None for r in packer.regions]
        bindings, self.left_alone = self._bindings()
        link.send(
            Manifest(
                bindings,
                self.in_place,
                self.survey.intact,
                self.left_alone,
                self.first,
                self.last,
                [
                    (key, r.size, () if key else r.recipe)
                    for key, r in zip(keys, packer.regions, strict=True)
                ],
                patches,
                len(packer.buffers),
                packer.unpicklables,
                rehearse_last=any(self.fates[number].keep for number in self.last),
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
        link.send_bytes(*packer.pieces)
        self.receive()

    def close(self) -> None:
        """Lets go of every object, so that a carry that came to nothing keeps nothing alive."""
        for walker in self._walkers:
            walker.forget()
        vars(self).clear()
