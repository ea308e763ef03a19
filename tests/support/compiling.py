"""A step that each framework compiles, and how to ask it whether it found that in its cache."""

from typing import NamedTuple


class Workload(NamedTuple):
    env: dict
    set_up: str  # defines step(n), which returns a number
    was_hit: str  # after a context's only step


WORKLOADS = {
    "torch.compile": Workload(
        {"TORCHINDUCTOR_VEC_ISA_OK": "1"},  # it would first try the compiler, for ten seconds
        """
import torch, torch._dynamo
def step(n=8):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, n), torch.nn.GELU())
    with torch.no_grad():
        return torch.compile(lambda x: model(x).square().mean())(torch.ones(32, 4)).item()
def counts():
    return torch._dynamo.utils.counters["inductor"]
""",
        "counts()['fxgraph_cache_hit'] > 0 and not counts()['fxgraph_cache_miss']",
    ),
    "jax.jit": Workload(
        {},
        """
import jax, jax.numpy as jnp
def step(n=8):
    events.clear()
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    loss = lambda w, x: jnp.square(jax.nn.gelu(x @ w)).mean()
    return float(jax.jit(jax.grad(loss))(jnp.ones((4, n)), jnp.ones((32, 4))).sum())
events = []
""",
        "{e.rpartition('/')[2] for e in events} & {'cache_hits', 'cache_misses'} == {'cache_hits'}",
    ),
    "Keras with XLA": Workload(
        {"KERAS_BACKEND": "tensorflow"},
        """
import glob, os, keras, numpy as np
def entries():
    found = glob.glob(os.environ["XDG_CACHE_HOME"] + "/afresh/frameworks/*/tensorflow-*/*")
    return {path: os.stat(path).st_mtime_ns for path in found}
def step(n=8):
    global before
    before = entries()
    keras.backend.clear_session()  # the layers' names are part of TensorFlow's key
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((16, 16, 1)), keras.layers.Conv2D(n, 3, padding="same")])
    model.compile("adam", "mse", jit_compile=True)
    x = np.ones((32, 16, 16, 1), "float32")
    return float(model.train_on_batch(x, x.repeat(n, -1)))
""",
        "bool(before) and entries() == before",  # it writes an entry for all that it compiles
    ),
}
