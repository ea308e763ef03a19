"""afresh.feed on a real GPU. check.py runs these.

They have never run on a GPU. Until they have, a failure may be the check's own.
"""

from driver import NOISE

BANDWIDTH_TARGET = 0.8

DATA = """
    ids = np.arange(20_003, dtype="int32")
    images = np.repeat(ids.astype("float32"), 4096).reshape(-1, 64, 64)
    feeder = afresh.feed(images, ids, batch_size=32, chunk=1024)
"""


def feeder_keeps_ahead_of_queued_kernels(notebook, gpu):
    """The GPU lags far behind the loop, so a buffer that is refilled too early shows."""
    notebook.run(DATA)
    notebook.run("""
        import torch
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            with torch.cuda.stream(stream):
                corners, labels = [], []
                for x, y in feeder.tensors("torch"):
                    torch.cuda._sleep(1_000_000)
                    corners.append(x[:, -1, -1].clone())
                    labels.append(y.clone())
                assert x.is_cuda and torch.equal(torch.cat(corners).int(), torch.cat(labels))
                assert sorted(torch.cat(labels).tolist()) == ids.tolist()
    """)


def feeder_serves_jax_and_cupy(notebook, gpu):
    notebook.run(DATA)
    notebook.run("""
        for framework in ("cupy", "jax"):
            parts = [(x.max(axis=(1, 2)), y + 0) for x, y in feeder.tensors(framework)]
            peaks, labels = ([v for part in side for v in part.tolist()] for side in zip(*parts))
            assert peaks == labels and sorted(labels) == ids.tolist(), framework
    """)


def feeder_serves_keras(notebook, gpu):
    notebook.run("""
        os.environ["KERAS_BACKEND"] = "jax"
        import keras
        X = np.random.default_rng(0).normal(size=(4100, 3)).astype("float32")
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.05), "mse")
        feeder = afresh.feed(X, X.sum(axis=1, keepdims=True), batch_size=32, chunk=1024)
        assert model.fit(feeder.keras(), epochs=2, verbose=0).history["loss"][-1] < 1e-3
    """)


def feeder_crosses_a_reset(notebook, gpu):
    baseline = gpu.used()
    notebook.run(DATA)
    notebook.run("""
        seen = []
        for step, (x, y) in enumerate(feeder):
            if step == 100:
                %reset_gpu
            seen += np.asarray(y).tolist()
        assert sorted(seen) == ids.tolist() and x.device == "cuda:0"
    """)
    notebook.run("%reset_gpu")
    assert gpu.used() - baseline <= NOISE


def feeder_nears_a_pinned_copy(notebook, gpu):
    notebook.run("""
        import time, torch
        images = np.ones((16_384, 3, 224, 224), "uint8")
        feeder = afresh.feed(images, batch_size=32, chunk=1024)
        pinned = torch.ones(1024 * images[0].nbytes, dtype=torch.uint8).pin_memory()
        target = torch.empty_like(pinned, device="cuda")

        def copy():
            for _ in range(len(images) // 1024):
                target.copy_(pinned, non_blocking=True)

        def epoch():
            for batch in feeder.tensors("torch"):
                pass

        def bandwidth(work):
            started = time.perf_counter()
            work()
            torch.cuda.synchronize()
            return images.nbytes / (time.perf_counter() - started) / 1e9

        bare, fed = map(max, zip(*[(bandwidth(copy), bandwidth(epoch)) for _ in range(5)]))
    """)
    bare, fed = notebook.value("bare, fed")
    print(f"pinned copy {bare:.1f} GB/s, feeder {fed:.1f} GB/s: {fed / bare:.0%}")
    assert fed >= BANDWIDTH_TARGET * bare


CHECKS = [
    feeder_keeps_ahead_of_queued_kernels,
    feeder_serves_jax_and_cupy,
    feeder_serves_keras,
    feeder_crosses_a_reset,
    feeder_nears_a_pinned_copy,
]
