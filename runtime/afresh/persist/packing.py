"""Variables into blobs. Each is saved or left out by itself, and all share one pickler's memo."""

import contextlib
import datetime
import itertools
import platform
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import afresh
from afresh.persist import code, groups, links, scripts
from afresh.persist.blocks import Layout
from afresh.persist.description import Description, Root
from afresh.persist.pickler import GroupWriter, NeedsKeep, Occasion, Probe, Scout, Writer, is_code
from afresh.pickling.names import SIMPLE
from afresh.pickling.walker import Released, deep_recursion, no_collections
from afresh.plugins.transfer import Pickled
from afresh.plugins.waiting import Waiting
from afresh.util.errors import in_brief
from afresh.util.modules import globals_of, script_prefix

_IMMUTABLE = str, bytes, tuple, frozenset
_LISTS = list, tuple, set, frozenset


class _LeftOut(Exception):
    pass


@dataclass
class Packed:
    layout: Layout
    description: Description
    keepable: list[str]  # those among the left out
    moved: list[str]


def versions(packages: Iterable[str]) -> dict[str, str]:
    others = sorted(set(packages) - sys.stdlib_module_names - {"afresh"})
    found = {name: globals_of(sys.modules.get(name)).get("__version__") for name in others}
    return {name: str(version) for name, version in found.items() if isinstance(version, str)}


def _rank(value: Any) -> int:
    """Loading an instance may call its class's code, which needs the globals that it names."""
    items = value if type(value) in _LISTS else [value]
    if type(value) is dict:
        items = itertools.chain(value, value.values())
    if all(type(item) in SIMPLE for item in items) or issubclass(type(value), ModuleType):
        return 0
    return 1 if type(value) is FunctionType or is_code(value) else 2


class _Packing:
    def __init__(self, occasion: Occasion, values: dict[str, Any], keep: Collection[str]) -> None:
        self.occasion, self.keep = occasion, set(keep)
        self.registries = {
            f"{module}'s record of your classes": Pickled(reduced)
            for module, reduced in code.registries().items()
        }
        self.values = values | self.registries
        self.homes: dict[str, tuple[ModuleType, str]] = {}  # of the scripts' variables, by label
        self.late: dict[str, dict[int, tuple[int, Any]]] = {}  # each with the memo of all in it
        self.left_out: dict[str, str] = {}
        self.keepable: list[str] = []
        self.moved: list[str] = []

    @contextlib.contextmanager
    def _at_stake(self, *names: str) -> Iterator[None]:
        self.occasion.name = names[0]
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            why = f"it could not be pickled ({in_brief(error)})"
            for name in names:
                self.left_out[name] = f"it holds {error}" if isinstance(error, Released) else why
                self.keepable += [name] * (isinstance(error, NeedsKeep) and name not in self.homes)
                del self.values[name]
                self.late.pop(name, None)
            raise _LeftOut from None

    def _look_at(self, name: str, probe: Probe) -> None:
        probe.keep, probe.is_moved = name in self.keep, False
        with self._at_stake(name):
            probe.dump(self.values[name])

    def _add_script(self, file: str, module: ModuleType) -> list[str]:
        """Returns its variables' labels. %run has copied them, and one report of each is enough."""
        prefix, labels = script_prefix(file), []
        if f"{prefix}__file__" in self.homes:  # a namesake in another folder
            prefix = f"{file}'s "
        for name, value in scripts.variables_of(module, self.occasion.entries).items():
            is_copied = self.occasion.entries.get(name, self) is value
            if not (is_copied and name in self.left_out):
                labels.append(label := prefix + name)
                self.values[label], self.homes[label] = value, (module, name)
                self.keep |= {label} if is_copied and name in self.keep else set()
        return labels

    def survey(self) -> None:
        self._survey(list(self.values))
        added: set[str] = set()
        while files := [file for file in self.occasion.scripts_in_use if file not in added]:
            added.add(file := files[0])
            self._survey(self._add_script(file, self.occasion.scripts_in_use[file]))

    def _survey(self, names: list[str]) -> None:
        """What is kept comes first, so that other names for its parts are kept with it."""
        probe, is_new = Probe(self.occasion), True
        for name in sorted(names, key=lambda name: name not in self.keep):
            with contextlib.suppress(_LeftOut):
                self._look_at(name, probe)
                if probe.is_late and not is_new:  # its memo is to list this value alone
                    probe.forget()
                    self._look_at(name, probe := Probe(self.occasion))
                self.moved += [name] * probe.is_moved
                if probe.is_late:
                    self.late[name] = probe.memo.copy()
            # A later value would find the cause in the memo, and pass over it.
            if is_new := name in self.left_out or name in self.late or name in self.keep:
                probe.forget()
                probe = Probe(self.occasion)
        probe.forget()

    def _root(self, name: str, size: int) -> Root:
        value = self.values[name]
        cls = value.__class__ if type(value) is Waiting else type(value)
        is_import = issubclass(cls, ModuleType) or (
            is_code(value) and getattr(value, "__module__", "__main__") != "__main__"
        )
        is_unbound = name in self.registries or name in self.homes
        kind = "registry" if is_unbound else "import" if is_import else "variable"
        return Root(name, kind, cls.__name__, size)

    def _late_among(self, shared: dict[int, Any]) -> set[int]:
        late, scout = set(), Scout(self.occasion)
        for address, obj in shared.items():
            try:
                scout.dump(obj)
            except Released:
                late.add(address)
                scout.forget()
                scout = Scout(self.occasion)
        scout.forget()
        return late

    def _groups(self, written: set[int]) -> list[list[str]]:
        """Plain data ties no groups together. If two have it, it is added to `written`."""
        holders: dict[int, list[str]] = {}
        for name, memo in self.late.items():
            for address, (_, obj) in memo.items():
                if address not in written and type(obj) not in _IMMUTABLE and not is_code(obj):
                    holders.setdefault(address, []).append(name)
        shared = {a: self.late[names[0]][a][1] for a, names in holders.items() if len(names) > 1}
        ties = self._late_among(shared)
        found = groups.connected({name: ties & memo.keys() for name, memo in self.late.items()})
        group_of = {name: number for number, names in enumerate(found) for name in names}
        written.update(a for a in shared if len({group_of[name] for name in holders[a]}) > 1)
        return found

    def _stand_ins(self, names: list[str], layout: Layout, written: set[int]) -> dict[str, Any]:
        values = {name: self.values[name] for name in names}
        writer = GroupWriter(self.occasion, layout, written)
        writer.keep = any(name in self.keep for name in names)
        try:
            with self._at_stake(*names):
                writer.dump(values)
            return dict(groups.stand_ins(values, writer.stream, writer.outside))
        finally:
            writer.forget()

    def _in_order(self, writer: Writer) -> Iterator[tuple[str, Any]]:
        early = [entry for entry in self.values.items() if entry[0] not in self.late]
        yield from sorted(early, key=lambda entry: (_rank(entry[1]), entry[0] not in self.homes))
        written = set(writer.memo.copy()) if self.late else set()
        for names in self._groups(written):
            yield from self._stand_ins(names, writer.layout, written).items()

    def _write_links(self, writer: Writer) -> Iterator[Root]:
        """They come last, when a load has imported all that it will."""
        for link in links.roots(self.occasion.exports, self.occasion.entries, writer.memo.copy):
            writer.dump(link)
            writer.layout.end_variable()
            yield Root(link[0], "registry", type(link[1]).__name__, 0)

    def write(self, layout: Layout) -> list[Root]:
        writer, roots, before = Writer(self.occasion, layout, layout.write), [], 0
        lent: dict[int, int] = {}
        try:
            for name, value in self._in_order(writer):
                writer.keep = name in self.keep
                with self._at_stake(name):
                    writer.dump((name, value, *self.homes.get(name, ())))
                layout.end_variable()
                size, before = layout.size - before, layout.size
                if name in self.homes:  # the notebook's name for it is the one that is listed
                    lent[id(value)] = lent.get(id(value), 0) + size
                roots.append(
                    self._root(name, size + (name not in self.homes and lent.pop(id(value), 0)))
                )
            roots += self._write_links(writer)
        finally:
            writer.forget()
        return roots

    def pack(self) -> Packed:
        self.survey()
        while True:
            # The survey has passed over what is costly to read, and that may fail too.
            with contextlib.suppress(_LeftOut):
                roots = self.write(layout := Layout())
                break
        libraries = versions(self.occasion.packages)
        backend = getattr(globals_of(sys.modules.get("keras")).get("backend"), "backend", str)
        description = Description(
            afresh.__version__,
            platform.python_version(),
            datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            libraries,
            roots,
            self.left_out,
            code.folders_of_users_modules(),
            backend() if "keras" in libraries else "",
        )
        moved = [name for name in self.moved if name in self.values and name not in self.homes]
        return Packed(layout, description, self.keepable, moved)


def pack(
    entries: dict[str, Any],
    values: dict[str, Any],
    keep: Collection[str],
    tell: Callable[[str], object],
) -> Packed:
    """`values` are the variables among `entries`. `tell` hears often which is in hand."""
    occasion = Occasion(entries, tell)
    try:
        with deep_recursion(), no_collections():
            return _Packing(occasion, values, keep).pack()
    finally:
        occasion.census.clear()
