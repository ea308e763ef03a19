"""The real CuPy, on two simulated cards."""

import pytest

from client import Kernel
from frameworks import crash, reset
from simulated import CONTEXT_SIZE, MIB, SimulatedCard, cuda_build

SET_UP = """
import os, afresh, cupy, cupyx, numpy as np
from cupy.cuda import Device
"""
SPARSE = """
import cupyx.scipy.sparse, scipy.sparse
original = scipy.sparse.csr_matrix(np.array([[0, 1.5], [2, 0]]))
matrices = [
    getattr(cupyx.scipy.sparse, f"{name}_matrix")(original.asformat(name))
    for name in ("csr", "csc", "coo", "dia")
]
"""
MATRICES = [(name, [[0, 1.5], [2, 0]]) for name in ("csr", "csc", "coo", "dia")]
# cuRAND's own generators do not start on the simulated card. It makes the same numbers on the CPU.
CURAND_ON_THE_CPU = """
import ctypes
from cupy_backends.cuda.libs import curand
def on_the_cpu(method):
    handle, library = ctypes.c_void_p(), ctypes.CDLL("libcurand.so.10")
    assert not library.curandCreateGeneratorHost(ctypes.byref(handle), method)
    return handle.value
curand.createGenerator = on_the_cpu
output = np.zeros(4)
def into_ram(generate):
    return lambda generator, _, *rest: generate(generator, output.ctypes.data, *rest)
for name in "generate", "generateNormalDouble", "generateUniformDouble":
    setattr(curand, name, into_ram(getattr(curand, name)))
def draw():
    for state in cupy.random.get_random_state(), own:
        state.rand(3), drawn.extend(output[:3].tolist())
        state.standard_normal(2), drawn.extend(output[:2].tolist())
        drawn.append(state._get_seed(5) + 1000 * (state is own))  # for CuPy's own kernels
"""
CURRENT = "cupy.cuda.runtime.getDevice()"


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cards")
    return SimulatedCard(folder, cards=2, mib=1024, PYTHONPATH=cuda_build("cupy"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory, card):
    kernel = Kernel(tmp_path_factory.mktemp("cupy"), env=card.env)
    kernel.run(SET_UP)
    assert kernel.status()["clean"]
    yield kernel
    kernel.stop(now=True)


@pytest.fixture
def notebook(shared):
    yield shared
    shared.run(f"%reset -f\n{SET_UP}\nDevice(0).use()")
    shared.reset()


def test_arrays_are_moved_or_released_and_the_cards_come_back(notebook, card):
    notebook.run("""
small, large = [cupy.asarray([1, 2]), cupy.asarray([2.5])[0]], cupy.zeros(3 << 20)
with Device(1):
    far = cupy.asarray([3])
pinned = cupyx.empty_pinned(2)
pinned[:] = 7
pool = cupy.get_default_memory_pool()
""")
    assert min(card.used()) > CONTEXT_SIZE
    report = reset(notebook)
    assert (set(report["moved"]), set(report["released"])) == ({"small", "far"}, {"large"})
    for _ in range(2):
        assert card.used() == [0, 0] and notebook.status()["clean"]
        reset(notebook)
    notebook.run("arrays = *small, far; assert {*map(type, arrays)} == {cupy.ndarray}")
    found = notebook.value("[(array.device.id, array.tolist()) for array in arrays]")
    assert found == [(0, [1, 2]), (0, 2.5), (1, [3])]
    assert notebook.value("pinned.tolist() == [7, 7] and pool is cupy.get_default_memory_pool()")


def test_waiting_views_share_their_memory(notebook, card):
    notebook.run("""
class Tagged(cupy.ndarray): pass
grid = cupy.asarray(np.arange(6, dtype="float16").reshape(2, 3))
row, turned, nothing, backwards = grid[1], grid.T, grid[:0], grid[0, ::-1]
tagged = grid.view(type=Tagged); tagged.tag = "mine"
put = lambda array, value: array[:1].set(np.array([value], "float16"))
""")
    for value, options in enumerate(["", "", "--keep grid", ""]):
        reset(notebook, options)
        assert (card.used() == [0, 0]) == (not options)
        notebook.run(f"put(row, {-value})\nfound = grid.tolist()")
        assert notebook.value("found") == [[0, 1, 2], [-value, 4, 5]]
    notebook.run("put(backwards, 9)\nfound = turned.get(order='F').tolist(), tagged[0].tolist()")
    assert notebook.value("found") == ([[0, -3], [1, 4], [9, 5]], [0, 1, 9])
    assert notebook.value("nothing.shape, type(tagged) is Tagged, tagged.tag") == (
        (0, 3),
        True,
        "mine",
    )


def test_small_views_leave_their_large_allocation_behind(notebook):
    notebook.run("""
large = cupy.asarray(np.arange(4 << 20).reshape(4, -1))
head, overlapping, tail = large[0, :3], large[0, 2:4], large[-1, -1]
columns = large[:, 5], large[:, 6]
""")
    assert set(reset(notebook)["released"]) == {"large"}
    notebook.run("head[2:].set(np.array([-1]))")
    notebook.run("found = overlapping.tolist(), int(tail), columns[1].tolist()")
    assert notebook.value("found") == ([-1, 3], (4 << 20) - 1, [*range(6, 4 << 20, 1 << 20)])
    assert notebook.value("cupy.get_default_memory_pool().total_bytes()") <= 4096


def test_sparse_matrices_wait(notebook, card):
    notebook.run(f"{SPARSE}\nvalues, kinds = matrices[0].data, list(map(type, matrices))")
    for _ in range(2):
        assert "matrices" in reset(notebook)["moved"]
        assert card.used() == [0, 0] and notebook.status()["clean"]
        notebook.run("assert values is matrices[0].data and kinds == list(map(type, matrices))")
    assert notebook.value("[(m.format, m.get().toarray().tolist()) for m in matrices]") == MATRICES


def test_an_array_waits_on_while_the_card_has_no_room(notebook):
    notebook.run("array = cupy.asarray(np.arange(1 << 20))")
    reset(notebook)
    notebook.run("os.environ['STANDIN_MEMORY_MIB'] = '301'")
    assert notebook.execute("array[5]").ename == "OutOfMemoryError"
    notebook.run("os.environ['STANDIN_MEMORY_MIB'] = '1024'")
    crash(notebook)
    notebook.run("assert type(array) is cupy.ndarray and int(array[5]) == 5")


def test_a_trials_result_and_a_cpu_cell_get_numpy(notebook, card):
    notebook.run("array = cupy.asarray([1, 2]); last = array[1:]")
    reset(notebook)
    notebook.run("result = afresh.isolated(lambda: (type(array) is cupy.ndarray, array[:1]))()")
    notebook.run("%%cpu\ntotal = int(array.sum())")
    assert card.used() == [0, 0]
    notebook.run("found = result[0], type(result[1]) is np.ndarray, type(array) is cupy.ndarray")
    assert notebook.value("found, total, result[1].tolist()") == ((True, True, True), 3, [1])
    reset(notebook)
    notebook.run("%%cpu\nlast[0] = 7")
    assert notebook.value("array.tolist()") == [1, 7]


def test_random_streams_go_on(start_kernel, card):
    notebook = start_kernel(env=card.env)
    notebook.run(SET_UP + CURAND_ON_THE_CPU)
    start = "cupy.random.seed(1); own = cupy.random.RandomState(2); drawn = []"
    notebook.run(f"{start}\nfor _ in range(4): draw()\nexpected = drawn\n{start}")
    notebook.run("shared = cupy.random.get_random_state()")
    for event in reset, reset, crash, reset:
        event(notebook)
        assert card.used() == [0, 0] and not notebook.status()["last_reset"]["stale"]
        notebook.run("draw()")
    drawn, expected = notebook.value("drawn, expected")
    assert drawn == expected and len(set(drawn)) == len(drawn)
    notebook.run("assert shared is cupy.random.get_random_state()")

    runs = []  # with streams that are too long to follow
    for _ in range(2):
        notebook.run("cupy.random.seed(1); own = cupy.random.RandomState(2); drawn = []; draw()")
        for _ in range(2):
            notebook.run("for _ in range(100_001): curand.generate(own._generator, 0, 1)")
            reset(notebook)
            notebook.run("draw()")
        runs.append(notebook.value("drawn"))
    assert runs[0] == runs[1] and len(set(runs[0])) == len(runs[0])


def test_a_generator_keeps_its_state_whatever_the_size(notebook, card):
    notebook.run("""
rng = cupy.random.Generator(cupy.random.Philox4x3210(1, size=300_000))
state = np.random.default_rng().integers(100, size=rng.bit_generator._state.size, dtype="int8")
rng.bit_generator._state.set(state)  # as no kernel has
""")
    assert notebook.value("state.nbytes") > 16 * MIB
    for _ in range(2):
        reset(notebook)
        assert card.used() == [0, 0]
        notebook.run("rng.random(2)\nassert (rng.bit_generator._state.get() == state).all()")


def test_kept_views_share_their_memory_on_their_own_card(notebook):
    notebook.run("""
with Device(1):
    grid = cupy.asarray(np.arange(6, dtype="float16").reshape(2, 3))
row, turned, nothing = grid[1], grid.T, cupy.empty((0, 2))
""")
    for value in -1, -2:
        reset(notebook, "--keep grid row turned nothing")
        notebook.run(f"with Device(1): row[:1].set(np.array([{value}], 'float16'))")
        assert notebook.value("grid.get().tolist()") == [[0, 1, 2], [value, 4, 5]]
        assert notebook.value("turned.get(order='F')[0].tolist()") == [0, value]
        assert notebook.value(f"grid.device.id, nothing.shape, {CURRENT}") == (1, (0, 2), 0)


def test_what_cannot_go_back_stays_whole_in_ram(notebook):
    notebook.run("grid = cupy.asarray(np.arange(6).reshape(2, 3)); row = grid[1]")
    notebook.run(SPARSE)
    notebook.run("os.environ['STANDIN_MEMORY_MIB'] = '300'")
    [problem] = notebook.reset("--keep grid row matrices")["problems"]
    notebook.run("os.environ['STANDIN_MEMORY_MIB'] = '1024'; row[1] = -2")
    assert "OutOfMemoryError" in problem
    assert notebook.value("grid.tolist()") == [[0, 1, 2], [3, -2, 5]]
    assert notebook.value("[(m.format, m.toarray().tolist()) for m in matrices]") == MATRICES


def test_keeping_pins_no_memory(notebook):
    notebook.run(SPARSE)
    notebook.run("""
dense, values = cupy.asarray(np.arange(1 << 20)), matrices[0].data
os.environ["STANDIN_FAIL"] = "cuMemHostRegister:1"
""")
    reset(notebook, "--keep dense matrices values")
    notebook.run("del os.environ['STANDIN_FAIL']\nassert (dense.get() == np.arange(1 << 20)).all()")
    assert notebook.value("[(m.format, m.get().toarray().tolist()) for m in matrices]") == MATRICES
    assert notebook.value("values is matrices[0].data")


def test_no_handle_outlives_its_context(notebook):
    notebook.run("""
class Timer(cupy.cuda.Event): pass
event, timer, stream = cupy.cuda.Event(), Timer(), cupy.cuda.Stream()
borrowed, pointer = cupy.cuda.ExternalStream(stream.ptr), cupy.cuda.alloc(8)
raw, page = cupy.cuda.Memory(8), cupy.cuda.PinnedMemory(8)
null, second = cupy.cuda.Stream(null=True), Device(1)
with second:
    kept = {"stream": cupy.cuda.Stream(non_blocking=True)}
""")
    released = reset(notebook, "--keep kept")["released"]
    assert set(released) == {*["event", "timer", "stream", "borrowed", "pointer", "raw", "page"]}
    assert "a CuPy Event" in released["event"]
    notebook.run("with second, kept['stream']: copy = cupy.asarray([5]).get()")
    assert notebook.value("copy.tolist(), kept['stream'].is_non_blocking") == ([5], True)
    assert notebook.value("null == cupy.cuda.Stream.null")


def test_a_kernel_that_has_run_loads_its_code_again(notebook, card):
    notebook.run("""
double = cupy.ElementwiseKernel("T x", "T y", "y = 2 * x", "twice")
raw = cupy.RawKernel('extern "C" __global__ void idle() {}', "idle")
def launch():
    double(cupy.zeros(1)), raw((1,), (1,), ())
launch()
""")
    assert not reset(notebook)["released"]
    assert card.used() == [0, 0]
    notebook.run("os.environ['STANDIN_FAIL'] = 'cuModuleLoadData:1'")
    assert notebook.execute("double(cupy.zeros(1))").ename == "CUDADriverError"
    notebook.run("del os.environ['STANDIN_FAIL']\nlaunch()")
    with open(f"{card.env['STANDIN_DIR']}/launches") as log:
        assert [line.split()[0] for line in log][-4:] == ["twice", "idle"] * 2


@pytest.mark.parametrize(
    ("use", "device"),
    [
        ("found = cupy.zeros(1).device.id", 1),
        ("found = Device().id", 1),
        ("found = helper.device()", 1),
        ("found = afresh.isolated(helper.device)()", 1),
        ("found = next(iter(afresh.feed([1]).tensors('cupy')))[0].device.id", 1),
        ("found = next(iter(afresh.feed([1])))[0].__dlpack_device__()[1]", 1),
        (f"with first: pass\nfound = {CURRENT}", 1),
        (f"first.use()\nfound = {CURRENT}", 0),
        (f"%reset_gpu --device 1\nfound = {CURRENT}\n%reset_gpu --device 0 1", 0),
    ],
)
def test_the_current_device_returns_when_cupy_is_next_used(notebook, card, use, device):
    (notebook.folder / "helper.py").write_text(
        "import cupy\ndevice = lambda: cupy.cuda.Device().id"
    )
    notebook.run("import helper\nfirst = Device(0)\nDevice(1).use()")
    for _ in range(2):
        reset(notebook)
        notebook.run("import cupy, cupyx\n%gpu\n%whos")
        assert card.used() == [0, 0] and notebook.status()["clean"]
    notebook.run(use)
    assert notebook.value("found") == device


def test_the_current_device_in_a_loop_with_kept_arrays(notebook, card):
    notebook.run("""
near = cupy.asarray([1])
Device(1).use()
seen = []
for turn in range(2):
    %reset_gpu --quiet --keep near
    seen.append((near.device.id, Device().id))
    %reset_gpu --quiet --keep near
del near
for turn in range(2):
    %reset_gpu --quiet
    seen.append(Device().id)
""")
    assert notebook.value("seen") == [(0, 1), (0, 1), 1, 1]
    assert card.used()[0] == 0


def test_a_crash_loses_the_arrays_but_not_the_device(notebook, card):
    notebook.run("Device(1).use()\narray, event, count = cupy.zeros(1), cupy.cuda.Event(), 3")
    crash(notebook)
    assert notebook.value("[name in globals() for name in ('array', 'event', 'count')]") == [
        False,
        False,
        True,
    ]
    assert card.used() == [0, 0]
    assert notebook.value(CURRENT) == 1


def test_the_allocator_and_its_limits_are_carried(notebook, card):
    notebook.run("""
cupy.zeros(1)
pool = cupy.cuda.MemoryPool()
cupy.cuda.set_allocator(pool.malloc)
with Device(1):
    pool.set_limit(4096)
""")
    for event in reset, crash, reset:
        event(notebook)
        assert card.used() == [0, 0]
    assert "limit set to: 4,096" in notebook.execute("with Device(1): cupy.zeros(1000)").evalue
    notebook.run("array = cupy.zeros(1000)\nassert pool.used_bytes() == 8192")
    notebook.run("cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)")
    reset(notebook)
    assert notebook.value("cupy.cuda.get_allocator().__self__ is cupy.get_default_memory_pool()")


QUESTIONS = """(
    cupy.is_available(), cupy.cuda.is_available(), cupy.cuda.runtime.getDeviceCount(),
    cupy.cuda.runtime.getDeviceProperties(1),
)"""


def test_questions_leave_the_context_clean(notebook, card):
    notebook.run(f"answers = {QUESTIONS}")
    assert notebook.status()["clean"]
    assert (
        repr(notebook.value("answers")) == card.python(f"import cupy; print({QUESTIONS})").strip()
    )
    assert notebook.execute("cupy.cuda.runtime.getDeviceProperties(2)").ename == "CUDARuntimeError"


def test_cards_that_were_counted_can_no_longer_be_hidden(start_kernel, card):
    cell = """
import os, cupy
counts = [cupy.cuda.runtime.getDeviceCount()]
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
counts.append(cupy.cuda.runtime.getDeviceCount())
print(counts)
"""
    kernel = start_kernel(env=card.env)
    assert kernel.run(cell).stdout == card.python(cell) == "[2, 2]\n"
    for visible, expected in ("1", True), ("", False), ("0", True):
        kernel.run(f"os.environ['CUDA_VISIBLE_DEVICES'] = {visible!r}\n%reset_gpu")
        kernel.run(f"assert cupy.is_available() is {expected}")
        assert kernel.status()["clean"]


def test_running_out_of_memory_gets_a_hint(notebook):
    result = notebook.execute(f"cupy.empty({2048 * MIB}, 'uint8')")
    assert result.ename == "OutOfMemoryError" and "asking for 2.0 GiB" in result.text


def test_the_feeder_and_cuda_cells_take_its_arrays(notebook, card):
    notebook.run('%%cuda\nextern "C" __global__ void touch(long *x) {}')
    notebook.run("""
feeder = afresh.feed(np.arange(100), chunk=32, device="cuda:1")
batches = [x for x, in feeder.tensors("cupy")]
touch(batches[0], grid=1, block=1)
""")
    assert notebook.value("sorted(np.concatenate([x.get() for x in batches]).tolist())") == [
        *range(100)
    ]
    assert notebook.value(f"batches[0].device.id, {CURRENT}") == (1, 0)
