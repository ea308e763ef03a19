"""afresh.feed on the CPU. test_feeder_device.py has uploads, and feed/ the sanitizers' runs."""

import psutil
import pytest

from client import wait_until
from frameworks import shared_kernel

SETUP = """
import ctypes, gc, os, pickle, threading
import numpy as np
import afresh

def feed(*arrays, **options):
    return afresh.feed(*arrays, **{"device": "cpu"} | options)

def joined(batches):
    return [np.concatenate([np.from_dlpack(b) for b in column]) for column in zip(*batches)]

def threads():
    return len(os.listdir("/proc/self/task"))

ids = np.arange(1000)
images = (ids[:, None, None] + np.arange(1024).reshape(32, 32) / 1024).astype("float32")
"""

shared = shared_kernel(SETUP)


@pytest.fixture
def own(kernel):
    kernel.run(SETUP)
    return kernel


def test_each_epoch_has_every_row_once(shared):
    shared.run("""
random = np.random.default_rng(0)
for case in range(150):
    rows, size = int(random.integers(1, 1000)), int(random.integers(1, 70))
    chunk = [None, size, size + int(random.integers(300)), 10**30][case % 4]
    shuffle = case % 5 > 0
    feeder = feed(images[:rows], ids[:rows], batch_size=size, chunk=chunk, shuffle=shuffle,
                  threads=[None, 0, 3][case % 3])
    for _ in range(2):
        batches = list(feeder)
        assert len(batches) == len(feeder)
        assert [len(y) for _, y in batches] == [min(size, rows - r) for r in range(0, rows, size)]
        x, y = joined(batches)
        assert (sorted(y) if shuffle else list(y)) == list(range(rows))
        assert np.array_equal(x, images[y])
""")


def test_edge_sizes(shared):
    assert shared.value("len(feed(ids[:0])), list(feed(ids[:0]))") == (0, [])
    assert shared.value("[b.shape for b, in feed(ids, batch_size=10**30)]") == [(1000,)]
    assert shared.value("[np.from_dlpack(b).shape for b, in feed(images[:40, :0])]") == [
        (32, 0, 32),
        (8, 0, 32),
    ]
    assert shared.value("feed(ids, batch_size=np.int64(32), chunk=100).chunk") == 96


def test_a_seed_fixes_every_epoch(shared):
    shared.run("""
def orders(feeder):
    return [joined(feeder)[0].tolist() for _ in range(3)]

first = orders(feed(ids, seed=7))
assert len(set(map(tuple, first))) == 3
assert first == orders(feed(ids, seed=7, batch_size=5, chunk=50, threads=2))
assert first != orders(feed(ids, seed=8))
assert orders(feed(ids)) != orders(feed(ids))
again = feed(ids, seed=7)
again.epoch = 2
assert orders(again)[0] == first[2]
assert max(joined(feed(ids, seed=7, chunk=64))[0][:64]) > 500  # not shuffled chunk by chunk
""")


@pytest.mark.parametrize(
    "array",
    [
        "images[::-1]",
        "images[::3, ::-2, 5:9]",
        "images.transpose(2, 0, 1)",
        "np.asfortranarray(images)",
        "images[:, None, :, :1]",
        "np.broadcast_to(images[0], (70, 32, 32))",
        "np.lib.stride_tricks.sliding_window_view(ids, 9)",
        "images.astype('>f8')[:, ::2]",
        "ids.astype('>i2')",
        "(images + 2j).astype('>c8')",
        "images.astype('uint8')[:, :, ::2]",
        "images.astype('float16').transpose(0, 2, 1)",
        "images.astype('complex128')[:, :, ::3]",
        "ids % 3 == 0",
        "np.rec.fromarrays([ids % 2 == 0, ids * 1.5])['f1']",
        "(np.save('images.npy', images), np.load('images.npy', mmap_mode='r')[10:, 1::2])[1]",
        "ids.tolist()",
        "__import__('pandas').DataFrame({'a': ids, 'b': ids / 2})",
    ],
)
def test_layouts_and_types(shared, array):
    shared.run(f"""
array = {array}
x, y = joined(feed(array, ids[:len(array)], batch_size=7, chunk=100))
expected = np.asarray(array)
assert x.dtype == expected.dtype.newbyteorder("=") and np.array_equal(x, expected[y])
""")


def test_batches_too_large_for_the_cache(shared):
    shared.run("""
array = np.random.default_rng(0).integers(0, 256, (100, 300_001), "uint8")
x, y = joined(feed(array, ids[:100], batch_size=32))
assert np.array_equal(x, array[y]) and sorted(y) == list(range(100))
del array, x
""")


def test_an_epoch_sees_changes_made_before_it(shared):
    shared.run("""
data = np.zeros((100, 4))
feeder = feed(data)
assert not joined(feeder)[0].any()
data += 1
assert joined(feeder)[0].all()
data.shape = 200, 2
assert joined(feeder)[0].shape == (200, 2)
""")


def test_held_batches_are_never_overwritten(shared):
    shared.run("""
feeder, held = feed(images.copy(), ids, batch_size=10, chunk=20), []
for epoch in range(3):
    for step, (x, y) in enumerate(feeder):
        if step % 7 == 0:
            held.append(([x, np.from_dlpack(x)[:, :], x.__dlpack__()][step % 3], np.array(y)))
del feeder, x, y
gc.collect()

class Capsule:
    def __init__(self, capsule):
        self.__dlpack__ = lambda **options: capsule

for x, y in held:
    x = x if hasattr(x, "__dlpack__") else Capsule(x)
    assert np.array_equal(np.from_dlpack(x), images[y])
""")


def test_epochs_can_overlap(shared):
    shared.run("""
feeder = feed(ids, chunk=64)
one, other = (joined(side)[0] for side in zip(*zip(feeder, feeder)))
assert sorted(one) == sorted(other) == list(ids) and list(one) != list(other)
""")


def test_threads_that_share_an_epoch_lose_nothing(shared):
    shared.run("""
epoch, taken = iter(feed(images, ids, batch_size=2, chunk=4)), []

def take():
    while True:
        try:
            taken.append(next(epoch))
        except StopIteration:
            return
        except ValueError as error:
            assert "another thread" in str(error)

takers = [threading.Thread(target=take) for _ in range(3)]
[taker.start() for taker in takers], [taker.join() for taker in takers]
x, y = joined(taken)
assert sorted(y) == list(ids) and np.array_equal(x, images[y])
""")


def test_dlpack_rules(shared):
    shared.run("""
batch, = next(iter(feed(images, shuffle=False)))
assert (batch.shape, batch.dtype, batch.device) == ((32, 32, 32), "float32", "cpu")
assert batch.__dlpack_device__() == (1, 0)
for version, name in [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "dltensor_versioned"),
                      ((2, 3), "dltensor_versioned")]:
    assert f'"{name}"' in repr(batch.__dlpack__(max_version=version))

pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint32), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi))
for copy, flags in [(None, 0), (False, 0), (True, 2)]:
    capsule = batch.__dlpack__(max_version=(1, 0), copy=copy, dl_device=(1, 0))
    words = pointer(capsule, b"dltensor_versioned")[:7]
    assert (words[0], words[6]) == (1, flags)

view, copy = np.from_dlpack(batch), np.from_dlpack(batch, copy=True)
assert np.shares_memory(view, np.asarray(batch)) and not np.shares_memory(view, copy)
assert not np.shares_memory(view, np.array(batch)) and not np.shares_memory(view, images)
assert np.array_equal(copy, images[:32]) and view.flags.writeable
""")
    assert shared.execute("batch.__dlpack__(stream=1)").ename == "ValueError"
    assert shared.execute("batch.__dlpack__(dl_device=(2, 0))").ename == "BufferError"
    assert shared.execute("batch.__dlpack__(max_version=1)").ename == "TypeError"


def test_buffers_are_freed(shared):
    shared.run("""
import psutil
wide = np.broadcast_to(np.uint8(1), (64, 1 << 20))
before = psutil.Process().memory_info().rss
for _ in range(10):
    for x, in feed(wide, batch_size=40):
        x.__dlpack__(), x.__dlpack__(max_version=(1, 0)), np.from_dlpack(x)
del x
assert psutil.Process().memory_info().rss - before < 100 << 20
""")


@pytest.mark.parametrize(
    ("call", "name", "cause"),
    [
        ("feed()", "TypeError", "at least one array"),
        ("feed(images, ids[1:])", "ValueError", "array 1 has 1,000, array 2 has 999"),
        ("feed(ids, ids.astype(object))", "TypeError", "array 2 is an object array"),
        ("feed(ids.astype(str))", "TypeError", "dtype <U21"),
        ("feed(ids.astype('M8[s]'))", "TypeError", "datetime64"),
        ("feed([[1], [1, 2]])", "TypeError", "cannot be read as an array"),
        ("feed(np.ma.array(ids))", "TypeError", "masked"),
        ("feed(np.array(3))", "ValueError", "0 dimensions"),
        ("feed(ids, 32)", "TypeError", "give batch_size by name"),
        ("feed((ids, ids))", "TypeError", "separate arguments"),
        ("feed({'x': ids})", "TypeError", "of type dict"),
        ("feed(ids, batch_size=0)", "ValueError", "batch_size must be at least 1"),
        ("feed(ids, batch_size=2.5)", "TypeError", "batch_size must be an integer"),
        ("feed(ids, chunk=8)", "ValueError", "chunk=8 cannot hold one batch"),
        ("feed(ids, seed=-1)", "ValueError", "seed must be at least 0"),
        ("feed(ids, device='tpu')", "ValueError", "'tpu'"),
        ("feed(ids).tensors('mxnet')", "ValueError", "'mxnet'"),
        (
            "list(feed(np.broadcast_to(1.0, (1024, 1 << 36)), chunk=1024))",
            "MemoryError",
            "a chunk of 1,024 rows (512.0 TiB) does not fit",
        ),
    ],
)
def test_errors_name_the_cause(shared, call, name, cause):
    result = shared.execute(call)
    assert result.ename == name and cause in result.evalue


def test_no_thread_outlives_its_use(own):
    own.run("feeder = feed(images, ids, chunk=64, threads=2)")
    own.run("before = threads()\nassert max(threads() for _ in feeder) > before")
    assert own.status()["clean"]
    own.run("for batch in feeder: break")
    assert own.status()["clean"]
    own.execute("for batch in feeder: 1 / 0")
    assert own.status()["clean"]
    own.run("epoch = iter(feeder)\nfor _ in range(len(feeder)): next(epoch)")
    assert own.status()["clean"]

    own.run("epoch = iter(feeder)\nfirst = next(epoch)")
    wait_until(lambda: own.value("threads() <= before"), "idle threads to end")
    own.run("assert sorted(joined([first, *epoch])[1]) == list(ids)")


def test_interrupt_during_a_long_gather(own):
    own.run("""
slow = np.broadcast_to(np.arange(2, dtype="uint8"), (1 << 14, 1 << 14, 2))[:, :, ::-1]
epoch, before = iter(feed(slow, chunk=1 << 14, threads=1)), threads()
""")
    context = psutil.Process(own.status()["context_pid"])
    resident = context.memory_info().rss
    request = own.send("next(epoch)")
    wait_until(lambda: context.memory_info().rss > resident + (16 << 20), "the gather to begin")
    own.manager.interrupt_kernel()
    assert own.collect(request).ename == "KeyboardInterrupt"
    assert own.value("threads() <= before, epoch.__length_hint__()") == (True, 512)


def test_a_batch_is_tried_again_if_its_framework_fails(own):
    own.run("""
import unittest.mock
from afresh.feeder.batch import Batch
epoch, seen = iter(feed(ids[:4], batch_size=2, shuffle=False).tensors("numpy")), []
for _ in range(2):
    with unittest.mock.patch.object(Batch, "__array__", side_effect=KeyboardInterrupt):
        try: next(epoch)
        except KeyboardInterrupt: seen.append("interrupted")
    seen.append(next(epoch)[0].tolist())
""")
    assert own.value("seen, list(epoch)") == (["interrupted", [0, 1], "interrupted", [2, 3]], [])


def test_a_fork_goes_on_with_the_epoch(own):
    own.run("""
epoch = iter(feed(images, ids, chunk=64))
first = next(epoch)
if (child := os.fork()) == 0:
    os._exit(sorted(joined([first, *epoch])[1]) != list(ids))
assert os.waitpid(child, 0)[1] == 0
assert sorted(joined([first, *epoch])[1]) == list(ids)
""")


@pytest.mark.parametrize("clean", [True, False])
def test_resets_between_and_within_epochs(own, clean):
    if not clean:
        own.make_unclean()
    own.run("""
feeder, twin = feed(images, ids, chunk=64, seed=1), feed(ids, seed=1)
expected = [joined(twin)[0].tolist() for _ in range(3)]
assert joined(feeder)[1].tolist() == expected[0]
""")
    own.reset()
    assert own.value("feeder.arrays[0] is images")
    own.run("""
for number in (1, 2):
    seen = []
    for step, (x, y) in enumerate(feeder):
        if step in (0, 13, 31):
            %reset_gpu --quiet
        assert np.array_equal(np.from_dlpack(x), images[np.from_dlpack(y)])
        seen += np.from_dlpack(y).tolist()
    assert seen == expected[number]
""")
    assert own.status()["generation"] == 7


def test_an_epoch_survives_a_crash(own):
    own.make_unclean()
    own.run("epoch = iter(feed(ids, chunk=64))\nfirst = [next(epoch) for _ in range(3)]")
    assert own.execute("os.kill(os.getpid(), 9)").ename == "ContextDied"
    own.run("assert sorted(joined([*first, *epoch])[0]) == list(ids)")


def test_pickling_copies_no_array(shared):
    shared.run("""
feeder, buffers = feed(images, ids), []
list(feeder)
assert len(pickle.dumps(feeder, 5, buffer_callback=buffers.append)) < 2000
assert np.shares_memory(np.asarray(buffers[0]), images)
""")


def test_pytorch(own):
    own.run("""
import torch
base = torch.arange(6000).reshape(100, 6, 10)
for tensor in (base.permute(0, 2, 1), base.bfloat16()[:, ::2], base.float().requires_grad_(),
               base % 2 == 0, (base * 1j).conj()):
    feeder = feed(tensor, torch.arange(100), batch_size=9, device=torch.device("cpu"))
    for x, y in feeder:
        x = torch.from_dlpack(pickle.loads(pickle.dumps(x)))
        assert x.dtype == tensor.dtype and torch.equal(x, tensor[torch.from_dlpack(y)])

X = np.random.default_rng(0).normal(size=(4100, 8)).astype("float32")
Y = X @ np.arange(8, dtype="float32")[:, None]
feeder = feed(X, Y, batch_size=32, chunk=1024, seed=0)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
updates = 0
for epoch in range(2):
    for x, y in feeder.tensors("torch"):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        updates += 1
assert updates == 2 * 129 and torch.allclose(model.weight[0], torch.arange(8.0), atol=1e-3)
""")
    assert "is on meta" in own.execute("feed(base.to('meta'))").evalue
    assert "sparse" in own.execute("feed(base.to_sparse())").evalue
    own.run("""
seen = []
for y, in feed(torch.arange(100)).tensors("torch"):
    if len(seen) == 32:
        %reset_gpu --quiet
    seen += y.tolist()
assert sorted(seen) == list(range(100))
""")


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_keras_fit_matches_fit_on_arrays(start_kernel, backend):
    kernel = start_kernel(env={"KERAS_BACKEND": backend})
    kernel.run(SETUP)
    kernel.run("""
import keras
X = np.random.default_rng(0).normal(size=(1100, 3)).astype("float32")
Y = X @ np.float32([[1], [2], [3]])

def build():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.005), "mse")
    return model

fed, plain = build(), build()
feeder = feed(X, Y, batch_size=32, chunk=1024, seed=0)
history = fed.fit(feeder.keras(), epochs=2, validation_data=feed(X, Y).keras(), verbose=0).history
assert int(fed.optimizer.iterations.numpy()) == 2 * 35 and len(history["val_loss"]) == 2

feeder.epoch -= 2
for _ in range(2):
    plain.fit(*joined(feeder), batch_size=32, shuffle=False, verbose=0)
assert np.allclose(fed.get_weights()[0], plain.get_weights()[0], atol=1e-5)
predicted = fed.predict(feed(X, shuffle=False).keras(), verbose=0)
assert np.allclose(predicted, plain.predict(X, verbose=0), atol=1e-4)
""")
