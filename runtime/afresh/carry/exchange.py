"""The first part of sending a carry: finding the difference between the two heaps.

Both ends take a census. Native objects are then compared by what they pickle as, and bulk memory
in chunks.
"""

import contextlib
import struct
import sys
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

from afresh import _native
from afresh.carry import messages, state, verdicts
from afresh.carry.messages import Layout
from afresh.carry.modules import Imports
from afresh.carry.namespace import Namespace, Scope
from afresh.carry.orders import Guard, Orders
from afresh.carry.process_state import ProcessState
from afresh.carry.scopes import (
    EXTRAS,
    ClassAttributes,
    ModuleGlobals,
    Root,
    find_roots,
    find_scopes,
)
from afresh.pickling import exams, spares
from afresh.pickling.census import Heap, pack_addresses
from afresh.pickling.exams import Doubts, Examiner
from afresh.pickling.names import Names
from afresh.pickling.packer import Terms
from afresh.pickling.regions import Memory
from afresh.pickling.walker import deep_recursion
from afresh.plugins import waiting
from afresh.process import snapshots
from afresh.process.link import Helper, Link, pack_spans
from afresh.util.modules import globals_of

_NOT_TO_BE_AWAITED = 2


@dataclass
class Comparison:
    scopes: dict[str, Scope]
    roots: list[Root]  # by their numbers, from 1
    heap: Heap
    terms: Terms
    patches: bytes = b""  # the spans of memory that both have, and that differ
    doubts: Doubts = field(default_factory=dict)


@contextlib.contextmanager
def compared(namespace: Namespace, link: Helper, orders: Orders) -> Iterator[Comparison]:
    """Afterwards it lets go of every object, or a carry that came to nothing would keep them."""
    guard, names = orders.guard or Guard(), Names()
    _open(link, orders)
    classes = [cls for cls in names.list_user_classes() if _native.age(cls) == _native.AGE_HOST]
    scopes = find_scopes(namespace, names, classes)
    scopes |= state.scopes_to_send() | {EXTRAS: Scope(dict(orders.extras))}
    roots, heap = [Root(None), *find_roots(scopes)], Heap(names)
    terms = None
    try:
        with guard:  # while the receiver does its imports
            heap.walk(namespace.fixtures(), classes, [root.value for root in roots])
        layout = link.expect(Layout)
        heap.classifier.is_exact = layout.is_related
        memory = Memory(after_crash=orders.guard is not None)
        terms = Terms(heap.census, names, layout.holdings, layout.is_related, memory)
        terms.watch, terms.spares = guard.watch, spares.current() if orders.guard else {}
        terms.unhooked, terms.by_hooks = set(orders.unhooked), set(orders.by_hooks)
        terms.strangers = orders.strangers
        comparison = Comparison(scopes, roots, heap, terms)
        _compare_censuses(comparison, layout, link, orders)
        _replace_strangers(comparison, orders)
        _compare_natives(comparison, link, orders)
        _compare_memory(comparison, link)
        _drop_scopes_of_strange_classes(comparison)
        yield comparison
    finally:
        heap.census.clear()
        if terms:
            terms.forget()
        for root in roots:
            root.value = None
        for scope in scopes.values():
            scope.entries = {}


def _open(link: Helper, orders: Orders) -> None:
    is_trusted = orders.trust_host and _native.is_noting_births()
    opening = messages.Opening(
        process=ProcessState.capture(),
        imports=Imports.capture(),
        saved=state.save(),
        host_token=snapshots.host.token if is_trusted else "",
        stay_clean=orders.stay_clean,
    )
    names = _native.recorded_names()
    link.await_greeting()
    link.send(orders.job)
    link.send(opening)
    link.send_bytes(names)


def _compare_censuses(comparison: Comparison, layout: Layout, link: Link, orders: Orders) -> None:
    census = comparison.heap.census
    if layout.is_related:
        for module in map(sys.modules.get, layout.holdings.deferred_modules):
            for root in filter(census.flags, (module, globals_of(module))):
                census.mark(root, _native.ROW_AWAITED)
    while tally := link.receive_bytes():
        census.match(tally)
    link.send(messages.Summons(census.summon()))
    modules = comparison.terms.names.user_modules.values()  # which the census does not enter
    proved = layout.variables + pack_addresses(
        globals_of(module) for module in modules if _native.age(module) == _native.AGE_HOST
    )
    testimony, places = link.expect(messages.Testimony), link.receive_bytes()
    addresses = memoryview(places).cast("Q")
    for number, place in enumerate(array("Q", orders.last_places)[: len(addresses)]):
        if not (place or addresses[number]):
            addresses[number] = _NOT_TO_BE_AWAITED
    census.conclude(testimony.parts, places, proved)


def _replace_strangers(comparison: Comparison, orders: Orders) -> None:
    census = comparison.heap.census
    strangers = [census.at(reference) for reference in orders.strangers]
    # Wherever they are: in a library that is held back, their change would count for nothing.
    strangers += filter(census.flags, waiting.fulfilled())
    # A library that is imported last may have them from the user's module, and will ask for them.
    for root in comparison.roots:
        if (
            type(root.value) in (list, dict, tuple)
            and census.flags(root.value) & _native.ROW_AWAITED
        ):
            scopes = (comparison.scopes[scope] for scope, _ in root.keys)
            strangers += [root.value] * any(isinstance(scope, ModuleGlobals) for scope in scopes)
    if comparison.terms.memory.after_crash:
        spans = struct.iter_unpack("QQ", census.memory())
        strangers += [census.lender(*s) for s in spans if comparison.terms.memory.is_lost(*s)]
    census.replace(strangers)


def _compare_natives(comparison: Comparison, link: Link, orders: Orders) -> None:
    terms, census = comparison.terms, comparison.heap.census
    examinees = census.examinees()
    examiner = Examiner(census, terms.names, terms.memory)
    examiner.watch = terms.watch
    try:
        with orders.guard or Guard(), deep_recursion():
            keepers = verdicts.find_keepers(examinees, examiner)
            by_hooks = set(map(id, keepers.values()))
            examinees = list({id(obj): obj for obj in (*examinees, *keepers.values())}.values())
            asked = {id(obj) for obj in examinees if verdicts.is_to_be_compared(obj, census)}
            link.send(messages.Questions(array("Q", asked).tobytes(), by_hooks))
            found = [
                examiner.examine(obj, with_digest=id(obj) in asked, by_hooks=id(obj) in by_hooks)
                for obj in examinees
            ]
    finally:
        examiner.forget()
    ours = [exam for exam in found if exam and not (exam.by_hooks and exam.is_unpicklable)]
    # A keeper that can be read answers for its handles.
    read = {id(exam.obj) for exam in ours}
    ours = [e for e in ours if id(e.obj) not in keepers or id(keepers[id(e.obj)]) not in read]
    answers = link.expect(messages.Answers)
    regions = exams.regions_of(ours)
    terms.shared = answers.regions & regions.keys()
    for region in regions.values():
        terms.memory.add(region)
    judge = verdicts.Judge(
        terms, snapshots.host.moment, orders.doubts, is_current=orders.host_is_current
    )
    for exam in ours:
        judge.hear(exam, answers.digests.get(id(exam.obj)), was_compared=id(exam.obj) in asked)
    judge.conclude()
    comparison.doubts = judge.doubts


def _compare_memory(comparison: Comparison, link: Link) -> None:
    terms = comparison.terms
    shared = (region for key, region in terms.memory.regions.items() if key in terms.shared)
    spans = terms.census.memory() + pack_spans((region.address, region.size) for region in shared)
    suspects = _native.suspect_spans(spans)
    if snapshots.host.is_parent and not _native.children():
        suspects = _native.unshared_spans(suspects)
    link.send(messages.SuspectMemory(suspects))
    ours = _native.hash_spans(suspects)
    comparison.patches = _native.differing_spans(
        suspects, ours, link.expect(messages.Hashes).chunks
    )


def _drop_scopes_of_strange_classes(comparison: Comparison) -> None:
    """A class that the receiver turns out to lack goes by value, with its attributes."""
    census, scopes = comparison.heap.census, comparison.scopes
    strange = {
        name
        for name, scope in scopes.items()
        if isinstance(scope, ClassAttributes) and not census.flags(scope.holder) & _native.ROW_TWIN
    }
    for name in strange:
        del scopes[name]
    for root in comparison.roots if strange else ():
        root.keys = [key for key in root.keys if key[0] not in strange]
    comparison.roots[1:] = [root for root in comparison.roots[1:] if root.keys]
