"""The middle part of sending a carry: each root's fate, and the pickles of those that have to go.

It talks to no one, and changes nothing but the comparison that it is given.
"""

from collections.abc import Hashable
from types import FunctionType, ModuleType

from afresh import _native
from afresh.carry import libraries
from afresh.carry.containers import Sparing
from afresh.carry.exchange import Comparison
from afresh.carry.libraries import LIBRARIES
from afresh.carry.messages import Cargo, Manifest
from afresh.carry.namespace import NOTEBOOK, Key, Scope
from afresh.carry.orders import Guard, Orders
from afresh.carry.plan import Plan
from afresh.carry.scopes import ModuleGlobals, Root
from afresh.pickling import first_values, refills
from afresh.pickling.names import SIMPLE
from afresh.pickling.packer import Fate, Packer
from afresh.pickling.probes import Prober
from afresh.pickling.walker import deep_recursion
from afresh.plugins import waiting
from afresh.process.link import pack_spans


def decide(comparison: Comparison, orders: Orders) -> Plan:
    decision = _Decision(comparison, orders)
    try:
        with orders.guard or Guard(), deep_recursion():
            decision.make()
        return decision.plan()
    except BaseException:
        decision.packer.forget()
        raise
    finally:
        decision.prober.forget()


def _precedence(value: object) -> int:
    """Loading an object may call the user's code, which needs its constants and its helpers."""
    cls = type(value)
    if cls in SIMPLE or issubclass(cls, ModuleType):
        return 0
    return 1 if cls is FunctionType else 2


class _Decision:
    def __init__(self, comparison: Comparison, orders: Orders) -> None:
        self.comparison = comparison
        self.terms = terms = comparison.terms
        self.census = terms.census
        self.orders = orders
        self.scopes = comparison.scopes
        self.roots = comparison.roots
        self.prober = Prober(terms)
        self.packer = Packer(terms)
        self.fates: list[Fate] = []
        self.in_place: list[int] = []  # roots that the receiver has already
        self.left: dict[str, str] = {}
        self.first: list[int] = []
        self.last: list[int] = []
        self.first_classes: list[type] = []
        self.first_pieces = 0

    def make(self) -> None:
        self._refill()
        self._decide()
        if self.terms.is_exact:
            self._add_libraries()
        if self.orders.event:
            self._spare_containers(Sparing(self.terms, self.prober, self.orders))
        retried = set()
        while not self._pack():
            # One failure may hide the next, so that each pass would find only one more.
            for number in (*self.first, *self.last):
                value, fate = self.roots[number].value, self.fates[number]
                if fate.loss and number not in retried:  # it may yet cross by its hooks
                    retried.add(number)
                    fate.loss = fate.released = None
                self.prober.probe(value, fate, self.label_of(number), is_thorough=True)

    def _is_needy(self, value: object) -> bool:
        return bool(self.census.flags(value) & _native.ROW_NEEDY)

    def _is_in_place(self, value: object) -> bool:
        flags = self.census.flags(value) & (
            _native.ROW_TWIN | _native.ROW_AWAITED | _native.ROW_LEADS
        )
        return flags == _native.ROW_TWIN

    def _add_libraries(self) -> None:
        changes = libraries.find_changes(self.comparison.heap, self.prober)
        self.left, self.scopes[LIBRARIES] = changes.left, Scope({})
        for package, effects in changes.by_package.items():
            self.roots.append(root := Root(effects, [(LIBRARIES, package)]))
            self.fates.append(fate := self._first_fate(root))
            fate.resident = fate.is_librarys = True
            self.prober.probe(effects, fate)

    def _refill(self) -> None:
        """Takes released values out of the user's modules, where a blank was before them."""
        found = self.terms.refills

        def why_released(value: object) -> str | None:
            if not (self._is_needy(value) or issubclass(type(value), type)):
                return None
            return self.prober.probe(value, Fate(resident=True)).released

        for root in self.roots:  # first, since a module may share what is kept
            if self._is_named_in_keep(root) and self._is_needy(root.value):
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
            self.roots.append(Root(value, [key]))

    def _is_named_in_keep(self, root: Root) -> bool:
        return any(scope == NOTEBOOK and name in self.orders.keep for scope, name in root.keys)

    def _globals_bound_to(self, root: Root) -> list[tuple[str, Hashable]]:
        scopes = ((self.scopes[scope], name) for scope, name in root.keys)
        return [(scope.name, name) for scope, name in scopes if isinstance(scope, ModuleGlobals)]

    def _first_fate(self, root: Root) -> Fate:
        orders, keys = self.orders, root.keys
        return Fate(
            keep=self._is_named_in_keep(root),
            resident=any(self.scopes[scope].is_resident for scope, _ in keys),
            last=not (orders.last.isdisjoint(keys) and orders.postponed.isdisjoint(keys)),
            needs_the_old_context_gone=not orders.last.isdisjoint(keys),
            released=next((orders.dropped[key] for key in keys if key in orders.dropped), None),
        )

    def _decide(self) -> None:
        self.fates = fates = [Fate(), *map(self._first_fate, self.roots[1:])]
        # Whatever kept and resident roots hold is kept for all who share it, so they go first.
        numbers = range(1, len(fates))
        for number in sorted(numbers, key=lambda n: (not fates[n].keep, not fates[n].resident)):
            root, fate = self.roots[number], fates[number]
            if not self._is_needy(root.value):
                continue
            self.prober.probe(root.value, fate, self.label_of(number))
            bound = self._globals_bound_to(root)
            is_set_up = any(first_values.was_made_by_import(*place) for place in bound)
            if is_set_up and fate.moved_to not in (None, waiting.MOVED_TO) and not fate.released:
                fate.stays_on_device, fate.moved_to = True, None
                self.prober.probe(root.value, fate, self.label_of(number))

    def _spare_containers(self, sparing: Sparing) -> None:
        for number, (root, fate) in enumerate(zip(self.roots, self.fates, strict=True)):
            if fate.loss and not (fate.keep or fate.resident):
                label = self.label_of(number)
                if label and any(scope == NOTEBOOK for scope, _ in root.keys):
                    self.fates[number] = sparing.attempt(root.value, fate, label)

    def label_of(self, number: int) -> str | None:
        return self.roots[number].label(self.scopes)

    def _pack_each(self, numbers: list[int]) -> None:
        for number in numbers:
            value, fate = self.roots[number].value, self.fates[number]
            self.prober.pack(self.packer, value, fate, self.label_of(number))

    def _pack(self) -> bool:
        """False if a root failed or turned out to come last: it has spoilt the shared memo."""
        fates = self.fates
        staying = (n for n in range(1, len(fates)) if not fates[n].released)
        self.in_place, going = [], list[int]()
        for number in staying:
            is_there = self._is_in_place(self.roots[number].value) and not fates[number].last
            (self.in_place if is_there else going).append(number)
        going.sort(
            key=lambda n: (
                fates[n].is_librarys,
                not fates[n].keep,
                _precedence(self.roots[n].value),
            )
        )
        self.first = [number for number in going if not fates[number].last]
        self.last = [number for number in going if fates[number].last]
        self.last.sort(key=lambda n: not self.orders.postponed.isdisjoint(self.roots[n].keys))
        self.packer.forget()
        self.packer = Packer(self.terms)
        self._pack_each(self.first)
        if any(fates[number].released or fates[number].last for number in self.first):
            return False
        self.packer.pack(list(self.packer.classes), Fate())
        self.first_classes = list(self.packer.classes)
        self.first_pieces = len(self.packer.pieces)
        self._pack_each(self.last)
        return not any(fates[number].released for number in self.last)

    def _bindings(self) -> dict[str, dict[Hashable, int]]:
        bindings: dict[str, dict[Hashable, int]] = {name: {} for name in self.scopes}
        for number, (root, fate) in enumerate(zip(self.roots, self.fates, strict=True)):
            for scope, name in root.keys:
                if not fate.released:
                    bindings[scope][name] = number
        for scope, bound in bindings.items():
            if self.scopes[scope].is_ordered:
                in_order = [name for name in list(self.scopes[scope].entries) if name in bound]
                bindings[scope] = dict.fromkeys(in_order, 0) | bound
        return bindings

    def _modules_with_arrays(self) -> set[str]:
        """Those whose arrays go back to a device."""
        roots = (
            root for root, fate in zip(self.roots, self.fates, strict=True) if fate.stays_on_device
        )
        return {module for root in roots for module, _ in self._globals_bound_to(root)}

    def _left(self) -> dict[str, str]:
        for root, fate in zip(self.roots, self.fates, strict=True):
            if fate.is_librarys and fate.released:
                self.left[str(root.keys[0][1])] = f"all its changes: {fate.released}"
        return self.left

    def plan(self) -> Plan:
        comparison, packer = self.comparison, self.packer
        regions: list[tuple[Hashable | None, int, tuple[object, ...]]] = []
        new_memory = []
        for region in packer.regions:
            if region.key in self.terms.shared:
                regions.append((region.key, region.size, ()))
            else:
                regions.append((None, region.size, region.recipe))
                new_memory.append((region.address, region.size))
        going = {number: self.fates[number] for number in (*self.first, *self.last)}
        in_place = {n: packer.guide.reference(self.roots[n].value) for n in self.in_place}
        manifest = Manifest(
            bindings=self._bindings(),
            in_place=in_place,
            first=self.first,
            last=self.last,
            regions=regions,
            patches=comparison.patches,
            buffer_count=len(packer.buffers),
            descriptor_count=len(packer.descriptors),
            references=packer.guide.references(),
            outlived=self.census.outlived(),
            modules_with_arrays=self._modules_with_arrays(),
            watched={number for number, fate in going.items() if fate.has_unknown_hooks},
            unprovable={number for number, fate in going.items() if fate.is_unprovable},
        )
        cargo = Cargo(
            patches=comparison.patches,
            new_memory=pack_spans(new_memory),
            buffers=[buffer.raw() for buffer in packer.buffers],
            descriptors=packer.descriptors,
            first_pickles=packer.pieces[: self.first_pieces],
            last_pickles=packer.pieces[self.first_pieces :],
        )
        return Plan(
            roots=self.roots,
            fates=self.fates,
            scopes=self.scopes,
            manifest=manifest,
            cargo=cargo,
            emptied=dict(self.terms.refills.reasons),
            left=self._left(),
            imported_last=self.terms.theirs.deferred_modules,
            doubts=comparison.doubts,
            new_classes=self.first_classes,
            _comparison=comparison,
            _packer=packer,
        )
