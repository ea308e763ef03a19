"""The searches that C does without writing to any object, beside Python's own answers."""

import gc
import io
import json
import random
import sys
import types
import weakref

from afresh import _native
from afresh.pickling.census import Heap
from afresh.pickling.names import Names
from afresh.util.modules import ModuleNames, unusual_modules


def test_tracked_instances_are_found_in_every_generation():
    class Text(io.StringIO):
        pass

    old = io.StringIO()
    gc.collect()
    middling = Text()
    gc.collect(0)
    young = Text()
    found = _native.tracked((io.StringIO, types.GeneratorType))
    expected = [o for o in gc.get_objects() if type(o) is types.GeneratorType]
    expected += [o for o in gc.get_objects() if issubclass(type(o), io.StringIO)]
    assert sorted(map(id, found)) == sorted(map(id, expected))
    assert {id(old), id(middling), id(young)} <= set(map(id, found))


def test_frozen_instances_are_found_too():
    frozen = io.StringIO()
    gc.freeze()
    try:
        assert _native.tracked((io.StringIO,)).count(frozen) == 1
    finally:
        gc.unfreeze()


def test_classes_are_found_once_and_after_their_first_base():
    base = type("Base", (dict,), {"__module__": "sought"})
    other = type("Other", (), {"__module__": "another"})
    both = type("Both", (other, base), {"__module__": "sought"})
    assert _native.classes_of({"sought": None}) == [base, both]
    assert _native.classes_named("dict_values") == [type({}.values())]
    assert _native.classes_named("sought.Both") == [both]


def test_a_module_that_takes_a_librarys_place_is_judged_anew(monkeypatch):
    assert "json" not in unusual_modules()
    monkeypatch.setitem(sys.modules, "json", stub := types.ModuleType("json"))
    monkeypatch.setitem(sys.modules, "alias", json)
    assert (unusual_modules()["json"], unusual_modules()["alias"]) == (stub, json)
    monkeypatch.undo()
    assert unusual_modules().keys().isdisjoint({"json", "alias"})


def test_a_module_that_goes_while_a_census_stands_is_not_touched():
    modules = {name: types.ModuleType(name) for name in ("going", "staying")}
    for module in modules.values():
        module.table = bytearray(b"only a module leads to this")
    sys.modules.update(modules)
    going, staying = weakref.ref(modules.pop("going")), modules.pop("staying")
    del module
    heap = Heap(Names())
    try:
        heap.walk([], [], [])
        del sys.modules["going"]
        assert going() is None
        tables = heap.census.select(0, 0, [bytearray])
        assert [id(table) for table in tables if table == staying.table] == [id(staying.table)]
        assert heap.module_of(vars(staying)) == "staying"
    finally:
        heap.census.clear()
        del sys.modules["staying"]


def test_names_of_modules_are_subtracted_as_lists_are(monkeypatch):
    chance, seen = random.Random(0), []
    pool = ["zz", "zz.a", "zz.ab", "z", "zé", "z\udc80"]
    for _ in range(30):
        if (name := chance.choice(pool)) in sys.modules:
            monkeypatch.delitem(sys.modules, name)
        else:
            monkeypatch.setitem(sys.modules, name, json)
        seen.append((ModuleNames(), list(sys.modules)))
    for names, listed in seen:
        assert list(names) == listed
        assert [name in names for name in pool] == [name in listed for name in pool]
        for others, excluded in chance.sample(seen, 8):
            lacking = set(listed) - set(excluded)
            assert names - others == [name for name in listed if name in lacking]
