"""JAX, XGBoost, and an adapter that a user writes."""

import re

import pytest

from client import ROOT
from frameworks import crash, reset, shared_kernel

notebook = shared_kernel(
    "import afresh, functools, jax, jax.numpy as jnp, numpy as np",
    env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"},
)


def test_jax_arrays_of_any_size_cross_from_the_cpu(notebook):
    notebook.run("""
source = np.zeros(5 << 20, "float32"); large = jnp.asarray(source)
metrics = {"loss": jnp.float32(0.5), "half": jnp.ones(2, jnp.bfloat16)}
gone = jnp.ones(2); gone.delete()
""")
    report = reset(notebook)
    assert set(report["moved"]) == {"large", "metrics"}
    assert "deleted" in report["released"]["gone"]
    assert notebook.status()["clean"]
    notebook.run("large += 1")
    assert notebook.value("(int(large.min()), int(source.max()), float(metrics['loss']))") == (
        1,
        0,
        0.5,
    )
    assert notebook.value("metrics['half'].dtype.name") == "bfloat16"


def test_jax_keys_and_jitted_functions_still_work(notebook):
    notebook.run("""
@functools.partial(jax.jit, static_argnames="count")
def draw(key, count):
    return jax.random.normal(key, (count,))

slope = jax.jit(jax.grad(lambda x: x ** 3))
keys = [jax.random.key(1), jax.random.PRNGKey(2), jax.random.key(3, impl="rbg")]
batch = jax.random.split(keys[0])
""")
    draws = "([draw(key, 2).tolist() for key in (*keys, *batch)], float(slope(2.0)))"
    before = notebook.value(draws)
    for _ in range(2):
        assert not {"keys", "batch", "draw", "slope"} & set(reset(notebook)["released"])
        assert notebook.value(draws) == before
    notebook.run("del keys, batch")


def test_jax_functions_keep_their_custom_derivatives(notebook):
    notebook.run("""
started = jnp.ones(1); gain = 3.0

@jax.custom_vjp
def backward(x): return x
backward.defvjp(lambda x: (backward(x), None), lambda _, slope: (slope * gain,))

@jax.custom_jvp
def forward(x): return x
forward.defjvp(lambda xs, slopes: (forward(*xs), slopes[0] * gain))
""")
    assert not {"backward", "forward"} & set(reset(notebook)["released"])
    notebook.run("gain = 5.0")
    assert notebook.value("[float(jax.grad(f)(1.0)) for f in (backward, forward)]") == [5, 5]


@pytest.mark.parametrize("options", ["--keep state", ""])
def test_jax_arrays_go_back_to_their_devices(notebook, options):
    notebook.run("""
from jax.sharding import NamedSharding, PartitionSpec
state = [
    jnp.ones(5 << 20), jax.device_put(jnp.arange(3), jax.devices()[1]), jnp.asarray(2.0),
    jax.device_put(jnp.arange(4.), NamedSharding(jax.make_mesh((2,), ("x",)), PartitionSpec("x"))),
    jax.random.key(0), jnp.full(2, 3), jnp.full(2, 0.1),
]
with jax.enable_x64(True):
    state += jnp.full(2, 0.1, "float64"), jnp.asarray(1 << 40)
alias = state[0]
""")
    shown = "[(repr(x), repr(x.sharding), x.committed) for x in state]"
    before = notebook.value(shown)
    reset(notebook, options)
    assert notebook.value(shown) == before
    assert notebook.value("alias is state[0]")
    notebook.run("del state, alias")


def test_a_crash_does_not_wait_for_a_pending_jax_array(notebook):
    notebook.run("pending = jnp.ones((1500, 1500)); pending = pending @ pending; plain = [1]")
    crash(notebook)
    assert notebook.execute("pending").ename == "NameError"
    assert notebook.value("plain") == [1]


def test_jax_settings_are_carried(notebook):
    notebook.run("""
jnp.ones(1)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")
""")
    reset(notebook)
    assert notebook.status()["clean"]
    assert notebook.value("jnp.ones(1).dtype.name") == "float64"
    assert notebook.value("jax.config.jax_default_matmul_precision") == "highest"


def test_xgboost_models_on_the_cpu_are_host_data(kernel):
    kernel.run("import numpy as np, xgboost")
    kernel.make_unclean()
    kernel.run("""
X = np.random.rand(500, 4)
model = xgboost.XGBRegressor(n_estimators=5, n_jobs=2).fit(X, X[:, 0])
expected = model.predict(X)
xgboost.set_config(verbosity=0)
""")
    for event in (crash, reset):
        event(kernel)
        assert kernel.value("bool((model.predict(X) == expected).all())")
        assert kernel.value("xgboost.get_config()['verbosity']") == 0
        kernel.make_unclean()
        kernel.run("expected = model.fit(X, X[:, 1]).predict(X)")


@pytest.mark.parametrize("in_host", [True, False])
def test_the_manuals_adapter_works(kernel, in_host):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adapters.md").read_text(), re.S)
    if not in_host:
        kernel.make_unclean()
    kernel.run(example)
    for count in (1, 2):
        kernel.run("db.execute('insert into runs values (0.5)'); db.commit()")
        assert "db" in reset(kernel)["kept"]
        assert kernel.value("db.execute('select count(*) from runs').fetchone()") == (count,)
    kernel.run("db.execute('insert into runs values (0.5)')")
    assert "open transaction" in kernel.reset()["released"]["db"]


def test_a_users_adapter_carries_settings_and_reports_problems(kernel):
    kernel.make_unclean()
    kernel.run("""
import afresh, csv

class Csv(afresh.Adapter):
    module = "csv"
    def save_settings(self):
        return csv.field_size_limit()
    def restore_settings(self, limit):
        csv.field_size_limit(limit)
    def finish(self):
        return ["Mind the gap."]

afresh.register_adapter(Csv())
csv.field_size_limit(77)
""")
    assert kernel.reset()["problems"] == ["Mind the gap."]
    assert kernel.value("csv.field_size_limit()") == 77
    assert "instance of afresh.Adapter" in kernel.execute("afresh.register_adapter(Csv)").evalue


def test_settings_that_cannot_be_saved_without_changing_a_file_are_named(kernel):
    (notes := kernel.folder / "notes.txt").write_text("whole")
    kernel.make_unclean()
    kernel.run("""
import afresh

class Careless(afresh.Adapter):
    module = "json"
    def save_settings(self):
        open("notes.txt", "w").close()

afresh.register_adapter(Careless())
""")
    (problem,) = kernel.reset()["problems"]
    assert "settings of json (Careless) were lost" in problem and "change a file" in problem
    assert notes.read_text() == "whole"


def test_what_afresh_knows_of_a_library_is_imported_last_with_it(start_kernel, tmp_path):
    """This namesake of LMDB starts a thread on import, as a framework's plug-in may."""
    site = tmp_path / "site"
    (site / "lmdb-1.dist-info").mkdir(parents=True)
    (site / "lmdb-1.dist-info" / "RECORD").write_text("lmdb.py,,\n")
    (site / "lmdb.py").write_text("""
import threading
__version__ = "1"
class Environment: pass
Transaction = Cursor = _Database = Environment
threading.Thread(target=threading.Event().wait, daemon=True).start()""")
    kernel = start_kernel()
    kernel.run(f"__import__('sys').path.append({str(site)!r})\nimport lmdb")
    for _ in range(2):
        assert kernel.reset()["imported_last"] == ["lmdb"]
