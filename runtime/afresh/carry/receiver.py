"""The receiving end of a carry, in a fork of the host. messages.py draws the conversation."""

import fcntl
import gc
import importlib
import os
import sys
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NoReturn

from afresh import _native
from afresh.carry import messages, modules, state
from afresh.carry.finalizers import Superseded
from afresh.carry.importing import Importer
from afresh.carry.libraries import LIBRARIES
from afresh.carry.messages import Cargo, Manifest, Opening, Setback
from afresh.carry.namespace import Key, Namespace, Scope
from afresh.carry.scopes import EXTRAS, ModuleGlobals, find_roots, find_scopes
from afresh.pickling import exams, import_record
from afresh.pickling.at_hand import AtHand, Stranger
from afresh.pickling.census import Heap, pack_addresses
from afresh.pickling.file_guard import FileChangeError, FileGuard, Work
from afresh.pickling.loaders import Loader, PatientLoader
from afresh.pickling.names import Names
from afresh.pickling.packer import Holdings
from afresh.pickling.regions import Memory
from afresh.pickling.rehearsal import Stage, rehearse
from afresh.pickling.walker import deep_recursion, no_collections
from afresh.plugins import adapters
from afresh.process import snapshots, streams, writers
from afresh.process.link import Link, pack_spans
from afresh.util.errors import in_brief
from afresh.util.modules import ModuleNames

_ROWS_AT_ONCE = 4096  # of the census: few enough to stay in the cache, and in memory that is reused


@dataclass
class Pairs:
    """The receiver's objects, under the numbers by which the sender knows its own."""

    twins: dict[int, Any] = field(default_factory=dict)  # by reference
    copies: dict[int, Any] = field(default_factory=dict)  # by their places in the memo


def receive(
    namespace: Namespace, link: Link, host_extras: dict[Any, Any], pairs: Pairs | None = None
) -> "Receiver":
    """Brings this process up to date, except for what would make it unclean: see load_last.

    It takes over `host_extras`, which are this process's own values for the sender's extras.
    """
    receiver = Receiver(namespace, link)
    receiver.pairs = pairs
    for provider in state.providers():
        provider.forget()
    receiver._load_first(host_extras)
    receiver._let_go()
    link.send(messages.Loaded())
    return receiver


def setback_for(number: int, error: BaseException) -> Setback:
    refusal = error if isinstance(error, FileChangeError) else None
    strangers = error.references if isinstance(error, Stranger) else ()
    return Setback(in_brief(error), root=number, refusal=refusal, strangers=strangers)


class Receiver:
    def __init__(self, namespace: Namespace, link: Link) -> None:
        self.namespace = namespace
        self.link = link
        self.extras: dict[Any, Any] = {}
        self.problems: list[str] = []
        self.theirs = Holdings()
        self.files = FileGuard(Work.LOADING)
        self.deferred: list[str] = []  # the libraries to import last
        self.at_hand = AtHand()  # until all is loaded
        self.new_classes: list[type] = []
        self.pairs: Pairs | None = None  # to be filled, once all is loaded

    def _give_up(self, setback: Setback) -> NoReturn:
        """Without unwinding: half-loaded twins of the sender's objects must not be finalised."""
        try:
            self.link.send(setback)
            self.link.drain()
        finally:
            os._exit(0)

    def _check_clean(self, **step: Any) -> None:
        if self.stay_clean and snapshots.obstacle():
            self._give_up(Setback(None, **step))

    def _load_first(self, host_extras: dict[Any, Any]) -> None:
        try:
            with streams.silenced(), no_collections():
                self._exchange(host_extras)
                _native.unshare_recorded()  # while the sender decides
                self._take_delivery()
                self._load()
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException as error:
            self._give_up(Setback(in_brief(error)))

    def _exchange(self, host_extras: dict[Any, Any]) -> None:
        opening = self.link.expect(Opening)
        self.recorded_names = self.link.receive_bytes()
        _native.keep_recorded(True)
        self._import(opening)
        self._take_census(opening, host_extras)
        importlib.invalidate_caches()  # as the sender may have done. It is busy just now
        self._answer(self.link.expect(messages.Questions))
        suspects = self.link.expect(messages.SuspectMemory).spans
        self.link.send(messages.Hashes(_native.hash_spans(suspects)))

    def _import(self, opening: Opening) -> None:
        self.stay_clean = opening.stay_clean
        self.imports = opening.imports
        opening.process.restore()
        importer = Importer(
            opening.imports,
            check_clean=lambda name: self._check_clean(module=name),
            give_up=lambda name: self._give_up(Setback(None, module=name)),
        )
        importer.import_all()
        self.deferred = importer.deferred
        self.theirs.deferred_modules = set(self.deferred)
        self.theirs.missing_modules |= importer.failed
        with FileGuard(Work.IMPORTING):
            state.restore(opening.saved)
        opening.process.restore()  # imports may have changed it

    def _take_census(self, opening: Opening, host_extras: dict[Any, Any]) -> None:
        is_related = opening.host_token == snapshots.host.token and _native.is_noting_births()
        if not is_related:
            self.recorded_names.clear()
        names = Names()
        classes = names.list_user_classes() if is_related else []
        self.extras.update(host_extras)
        host_extras.clear()
        self.state_scopes = state.scopes_to_fill()
        self.scopes = find_scopes(self.namespace, names, classes)
        lasting = [*self.scopes.values(), Scope(self.extras)]  # unlike what providers make up
        self.scopes |= {**self.state_scopes, EXTRAS: Scope(self.extras), LIBRARIES: Scope({})}
        values = [root.value for root in find_roots(self.scopes)]
        stored = [value for scope in lasting for value in scope.entries.values()]
        self.fixtures = self.namespace.fixtures()
        self.heap = Heap(names, is_receiver=True)
        self.heap.walk(self.fixtures, classes, values)
        census = self.heap.census
        self.theirs.modules = ModuleNames()
        self.link.send(messages.Layout(is_related, self.theirs, pack_addresses(stored)))
        for first in range(0, len(census), _ROWS_AT_ONCE):
            if (tally := census.tally(first, _ROWS_AT_ONCE)) and is_related:
                self.link.send_bytes(tally)
        self.link.send_bytes()
        self.places = _native.resolve_names(self.recorded_names)
        # Their memory is about to be read and written.
        census.select(_native.ROW_BULK | _native.ROW_HELD_BACK, _native.ROW_BULK)
        summons = self.link.expect(messages.Summons)
        self.link.send(messages.Testimony(census.testify(summons.addresses)))
        self.link.send_bytes(self.places)
        self.stay_clean = self.stay_clean and not snapshots.obstacle()

    def _answer(self, questions: messages.Questions) -> None:
        examiner = exams.Examiner(self.heap.census, self.heap.names, Memory())
        with deep_recursion():
            asked = self.heap.census.objects(questions.addresses)
            found = (examiner.examine(obj, by_hooks=id(obj) in questions.keepers) for obj in asked)
            held = list(filter(None, found))
        examiner.forget()
        self.regions = exams.regions_of(held)
        digests = {id(exam.obj): exam.digest for exam in held}
        self.link.send(messages.Answers(digests, set(self.regions)))

    def _find_twins(self, references: list[int]) -> None:
        """Those that it has. Loading finds out whether any that it lacks is needed."""
        twins = self.at_hand.twins
        late = [reference for reference in references if reference > 0 and reference % 2]
        named = ((r, _native.named_object(self.places, r // 2)) for r in late)
        twins |= {r: obj for r, obj in named if obj is not None}
        twins |= {r: self.fixtures[~r] for r in references if r < 0}
        addresses = array("Q", (r for r in references if r > 0 and not r % 2)).tobytes()
        twins |= {id(obj): obj for obj in self.heap.census.objects(addresses)}
        self.lacking = [reference for reference in references if reference not in twins]

    def _take_delivery(self) -> Cargo:
        """Returns it as it lies here."""
        manifest = self.link.expect(Manifest)
        self.manifest, regions, new = manifest, [], []
        for key, size, recipe in manifest.regions:
            if key:
                regions.append((self.regions[key].owner, self.regions[key].address))
            else:
                regions.append(recipe[0](*recipe[1:]))
                new.append((regions[-1][1], size))
        self.at_hand = AtHand(regions, token=self.heap.census.token)
        self._find_twins(list(array("q", manifest.references)))
        if strangers := tuple(reference for reference in self.lacking if not reference % 2):
            self._give_up(Setback("some of its objects have gone", strangers=strangers))
        _native.want_huge_pages(new_memory := pack_spans(new))
        self.link.send(messages.RoomMade())
        patches = self._room_for_patches(manifest.patches)
        self.link.receive_memory(patches)
        self.link.receive_memory(new_memory)
        buffers = [self.link.receive_bytes() for _ in range(manifest.buffer_count)]
        for _ in range(manifest.descriptor_count):
            descriptor = self.link.receive_descriptor()
            self.at_hand.descriptors.append(descriptor)
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                snapshots.own_descriptors.add(descriptor)  # no snapshot may hold a writer
        self.loader = Loader(first_pickles := self.link.receive_bytes(), buffers)
        self.last_pickles = self.link.receive_bytes()
        views, descriptors = [memoryview(buffer) for buffer in buffers], self.at_hand.descriptors
        return Cargo(patches, new_memory, views, descriptors, [first_pickles], [self.last_pickles])

    def _room_for_patches(self, spans: bytes) -> bytes:
        return spans

    def _bind(self, number: int, value: Any) -> None:
        for scope, name in self.keys.get(number, ()):
            self.scopes[scope].bind(name, value)

    def _bind_what_is_here(self) -> None:
        manifest = self.manifest
        self.keys: dict[int, list[Key]] = {}
        last = set(manifest.last)
        for scope_name, bindings in manifest.bindings.items():
            if scope_name not in self.scopes:  # a module that no import made
                name = scope_name.removeprefix("module ")
                module = sys.modules.setdefault(name, ModuleType(name))
                self.scopes[scope_name] = ModuleGlobals(name, module)
            scope = self.scopes[scope_name]
            for name in scope.read():
                if name not in bindings or bindings[name] in last:
                    scope.unbind(name)
            for key, number in bindings.items():
                self.keys.setdefault(number, []).append((scope_name, key))
        for number, reference in manifest.in_place.items():
            self._bind(number, self.at_hand.twins[reference])

    def _put_in_order(self) -> None:
        for name, bindings in self.manifest.bindings.items():
            if self.scopes[name].is_ordered:
                self.scopes[name].put_in_order(bindings)

    def _begin_loading(self) -> None:
        self.superseded = Superseded(self.heap.census, self.manifest.outlived)
        if self.pairs:
            for kind in _native.ROW_USERS, _native.ROW_STOP:
                wanted = _native.ROW_TWIN | kind
                twins = self.heap.census.select(wanted | _native.ROW_FIXTURE, wanted)
                self.pairs.twins.update(zip(map(id, twins), twins, strict=True))
        self._bind_what_is_here()

    def _end_loading(self) -> None:
        with self.at_hand.in_use():
            self.new_classes = self.loader.load()
        self._put_in_order()
        self._restore_the_rest()

    def _load(self) -> None:
        manifest = self.manifest
        self._begin_loading()
        if not manifest.watched.isdisjoint(manifest.first):
            outcome = rehearse(self._rehearse_first)
            if outcome.refusal:  # any other failure may be for lack of a GPU, so it is tried anew
                self._give_up(setback_for(outcome.position, outcome.refusal))
        for number in manifest.first:
            self.link.send(messages.Loading(number))
            if error := self._load_root(number, self.loader):
                self._give_up(setback_for(number, error))
            self._check_clean(root=number)
        self.link.send(messages.Loading(None))
        self._end_loading()
        if manifest.last:
            self._prove_last()

    def _load_root(self, number: int, loader: Loader | PatientLoader) -> BaseException | None:
        self.files.take_refusal()
        try:
            with self.files, self.at_hand.in_use():
                self._bind(number, loader.load())
        except BaseException as error:
            return self.files.take_refusal() or error
        return self.files.take_refusal()

    def _restore_the_rest(self, *, is_final: bool = False) -> None:
        with self.files:
            for scope in self.state_scopes.values():
                self.problems += scope.provider.restore_objects(scope.entries, is_final=is_final)

    def _rehearse_first(self, stage: Stage) -> None:
        stage.begin(watch_files=True)
        for number in self.manifest.first:
            stage.reach(number)
            if self._load_root(number, self.loader):
                return

    def _rehearse_last(self, stage: Stage) -> list[Setback]:
        manifest = self.manifest
        has_libraries = self._import_deferred()  # one may fail for lack of a GPU
        stage.begin(watch_files=not manifest.watched.isdisjoint(manifest.last))
        if has_libraries and self.lacking:
            why = "its libraries lack some objects"
            return [Setback(why, strangers=tuple(self.lacking), last_places=self.places)]
        return [
            setback_for(number, error)
            for number, error in self._load_last(stage.reach).items()
            if isinstance(error, FileChangeError)
            or (has_libraries and number not in manifest.unprovable)
            if not isinstance(error, writers.StillWritten)
        ]

    def _prove_last(self) -> None:
        """In a fork, while the old context is still there to go back to."""
        outcome = rehearse(self._rehearse_last)
        number = outcome.position
        if outcome.refusal:
            self._give_up(setback_for(number, outcome.refusal))
        if outcome.ending and number and number not in self.manifest.unprovable:
            error, was_killed = f"its process {outcome.ending}", outcome.ending.was_killed
            self._give_up(Setback(error, root=number, may_be_chance=was_killed))
        if outcome.result:
            self._give_up(outcome.result[0])

    def _import_deferred(self) -> bool:
        with streams.silenced(), modules.logs_spared(self.deferred):
            failed = [name for name in self.deferred if not modules.import_library(name)]
        self.imports.attach_users()
        if self.lacking:
            self.places = _native.resolve_names(self.recorded_names)
            self._find_twins(self.lacking)
        return not failed

    def _load_last(self, announce: Callable[[int], object] = id) -> dict[int, BaseException]:
        failures = {}
        if self.manifest.last:
            self._restore_the_rest()
            loader = self.last_loader = PatientLoader(self.last_pickles, self.loader, self.files)
            for number in self.manifest.last:
                announce(number)
                if error := self._load_root(number, loader):
                    failures[number] = error
            self._put_in_order()
            if self.pairs:
                self.pairs.copies = loader.memo
        return failures

    def _let_go(self) -> None:
        """Frees what the carry has replaced. Anything still to be loaded keeps its references."""
        with self.superseded.unfinalised():
            for provider in state.providers():
                provider.let_go()
            self.heap.census.clear()
            self.regions.clear()
            self.at_hand.graveyard.clear()
            self.scopes[LIBRARIES].entries.clear()
            if not self.manifest.last:
                self._forget_twins()
            if gc.isenabled():  # what has been loaded grows old now, and not in each later fork
                gc.collect(1)

    def _forget_twins(self) -> None:
        if self.pairs:
            self.pairs.twins |= self.at_hand.twins
            self.pairs.copies = self.pairs.copies or self.loader.memo.copy()
        _native.keep_recorded(False)
        self.scopes[LIBRARIES].entries.clear()
        self.recorded_names, self.places, self.lacking = bytearray(), b"", []
        vars(self).pop("loader", None)
        if last_loader := vars(self).pop("last_loader", None):
            last_loader.close()
        self.last_pickles = bytearray()
        self._close_descriptors()

    def _close_descriptors(self) -> None:
        descriptors, self.at_hand = self.at_hand.descriptors, AtHand()
        for descriptor in descriptors:
            snapshots.own_descriptors.discard(descriptor)
            os.close(descriptor)

    def label(self, key: Key) -> str | None:
        return self.scopes[key[0]].label(key[1])

    def names_still_to_load(self) -> list[Key]:
        return [key for number in self.manifest.last for key in self.keys.get(number, ())]

    def load_last(self) -> dict[Key, str]:
        """Call once the old context has gone. Returns the names that could not be loaded."""
        self._import_deferred()
        failures = {number: in_brief(error) for number, error in self._load_last().items()}
        for number in failures:
            for _, package in (key for key in self.keys[number] if key[0] == LIBRARIES):
                self.problems.append(f"The changes inside {package} were lost: {failures[number]}.")
        self._restore_the_rest(is_final=True)
        for adapter in adapters.active():
            self.problems += adapter.finish()
        for name in self.manifest.modules_with_arrays:
            import_record.survey(sys.modules[name])
        self.abandon()
        for provider in state.providers():
            provider.let_go()
        return {key: why for number, why in failures.items() for key in self.keys[number]}

    def abandon(self) -> None:
        if hasattr(self, "loader"):
            with self.superseded.unfinalised():
                self._forget_twins()
