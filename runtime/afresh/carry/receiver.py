"""The receiving end of a carry, in a fork of the host. sender.py describes the exchange."""

import importlib
import io
import os
import pickle
import sys
from types import ModuleType
from typing import Any, NoReturn

from afresh import _native, adapters, snapshots, streams
from afresh.carry import session
from afresh.carry.link import Link, pack_spans
from afresh.carry.messages import Layout, Manifest, Opening, Setback
from afresh.carry.names import Names, globals_of, simple_state
from afresh.carry.packer import Holdings, at_hand
from afresh.carry.scopes import Key, Root, Scope, find_roots, find_scopes, fixtures
from afresh.carry.superseded import Superseded
from afresh.carry.survey import Survey
from afresh.carry.walker import deep_recursion, no_collections, witness
from afresh.errors import summarise
from afresh.shell import ZMQInteractiveShell


class Loader(pickle.Unpickler):
    def __init__(self, data: bytearray, buffers: list[bytearray], survey: Survey) -> None:
        super().__init__(io.BytesIO(data), buffers=buffers)
        self.survey = survey

    def persistent_load(self, place: int) -> Any:
        return self.survey.at(place)


class Receiver:
    def __init__(self, shell: ZMQInteractiveShell, link: Link) -> None:
        self.shell = shell
        self.link = link
        self.extras: dict[Any, Any] = {}
        self.problems: list[str] = []
        self.theirs = Holdings()
        self.deferred: dict[str, str | None] = {}
        self.awaiting_import: dict[str, Scope] = {}  # stand-ins for the user's deferred modules

    def _give_up(self, setback: Setback) -> NoReturn:
        """Without unwinding: half-loaded twins of the sender's objects must not be finalised."""
        try:
            self.link.send(setback)
            while True:
                self.link.receive_bytes()
        finally:
            os._exit(0)

    def _check_clean(self, **step: Any) -> None:
        if self.stay_clean and snapshots.obstacle():
            self._give_up(Setback(None, **step))

    def load_first(self, host_extras: dict[Any, Any]) -> None:
        """Brings this process up to date, except for what has to come last."""
        try:
            with streams.silenced(), no_collections():
                opening: Opening = self.link.receive()
                fresh_modules = self._import(opening)
                with deep_recursion():
                    self._survey(
                        fresh_modules, opening.host_token == snapshots.host.token, host_extras
                    )
                self.link.send(_native.hash_spans(self.link.receive()))
                self._take_delivery()
                self._load()
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException as error:
            self._give_up(Setback(summarise(error)))

    def _import(self, opening: Opening) -> set[str]:
        self.stay_clean, self.session = opening.stay_clean, opening.session
        opening.process.restore()
        importlib.invalidate_caches()
        for name in sys.modules.keys() - opening.modules.keys():
            if session.is_users_import(name, sys.modules[name]):
                del sys.modules[name]  # as the user did, to import its file afresh
        missing = {name: file for name, file in opening.modules.items() if name not in sys.modules}
        for name, file in missing.items():
            if adapters.package_of(name) in opening.session.late_packages:
                self.deferred[name] = file
            elif name not in sys.modules:
                self._import_one(name, file)
                self._check_clean(module=name)
        self.deferred = {
            name: file for name, file in self.deferred.items() if name not in sys.modules
        }
        self.theirs.deferred_modules = set(self.deferred)
        opening.session.restore(self.shell)
        opening.process.restore()  # imports may have changed it
        return set(missing) if opening.host_token == snapshots.host.token else set(opening.modules)

    def _import_one(self, name: str, file: str | None) -> None:
        try:
            session.import_again(name, file)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            self.theirs.missing_modules[name] = summarise(error)

    def _survey(self, fresh_modules: set[str], related: bool, host_extras: dict[Any, Any]) -> None:
        names = Names(fresh_modules)
        classes = {
            name: cls
            for name, cls in names.find_user_classes().items()
            if related or cls.__module__ in fresh_modules
        }
        names.classes.update(classes)
        self.extras.update(host_extras | self.shell.kernel.comm_manager.loose_values())
        host_extras.clear()
        self.scopes = find_scopes(self.shell, names, classes, self.extras)
        roots = find_roots(self.scopes)
        listed = [(id(root.value) if related else None, root.keys[0]) for root in roots]
        self.link.send(Layout(fresh_modules, set(classes), listed))

        paired: list[int] = self.link.receive()
        others = sorted(set(range(len(roots))).difference(paired))
        self.roots = [Root(None), *(roots[index] for index in (*paired, *others))]
        self.survey = survey = Survey(names, fixtures(self.shell))
        for root in self.roots[1:]:
            survey.visit(root.value)

        theirs = self.theirs
        theirs.digests = [finding.digest for finding in survey.findings[: 1 + len(paired)]]
        theirs.classes = set(names.classes if related else classes)
        theirs.modules = {name for name in list(sys.modules) if "." not in name}
        if related:
            theirs.regions = set(survey.regions)
            theirs.unpicklables = {key: witness(obj) for key, obj in survey.unpicklables.items()}
            theirs.holders = {
                key: root.keys
                for root, finding in zip(self.roots, survey.findings, strict=True)
                for key in finding.unpicklables
            }
        for module, name in self.link.receive():
            found = globals_of(sys.modules.get(module)).get(name)
            theirs.library_objects[module, name] = None if found is None else simple_state(found)
        self.link.send(theirs)
        self.stay_clean = self.stay_clean and not snapshots.obstacle()

    def _take_delivery(self) -> None:
        manifest: Manifest = self.link.receive()
        self.manifest, regions, new = manifest, [], []
        for key, size, recipe in manifest.regions:
            if key:
                regions.append((self.survey.regions[key].owner, self.survey.regions[key].address))
            else:
                regions.append(recipe[0](*recipe[1:]))
                new.append((regions[-1][1], size))
        at_hand.regions, at_hand.classes = regions, self.survey.names.classes
        at_hand.unpicklables = self.survey.unpicklables
        self.link.send(None)
        self.link.receive_memory(manifest.patches + pack_spans(new))
        buffers = [self.link.receive_bytes() for _ in range(manifest.buffer_count)]
        self.loader = Loader(self.link.receive_bytes(), buffers, self.survey)

    def _bind(self, number: int, value: Any) -> None:
        for scope, name in self.keys.get(number, ()):
            self.scopes[scope].bind(name, value)

    def _absent_module(self, name: str) -> Scope:
        """One of the user's that is yet to be imported, or that no import made."""
        if name in self.deferred:
            return self.awaiting_import.setdefault(name, Scope({}, f"{name}."))
        return Scope(vars(sys.modules.setdefault(name, ModuleType(name))), f"{name}.")

    def _load(self) -> None:
        manifest = self.manifest
        self.superseded = Superseded(self.survey, manifest)
        self.keys: dict[int, list[Key]] = {}
        last = set(manifest.last)
        for scope_name, bindings in manifest.bindings.items():
            if scope_name not in self.scopes:
                self.scopes[scope_name] = self._absent_module(scope_name.removeprefix("module "))
            scope = self.scopes[scope_name]
            for name in scope.read():
                is_gone = name not in bindings or bindings[name] in last
                if is_gone and (scope_name, name) not in manifest.left_alone:
                    scope.unbind(name)
            for name, number in bindings.items():
                self.keys.setdefault(number, []).append((scope_name, name))
        for number in manifest.in_place - {0}:
            self._bind(number, self.roots[number].value)
        for number in manifest.first:
            self.link.send(number)
            try:
                self._bind(number, self.loader.load())
            except BaseException as error:
                self._give_up(Setback(summarise(error), root=number))
            self._check_clean(root=number)
        self.link.send(0)
        self.classes: list[type] = self.loader.load()
        self.problems += session.restore_loose_values(self.shell, self.extras)
        if manifest.rehearse_last:
            self._rehearse_last()

    def _rehearse_last(self) -> None:
        """Proves in a fork, without the GPU, that kept objects load, while the old ones exist."""
        pid = os.fork()
        if pid == 0:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            os.environ["JAX_PLATFORMS"] = "cpu"
            failures = self._load_last(announce=True)
            for number, error in list(failures.items())[:1]:
                self.link.send(Setback(error, root=number))
            os._exit(bool(failures))
        if os.waitpid(pid, 0)[1] != 0:
            os._exit(1)

    def _move_into(self, module: str, stand_in: Scope) -> None:
        carried, stand_in.entries = stand_in.entries, globals_of(sys.modules.get(module))
        for name in stand_in.read():
            if (f"module {module}", name) not in self.manifest.left_alone:
                stand_in.unbind(name)
        stand_in.entries.update(carried)

    def _load_last(self, *, announce: bool = False) -> dict[int, str]:
        with streams.silenced():
            for name, file in self.deferred.items():
                if name not in sys.modules:
                    self._import_one(name, file)
        while self.awaiting_import:
            self._move_into(*self.awaiting_import.popitem())
        self.problems += session.restore_loose_values(self.shell, self.extras)
        for done, number in enumerate(self.manifest.last):
            if announce:
                self.link.send(number)
            try:
                self._bind(number, self.loader.load())
            except Exception as error:  # the later pickles refer into this one
                return dict.fromkeys(self.manifest.last[done:], summarise(error))
        return {}

    def let_go(self) -> None:
        """Frees what the carry has replaced. Anything still to be loaded keeps its references."""
        with self.superseded.unfinalised():
            self.session.hide_again(self.shell)
            self.roots.clear()
            if not self.manifest.last:
                self._forget_survey()

    def _forget_survey(self) -> None:
        self.survey.forget()
        vars(self).pop("loader", None)
        at_hand.regions, at_hand.classes, at_hand.unpicklables = [], {}, {}

    def names_still_to_load(self) -> list[Key]:
        return [key for number in self.manifest.last for key in self.keys[number]]

    def load_last(self) -> dict[Key, str]:
        """Call once the old context has gone. Returns the names that could not be loaded."""
        failures = self._load_last()
        self.problems += session.restore_loose_values(self.shell, self.extras)
        for adapter in adapters.active():
            self.problems += adapter.finish()
        self.abandon()
        self.session.hide_again(self.shell)
        return {key: why for number, why in failures.items() for key in self.keys[number]}

    def abandon(self) -> None:
        if hasattr(self, "loader"):
            with self.superseded.unfinalised():
                self._forget_survey()
