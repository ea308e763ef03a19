"""The difference between two heaps: libraries' state, identity, and what hooks would leave out."""

import os
import signal

import pytest

from client import is_running, wait_until

LIBRARY = """
import contextvars, functools, itertools, os, random, threading, weakref

level, client, is_connected, handle, hooks, table, seen = 1, None, False, 0, [], {}, set()
own_pid, own_id = os.getpid(), id(hooks)  # each import makes these differently
FAST, SLOW = object(), object()
mode = SLOW
counter, dice = itertools.count(), random.Random(1)
local, variable = threading.local(), contextvars.ContextVar("variable", default=0)
by_id, alive = {}, weakref.WeakValueDictionary()

class Settings:
    rate = 1
    def __init__(self): self.size = 1
    def describe(self): return "plain"
settings = Settings()
class Rates(Settings): pass
class Stream: pass

@functools.lru_cache(maxsize=3, typed=True)
def load(*names, **options): return [os.urandom(4)]

def make_class():
    class Made(Settings): pass
    return Made

def double(n): return 2 * n
"""
CHANGES = """
tool.level, tool.mode, tool.settings.size, tool.Settings.rate = 2, tool.FAST, 3, 4
mine = [0]; tool.hooks.append(mine); tool.table[tool.Settings] = mine; tool.seen.add("a")
alias, original = tool.table, tool.double
tool.double = functools.wraps(original)(lambda n: original(n) + 1)
tool.Settings.describe = lambda self: "patched"
del tool.own_id
next(tool.counter); tool.dice.random(); tool.local.name = "here"; tool.variable.set(mine)
loaded = [tool.load("a"), tool.load("b", size=1), tool.load(1), tool.load("a")]
Made = tool.Made = tool.make_class(); made = tool.alive["made"] = Made()
tool.by_id[id(made)] = "mine"
tool.Rates.__bases__ += (tool.Stream,)
"""
CHECKS = """
assert (tool.level, tool.settings.size, tool.settings.rate, tool.seen) == (2, 3, 4, {"a"})
assert tool.mode is tool.FAST is not tool.SLOW and not hasattr(tool, "own_id")
assert tool.hooks[0] is tool.table[tool.Settings] is tool.variable.get() is mine
assert alias is tool.table and (tool.double(1), original(1)) == (3, 2)
assert tool.settings.describe() == "patched" and tool.local.name == "here"
assert (next(tool.counter), tool.dice.random()) == (1, 0.8474337369372327)
assert tuple(tool.load.cache_info()) == (1, 3, 3, 3)
tool.load("c")  # pushes out the one that was used least recently
assert tool.load("a") is loaded[0] and tool.load(1) is loaded[2]
assert tool.load("b", size=1) != loaded[1]
assert type(made) is tool.Made and isinstance(made, tool.Settings)
assert tool.alive["made"] is made and tool.by_id == {id(made): "mine"}
assert tool.Rates.__bases__ == (tool.Settings, tool.Stream)
"""
THREAD = "threading.Thread(target=__import__('time').sleep, args=(1e6,), daemon=True).start()"


def install(kernel, source=LIBRARY, name="tool"):
    (folder := kernel.folder / "site-packages").mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(source)
    kernel.run("import functools, os, socket, sys; sys.path.append('site-packages')")


@pytest.fixture(params=["early", "late", "imported last"])
def tool(request, kernel):
    install(kernel, LIBRARY + THREAD * (request.param == "imported last"))
    if request.param == "late":
        kernel.make_unclean()
    kernel.run("import tool")
    kernel.make_unclean()
    kernel.imported = request.param
    return kernel


@pytest.mark.parametrize("way", ["reset", "two resets", "crash", "trial"])
def test_a_librarys_state_is_as_it_was(tool, way):
    tool.run(CHANGES)
    if way == "trial":
        assert tool.value(f"__import__('afresh').isolated(lambda: [exec({CHECKS!r}, globals())])()")
        return
    if way == "crash":
        assert tool.execute("os.abort()").ename == "ContextDied"
    for _ in range({"reset": 1, "two resets": 2}.get(way, 0)):
        tool.reset()
    report = tool.status()["last_reset"]
    assert (report["released"], report["left"], report["problems"]) == ({}, {}, [])
    tool.run(CHECKS)


def test_what_an_import_makes_differently_each_time_is_the_new_imports(tool):
    tool.run("tool.level = 2")
    tool.reset()
    assert tool.value("(tool.level, tool.own_id == id(tool.hooks))") == (2, True)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("tool.client = socket.socket()", "tool.client: it holds a socket"),
        (
            "import ctypes; (malloc := ctypes.CDLL(None).calloc).restype = ctypes.c_size_t\n"
            "tool.handle = malloc(1 << 20, 1)",
            "tool.handle: it holds the address of native memory",
        ),
    ],
    ids=["socket", "handle"],
)
def test_what_cannot_cross_stays_with_its_flags_and_is_named(tool, change, why):
    tool.run(f"{change}\ntool.is_connected, tool.mode = True, tool.FAST")
    assert why in tool.run("%reset_gpu --quiet").stderr
    assert tool.value("(tool.client, tool.handle, tool.is_connected, tool.mode is tool.FAST)") == (
        *(None, 0, False, True),
    )


def test_an_id_follows_an_object_of_the_hosts_that_is_replaced(kernel):
    install(kernel)
    kernel.run(
        "import itertools, tool; count = itertools.count(); pair = id(count), hash(count)\n"
        "names = {id(count): 'mine'}; tool.by_id[id(count)] = 'its'"
    )
    before = kernel.value("id(count)")
    kernel.make_unclean()
    kernel.run("next(count)")
    kernel.reset()
    after, its_hash = kernel.value("id(count), hash(count)")
    assert after != before and kernel.value("pair") == (after, its_hash)
    assert kernel.value("names, tool.by_id") == ({after: "mine"}, {after: "its"})


def test_settings_cross_though_their_libraries_are_held_back(kernel):
    kernel.run("import multiprocessing as mp, sys")
    kernel.make_unclean()
    kernel.run("mp.set_start_method('spawn'); sys.tracebacklimit = 500")
    kernel.reset()
    assert kernel.value("mp.get_start_method(), sys.tracebacklimit") == ("spawn", 500)


SETS = """
import copy, random
class Tags(set): pass
dice = random.Random(0)
def shake(members):
    for _ in range(dice.choice([3, 30, 3000])):
        member = dice.choice([int, str, float, lambda n: (n, -1)])(dice.randrange(-1, 300))
        dice.choice([members.add, members.add, members.discard])(member)
    members and members.pop()
    return members
def future(members):
    members.update(range(-5, 5))
    return list(members), members.pop(), list(members)
old = [shake(set()) for _ in range(50)]
"""


def test_a_set_has_the_order_that_it_had_and_goes_on_as_it_would_have(kernel):
    kernel.run(SETS)
    kernel.make_unclean()
    kernel.run("sets = [*map(shake, old), *(shake(kind()) for kind in [set, Tags] * 50)]")
    kernel.run("frozen = list(map(frozenset, sets)); going = iter(sets[-1]); next(going)")
    now, later = "[list(s) for s in sets + frozen]", "list(going), list(map(future, sets))"
    kernel.run(  # a plain fork is the oracle
        f"import os\nif not (child := os.fork()):\n"
        f"    print([{now}, {later}], file=open('expected', 'w'), flush=True); os._exit(0)\n"
        "os.waitpid(child, 0)"
    )
    kernel.reset()
    assert f"{kernel.value(f'[{now}, {later}]')}\n" == (kernel.folder / "expected").read_text()


def test_a_cache_drops_what_cannot_cross_and_keeps_the_rest(tool):
    tool.run("first = tool.load(1); tool.load(2).append(socket.socket())")
    assert not tool.reset()["left"]
    assert tool.value("(tool.load(1) is first, len(tool.load(2)))") == (True, 1)


def test_a_weak_entry_goes_with_what_is_released(tool):
    tool.run(
        "link = tool.alive['link'] = socket.socket(); kept = tool.alive['kept'] = tool.Settings()"
    )
    report = tool.reset()
    assert (list(report["released"]), report["left"]) == (["link"], {})
    assert tool.value("list(tool.alive.data)") == ["kept"]


def test_a_library_can_be_held_back(kernel):
    install(kernel)
    kernel.run("import tool")
    kernel.make_unclean()
    kernel.run(
        "tool.level, tool.double = 2, lambda n: 0; os.environ['AFRESH_HOLD_BACK'] = 'x, tool'"
    )
    kernel.reset()
    assert kernel.value("(tool.level, tool.double(1))") == (1, 2)


def test_the_users_object_is_patched_though_only_a_library_still_leads_to_it(kernel):
    install(kernel)
    kernel.run("import tool; box = [[0]]; tool.hooks.append(box[0])")
    kernel.make_unclean()
    kernel.run("box[0].append(1); box.append(socket.socket())")
    assert list(kernel.reset()["released"]) == ["box"]
    assert kernel.value("tool.hooks") == [[0, 1]]


def test_a_new_list_at_an_old_address_is_not_taken_for_what_a_held_back_library_has(kernel):
    install(kernel)
    kernel.run(
        "os.environ['AFRESH_HOLD_BACK'] = 'tool'; import tool; address = str(id(tool.hooks))"
    )
    kernel.make_unclean()
    kernel.run("def reuse():\n    tool.hooks = None\n    return []\nmine = reuse()")
    assert kernel.value("str(id(mine)) == address"), "this allocator tests nothing"
    kernel.reset()
    assert kernel.value("(mine.append(1), tool.hooks)") == (None, [])


def test_the_hosts_objects_keep_their_identity_and_a_set_its_order(kernel):
    kernel.run(
        "class Node: pass\nnodes = [Node() for _ in range(99)]; group = set(nodes)\n"
        "for node in nodes[:60]: group.remove(node)\n"
        "nodes[0].pending = True; text = 'a' * len(nodes)"
    )
    kernel.make_unclean()
    kernel.run("del nodes[0].pending; nodes[0].done = True; nodes[1].x = [text]; nodes.reverse()")
    state = "[str(id(x)) for x in (nodes, *nodes, *group, nodes[-2].x[0])], vars(nodes[-1])"
    before = kernel.value(state.replace("vars(nodes[-1])", "{'done': True}"))
    kernel.reset()
    assert kernel.value(state) == before


def test_a_generator_of_the_hosts_sees_the_changes_to_what_it_holds(kernel):
    kernel.run("import random; rows, dice = [1], random.Random(1)")
    kernel.run("draws = (lambda own: ((row, own.random()) for row in rows))(dice)")
    kernel.make_unclean()
    kernel.run("rows.append(2); dice.random()")
    assert not kernel.reset()["released"]
    assert kernel.value("list(draws)") == [(1, 0.8474337369372327), (2, 0.763774618976614)]


HOOKED = """
import socket
class Client:
    def __init__(self): self.link, self.cache = None, "old"
    def __getstate__(self): return {"link": None}
plain, linked = Client(), Client()
"""


@pytest.mark.parametrize("in_host", [True, False])
def test_hooks_are_the_last_resort_and_what_they_leave_out_is_named(kernel, in_host):
    if not in_host:
        kernel.make_unclean()
    kernel.run(HOOKED)
    kernel.make_unclean()
    kernel.run("plain.cache = 'new'; linked.link = socket.socket(); both = [plain, linked]")
    report = kernel.reset()
    assert not report["released"] and "a socket, at linked.link" in report["left"]["linked"]
    assert kernel.value("(vars(plain), vars(linked), both == [plain, linked])") == (
        *({"link": None, "cache": "new"}, {"link": None, "cache": "old"}, True),
    )


def test_a_handle_is_compared_by_its_holders_hooks(kernel):
    kernel.run("""
import ctypes
libc = ctypes.CDLL(None); libc.calloc.restype = ctypes.c_void_p
class Counter:
    def __init__(self): self.handle = ctypes.c_void_p(libc.calloc(1, 8))
    def cell(self): return ctypes.c_long.from_address(self.handle.value)
    def __getstate__(self): return [self.cell().value]
    def __setstate__(self, state): self.__init__(); self.cell().value = state[0]
used, unused = Counter(), Counter()""")
    kernel.make_unclean()
    kernel.run("used.cell().value = 7; new = Counter(); new.cell().value = 8")
    report = kernel.reset()
    assert (report["released"], report["stale"], report["left"]) == ({}, [], {})
    assert kernel.value("[c.cell().value for c in (used, unused, new)]") == [7, 0, 8]


def test_an_image_keeps_its_drawing_and_its_file(kernel):
    kernel.run(
        "from PIL import Image, ImageDraw; old = Image.new('P', (4, 4)); pen = ImageDraw.Draw(old)"
    )
    kernel.make_unclean()
    kernel.run(
        "pen.point((0, 0), 'red'); old.save('a.png'); new = Image.open('a.png'); new.load();"
    )
    report = kernel.reset()
    assert (report["released"], report["stale"], report["left"]) == ({}, [], {})
    kernel.run("pen.point((1, 0), 'blue')")
    assert kernel.value("[old.convert('RGB').getpixel((x, 0)) for x in (0, 1)], new.format") == (
        *([(255, 0, 0), (0, 0, 255)], "PNG"),
    )


def test_without_the_host_variables_still_refer_to_a_librarys_own_objects(kernel):
    install(kernel)
    kernel.run("import tool")
    kernel.make_unclean()
    kernel.run("tool.later = tool.Settings(); mine = [tool.FAST, tool.settings, tool.later]")
    os.kill(host := kernel.status()["host_pid"], signal.SIGKILL)
    wait_until(lambda: not is_running(host))
    assert not kernel.reset()["released"]
    assert kernel.value("(mine[0] is tool.FAST, mine[1] is tool.settings, mine[2].size)") == (
        *(True, True, 1),
    )
