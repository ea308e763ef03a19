"""A trace freezes what its function has read. A reset must not silently bring that up to date."""

import pytest

from frameworks import crash, reset, shared_kernel

notebook = shared_kernel("""
import afresh, jax, jax.numpy as jnp, numpy as np, optax, tensorflow as tf
from flax.training.train_state import TrainState
from jax.experimental import checkify
""")
on_both = pytest.mark.parametrize(
    ("jit", "ones"), [("jax.jit", "jnp.ones"), ("tf.function", "tf.ones")], ids=["jax", "tf"]
)


def assert_is_refused(notebook, code):
    result = notebook.execute(code)
    assert result.ename == "TraceChanged"
    assert "was traced before a reset" in result.evalue


@on_both
def test_a_changed_value_is_refused(notebook, jit, ones):
    notebook.run(f"""
options, data, table = dict(rate=2.0), {ones}(999), np.ones(999, "float32")
columns, rows = np.ones((3, 9), "float32").T, np.ones((1, 9), "float32")
f = {jit}(lambda x: x * options["rate"])
g = {jit}(lambda x: x + data)
h = {jit}(lambda x: x + table)
k = {jit}(lambda x: x + columns)
m = {jit}(lambda x: x[0] + rows)
[function({ones}(1)) for function in (f, g, h, k, m)]
rows = rows.reshape(9, 1)
options["rate"], data, table[5], columns[8, 2] = 3.0, data * 2, 0, 0""")
    reset(notebook)
    for function in "ffghkm":
        assert_is_refused(notebook, f"{function}({ones}(1))")
    notebook.run(f"f({ones}(999))")  # Python too would trace it for another shape


@on_both
def test_only_the_computation_counts_and_for_as_long_as_the_function_lives(notebook, jit, ones):
    notebook.run(f"""
rate, count, data = 2.0, 0, {ones}(999)
@{jit}
def f(x):
    globals()["count"] += 1
    return x * rate + data
f({ones}(1))""")
    reset(notebook)
    notebook.run(f"data = {ones}(999)")
    assert notebook.value(f"float(f({ones}(1))[0])") == 3
    notebook.run("rate = 5.0; del data")
    crash(notebook)
    reset(notebook)
    assert_is_refused(notebook, f"data = {ones}(999); f({ones}(1))")
    notebook.run("rate = 2.0")
    assert notebook.value(f"float(f({ones}(1))[0])") == 3


@on_both
def test_a_trace_that_ended_with_a_block_counts(notebook, jit, ones):
    reset(notebook)
    notebook.run(f"rate = 2.0; f = {jit}(lambda x: x * rate)")
    notebook.run(f"with afresh.gpu_scope():\n    f({ones}(1))")
    assert_is_refused(notebook, f"rate = 3.0; f({ones}(1))")


def test_clearing_jaxs_cache_brings_the_new_value(notebook):
    notebook.run("f, g = jax.jit(lambda x: x * rate), jax.jit(lambda x: x + rate)")
    notebook.run("rate = 2.0; f(1.0); g(1.0); rate = 3.0")
    reset(notebook)
    notebook.run("f.clear_cache()")
    assert notebook.value("float(f(1.0))") == 3
    assert_is_refused(notebook, "g(1.0)")
    notebook.run("jax.clear_caches()")
    assert notebook.value("float(g(1.0))") == 4


def test_jax_tells_states_apart_by_their_functions(notebook):
    notebook.run("""
def start():
    return TrainState.create(apply_fn=None, params=dict(w=1.0), tx=optax.sgd(1.0))
step = jax.jit(lambda state: state.apply_gradients(grads=dict(w=rate)))
rate, state = 2.0, start()
step(state)
rate = 3.0""")
    reset(notebook)
    assert notebook.value("float(step(start()).params['w'])") == -2
    assert_is_refused(notebook, "step(state)")


def test_jaxs_loops_maps_and_wrappers_keep_traces_too(notebook):
    calls = [
        "jax.lax.scan(body, 0.0, jnp.ones(2))",
        "jax.lax.fori_loop(0, 2, add, 0.0)",
        "jax.lax.fori_loop(0, jnp.array(2), add, 0.0)",
        "mapped(jnp.ones(1), np.int64(2))",
        "checked(0, 1.0)",
        "partial(1.0)",
    ]
    notebook.run(f"""
rate, body, add = 2.0, lambda c, x: (c + x * rate, None), lambda i, x: x + rate
mapped = jax.pmap(lambda x, n: x * n * rate, static_broadcasted_argnums=1)
checked, partial = jax.jit(checkify.checkify(add)), jax.jit(jax.tree_util.Partial(add, 0))
{"; ".join(calls)}
rate = 3.0""")
    reset(notebook)
    for call in calls:
        assert_is_refused(notebook, call)
    assert notebook.value("float(mapped(jnp.ones(1), np.int64(3))[0])") == 9


def test_another_static_argument_or_error_code_is_no_change(notebook):
    notebook.run("""
import dataclasses, functools
@dataclasses.dataclass(frozen=True)
class Options:
    n_hashes: int
    size = functools.cached_property(lambda self: self.n_hashes * rate)
rate, f = 1, jax.jit(lambda x, options: x * options.size, static_argnums=1)
checked = checkify.checkify(jax.jit(lambda x: checkify.check(x > 0, "negative")))
f(1.0, Options(2)); checked(1.0)""")
    reset(notebook)
    assert notebook.value("float(f(1.0, Options(3)))") == 3
    assert_is_refused(notebook, "rate = 5; f(1.0, Options(2))")
    assert "negative" in notebook.value("checked(-1.0)[0].get()")


def test_a_tf_loop_that_only_assigns_counts_in_a_function_that_made_its_variable(notebook):
    notebook.run("""
rate, totals = 2.0, []
@tf.function
def train():
    if not totals:
        totals.append(tf.Variable(tf.zeros(())))
    for _ in tf.range(2):
        totals[0].assign_add(rate)
train()
rate = 3.0""")
    reset(notebook)
    assert_is_refused(notebook, "train()")
    notebook.run("rate = 2.0; train()")
    assert notebook.value("float(totals[0])") == 8


def test_a_jitted_function_keeps_its_attributes(notebook):
    notebook.make_unclean()
    notebook.run("@jax.jit\ndef double(x): return x * 2\ndouble.note = 1")
    reset(notebook)
    lowered = "int(double.lower(1).compile()(4))"
    assert notebook.value(f"double.__name__, double.note, {lowered}") == ("double", 1, 8)


def test_each_instance_has_its_own_traces_of_a_method(notebook):
    notebook.run("""
class Scale:
    rate = 2.0
    @tf.function
    def apply(self, x):
        return x * self.rate
used, unused = Scale(), Scale()
used.apply(tf.ones(()))
Scale.rate = 3.0""")
    reset(notebook)
    assert notebook.value("float(unused.apply(tf.ones(())))") == 3
    assert_is_refused(notebook, "used.apply(tf.ones(()))")


def test_a_tf_function_serves_a_model_that_is_built_again(notebook):
    build = "model = tf.Module(); model.w = tf.Variable(tf.ones({}))"
    notebook.run(build.format(2) + "; f = tf.function(lambda: tf.reduce_sum(model.w)); f()")
    reset(notebook)
    notebook.run(build.format("(2, 2)"))
    assert notebook.value("float(f())") == 4


def test_an_unchanged_training_step_goes_on_as_without_a_reset(notebook):
    notebook.run("""
from flax import linen
flat = linen.initializers.constant(0.1)  # random ones are slow to compile
class Net(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.Dropout(0.1, deterministic=False)(linen.SelfAttention(2, kernel_init=flat)(x))
        cell = linen.SimpleCell(4, kernel_init=flat, recurrent_kernel_init=flat)
        x = jax.nn.relu(linen.remat(linen.Dense)(4, kernel_init=flat)(x))
        return linen.RNN(cell)(x).sum()
net, x, key = Net(), jnp.ones((2, 3, 4)), jax.random.key(0)
tx = optax.MultiSteps(optax.adamw(optax.cosine_decay_schedule(0.1, 9)), 2)
state = TrainState.create(apply_fn=net.apply, params=jax.jit(net.init)(key, x), tx=tx)
@jax.jit
def step(state):
    loss, grads = jax.value_and_grad(state.apply_fn)(state.params, x, rngs=key)
    return state.apply_gradients(grads=grads), loss""")
    third_loss = "float(step(step(step(state)[0])[0])[1])"
    expected = notebook.value(third_loss)
    reset(notebook)
    assert notebook.value(third_loss) == expected
