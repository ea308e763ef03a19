"""Blocks that train: their results on the CPU, and their memory on the simulated card."""

import pytest

from simulated import SimulatedCard
from test_scope_state import IMPORTS, in_script

USED = """
import ctypes, subprocess
def used():
    program = "import ctypes; used = ctypes.CDLL('libcuda.so.1').ledger_used; "
    program += "used.restype = ctypes.c_ulonglong; print(used(0), used(1))"
    return list(map(int, subprocess.check_output([sys.executable, "-Sc", program]).split()))
"""


def test_the_card_is_empty_after_each_block(place):
    card = SimulatedCard(place.folder, cards=2)
    _, stderr = place.run(
        IMPORTS + USED,
        """
        import torch
        device = "cuda" if torch.cuda.is_available() else "cpu"
        def build():
            with afresh.gpu_scope():
                return torch.nn.Linear(4, 4).to(device)
        def main():
            results = {}
            for fold in range(2):
                with afresh.gpu_scope(device=fold):
                    model = torch.nn.Linear(1024, 1024).to(device)
                    results[fold] = {"model": model, "loss": torch.tensor([fold + 0.5]).to(device)}
                    assert [size > 0 for size in used()] == [fold == 0, fold == 1]
                assert used() == [0, 0] and "CUDA_VISIBLE_DEVICES" not in os.environ
            assert [result["loss"].item() for result in results.values()] == [0.5, 1.5]
            with raises(afresh.ReleasedError, 'gpu_scope(keep=["results"])'):
                results[0]["model"].weight

            with raises(RuntimeError, "device-side assert"), scope():
                ones = torch.ones(1).to(device)
                ctypes.CDLL("libcuda.so.1").standin_fail_assertion()
                ones.cpu()
            with raises(afresh.ContextDied), scope():
                torch.ones(1).to(device); os.abort()
            assert used() == [0, 0]

            net = build()
            for value in 1, 2:
                with scope(keep="net"):
                    assert type(net) is torch.nn.Linear and net.bias.is_cuda
                    assert value == 1 or net.bias.cpu().tolist() == [1] * 4
                    net.bias.data.copy_(torch.full((4,), float(value)))
                assert used() == [0, 0]
            assert net.bias.cpu().tolist() == [2] * 4 and used()[0]
            with raises(afresh.ResetError, "CUDA is initialised"), scope(): pass
        main()
        """,
        env=card.env,
    )
    assert stderr.count("Freed 3") == 3 and 'gpu_scope(keep=["results", "model"])' in stderr, stderr


TRAINING = """
import keras
X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32"); y = X.sum(1)
def build():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model
def main(block):
    with block(): keras.utils.set_random_seed(0)
    losses = []
    for fold in range(2):
        with block():
            model = build()
            losses += model.fit(X, y, verbose=0, shuffle=False).history["loss"]
    for turn in range(2):
        with block(keep="kept"):
            if turn == 0: kept = build()
            losses += kept.fit(X, y, verbose=0, shuffle=False).history["loss"]
    return losses, kept.predict(X[:2], verbose=0).tolist()
ours = main(scope)
assert ours == main(lambda **_: contextlib.nullcontext())
"""


@in_script
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_keras_trains_as_it_does_without_blocks(place, backend):
    _, stderr = place.run(IMPORTS, TRAINING, env={"KERAS_BACKEND": backend})
    assert "Left behind" not in stderr


@in_script
def test_jaxs_arrays_go_from_block_to_block(place):
    place.run(
        IMPORTS,
        """
        import jax, jax.numpy as jnp
        @jax.jit
        def step(params, key):
            params = jax.tree.map(lambda w: w + jax.random.normal(key, w.shape), params)
            return params, params["w"].sum()
        def main(block):
            with block():
                params, key = {"w": jnp.ones(3)}, jax.random.key(0)
            shown, best = [], -99.0
            for _ in range(2):
                with block():
                    key, subkey = jax.random.split(key)
                    params, loss = step(params, subkey)
                shown += f"{loss:.4f} {loss}", float(loss), loss.item()
                shown += np.asarray(params["w"]).tolist()
            return shown, step(params, key)[1].item(), isinstance(params["w"], jax.Array)
        assert main(scope) == main(contextlib.nullcontext)
        """,
    )
