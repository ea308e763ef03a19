"""Keras on each of its backends, and TensorFlow."""

import pytest

from client import Kernel
from frameworks import assert_training_goes_on, crash, reset, with_tensorboard

SET_UP = """
import afresh, keras, random, numpy as np
from keras import layers

X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
y = X[:, :1] * 2

class Scale(layers.Layer):  # it has no get_config(), so Keras could not save it
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.parts = {"inner": [layers.Dense(4)]}

    def build(self, shape):
        self.factor = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        return self.function(self.parts["inner"][0](x)) * self.factor

class Net(keras.Model):
    def __init__(self):
        super().__init__()
        inputs = keras.Input((4,))
        x = layers.Dropout(0.3)(layers.BatchNormalization()(Scale(lambda x: x + 1)(inputs)))
        self.body = keras.Model(inputs, x + inputs)
        self.head = keras.Sequential([layers.Dense(1)])

    def call(self, x):
        return self.head(self.body(x))

def weights(*holders):
    return [keras.ops.convert_to_numpy(v).tolist() for holder in holders for v in holder.variables]

def small():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model
"""


@pytest.fixture(scope="module")
def notebook(request, tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("notebook"), env={"KERAS_BACKEND": request.param})
    try:
        kernel.run(SET_UP + ("import tensorflow as tf" if request.param == "tensorflow" else ""))
        assert kernel.status()["why_not_clean"] is None
        yield kernel
    finally:
        kernel.stop(now=True)


on_tensorflow = pytest.mark.parametrize("notebook", ["tensorflow"], indirect=True)
on_every_backend = pytest.mark.parametrize(
    "notebook", ["tensorflow", "jax", "torch"], indirect=True
)


@on_tensorflow
def test_settings_are_carried_without_starting_tensorflow(notebook):
    notebook.make_unclean()
    notebook.run("""
cpu, = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
tf.config.threading.set_inter_op_parallelism_threads(3)
tf.config.experimental.enable_tensor_float_32_execution(False)
keras.mixed_precision.set_global_policy("mixed_bfloat16")
keras.config.set_epsilon(1e-5)

@keras.saving.register_keras_serializable("mine")
def halve(x):
    return x / 2

keras.utils.set_random_seed(1)
expected = [tf.random.uniform(()).numpy() for _ in range(2)][1]
keras.utils.set_random_seed(1)
tf.random.uniform(());
""")
    for _ in range(2):
        reset(notebook)
        assert notebook.status()["clean"]
        notebook.make_unclean()
    assert notebook.value("bool(tf.random.uniform(()) == expected)")
    assert notebook.value("len(tf.config.list_logical_devices('CPU'))") == 2
    assert notebook.value("tf.config.threading.get_inter_op_parallelism_threads()") == 3
    assert not notebook.value("tf.config.experimental.tensor_float_32_execution_enabled()")
    assert notebook.value("keras.config.dtype_policy().name") == "mixed_bfloat16"
    assert notebook.value("keras.config.epsilon()") == 1e-5
    assert notebook.value("keras.saving.get_registered_object('mine>halve') is halve")
    notebook.run("keras.mixed_precision.set_global_policy('float32')")


@on_every_backend
def test_models_are_released_and_their_histories_kept(notebook):
    notebook.run("""
model, stop, loss = small(), keras.callbacks.EarlyStopping("loss"), keras.losses.Huber(2.0)
history = model.fit(X, y, epochs=2, verbose=0, callbacks=[stop])
layer, optimizer = model.layers[0], model.optimizer
""")
    losses = notebook.value("history.history")
    report = reset(notebook)
    assert {"model", "layer", "optimizer"} <= set(report["released"])
    assert notebook.status()["clean"]
    assert notebook.value("(history.history, history.epoch, history.model)") == (
        losses,
        [0, 1],
        None,
    )
    assert notebook.execute("model").ename == "NameError"
    notebook.make_unclean()  # or PyTorch's CPU model is in the host, and a crash loses nothing
    notebook.run("model = small(); history = model.fit(X, y, verbose=0, callbacks=[stop])")
    losses = notebook.value("history.history")
    crash(notebook)
    assert notebook.value("(history.history, float(loss(y * 0, y * 0 + 3)))") == (losses, 4)
    assert notebook.execute("model").ename == "NameError"


@on_every_backend
def test_a_history_leads_to_its_model_while_that_is_kept(notebook):
    notebook.run("model = small(); history = model.fit(X, y, verbose=0)")
    for _ in range(2):
        reset(notebook, "--keep model")
        assert notebook.value("history.model is model")
    assert "history" not in reset(notebook)["released"]


@on_every_backend
def test_metrics_variables_callbacks_and_seeds_go_on(notebook):
    notebook.run("""
class Spread(keras.metrics.Metric):
    def __init__(self):
        super().__init__()
        self.parts, self.top = {"mean": keras.metrics.Mean()}, self.add_variable((), "zeros")

    def update_state(self, values):
        self.parts["mean"](values), self.top.assign(keras.ops.max(values))

    def result(self):
        return self.top - self.parts["mean"].result()

class Warm(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        self.rate.assign_add(0.25)

def start():
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
    warm = Warm()
    warm.rate = keras.Variable(0.0, name="rate")
    metrics = [keras.metrics.MeanIoU(2), Spread()]
    return metrics, warm, warm.rate, keras.random.SeedGenerator(1)

def step(number):
    metrics[0].update_state([0, 1, number % 2], [0, 1, 1])
    metrics[1].update_state(keras.random.normal((3,)))
    metrics[1].again = metrics[1].top  # Keras knows it by its id(), and does not add it twice
    warm.on_epoch_end(0, {})
    values = *(m.result() for m in metrics), rate, keras.random.uniform((), seed=seeds)
    kinds = type(rate.value).__name__, layers.Dense(1).name
    return list(map(float, values)), len(metrics[1].variables), kinds

metrics, warm, rate, seeds = start(); expected = [step(n) for n in range(3)], random.random()
metrics, warm, rate, seeds = start(); steps = [step(0)]
""")
    for number in 1, 2:
        for _ in range(number):  # what still waits is carried again
            assert not reset(notebook)["released"].keys() & {"metrics", "warm", "rate", "seeds"}
            assert notebook.status()["why_not_clean"] is None
        notebook.run(f"steps.append(step({number}))")
    assert notebook.value("steps, random.random()") == notebook.value("expected")


@on_tensorflow
def test_a_crash_brings_back_no_earlier_draw(notebook):
    notebook.run("keras.utils.set_random_seed(0); drawn = [float(keras.random.normal(()))]")
    for _ in range(2):
        crash(notebook)
        notebook.run("drawn.append(float(keras.random.normal(())))")
    assert notebook.value("len(set(drawn))") == 3


@on_tensorflow
def test_the_set_up_serves_every_fit_and_nothing_accumulates(notebook):
    notebook.run(with_tensorboard())
    notebook.run("""
import gc, sys
keras.utils.set_random_seed(0)
tf.random.set_global_generator(tf.random.Generator.from_seed(0))
metrics, calls = [keras.metrics.MeanAbsoluteError()], keras.callbacks
callbacks = [
    calls.EarlyStopping("loss", restore_best_weights=True),
    calls.ModelCheckpoint("best.weights.h5", "loss", save_best_only=True, save_weights_only=True),
    calls.CSVLogger("fits.csv", append=True),
    calls.TensorBoard("logs", write_steps_per_second=True),
]
results, counts, noise = {}, [], tf.function(lambda: tf.random.normal(()))

def fit(number):
    model = small()
    model.compile("sgd", "mse", metrics=metrics)
    noise(), keras.random.normal(()), tf.random.get_global_generator().normal(())
    history = model.fit(X, y, verbose=0, callbacks=callbacks).history
    results["last"] = {"model": model, **history}
    return model.get_weights(), callbacks[1].best
""")
    for number in range(5):
        notebook.run(f"best, lowest = fit({number})")
        reset(notebook)
        assert notebook.status()["why_not_clean"] is None
        notebook.run("gc.collect(); counts.append((len(gc.get_objects()), len(sys.modules)))")
    notebook.run("np.testing.assert_equal(callbacks[0].best_weights, best)")
    assert notebook.value("callbacks[1].best == lowest")
    assert notebook.value("[float(metrics[0].result())] == results['last']['mean_absolute_error']")
    assert "released" in notebook.execute("results['last']['model'].summary()").evalue
    assert len((notebook.folder / "fits.csv").read_text().splitlines()) == 6
    assert len(list(notebook.folder.glob("logs/train/*"))) >= 5
    counts = notebook.value("counts")
    assert counts[-1][0] - counts[2][0] < 50 and counts[-1][1] == counts[2][1], counts
    notebook.run("del metrics, callbacks, results")


@on_every_backend
def test_a_kept_model_trains_on_as_if_nothing_had_happened(notebook):
    notebook.run("""
def start():
    keras.utils.set_random_seed(0)
    model = Net()
    optimizer = keras.optimizers.AdamW(keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5))
    model.compile(optimizer, lambda a, b: keras.ops.abs(a - b), metrics=["mse"])
    return model, optimizer

def step():
    history = model.fit(X, y, batch_size=8, shuffle=False, verbose=0).history
    return history, weights(model, optimizer)
""")
    assert_training_goes_on(notebook, "model, optimizer")
    assert notebook.value("model.optimizer is optimizer")
    notebook.run("body = model.body")
    assert "body" not in reset(notebook, "--keep model")["released"]
    assert notebook.value("body is model.body")
    notebook.run("""
body.summary()
longer = keras.Model(body.input, layers.Dropout(0.1)(body.output))
assert longer.predict(X, verbose=0).tolist() == body.predict(X, verbose=0).tolist()
model.save_weights("kept.weights.h5")
if keras.backend.backend() == "tensorflow":
    __import__("tensorflow").train.Checkpoint(optimizer=model.optimizer).save("checkpoint")
""")


@on_tensorflow
def test_preprocessing_layers_are_kept_with_what_they_have_learnt(notebook):
    notebook.run("""
texts = ["red fox", "red hen"]
norm, words, unfit = layers.Normalization(), layers.TextVectorization(), layers.StringLookup()
norm.adapt(X); words.adapt(texts)
model = keras.Sequential([keras.Input((4,)), layers.Rescaling(0.5), norm])
outputs = lambda: (model(X).numpy().tolist(), words(["hen red owl"]).numpy().tolist())
""")
    expected = notebook.value("outputs()")
    reset(notebook, "--keep model norm words unfit")
    assert notebook.value("outputs()") == expected
    notebook.run("unfit.adapt(['a', 'b', 'b']); words.adapt(['owl'])")
    assert notebook.value("unfit(['b', 'a', 'c']).numpy().tolist()") == [1, 2, 0]
    assert notebook.value("outputs()[1]") == [[1, 1, 2]]
    assert "words" in reset(notebook)["released"]


@on_every_backend
def test_trials_return_models(notebook):
    notebook.run("""
def fit(_):
    model = small()
    model.fit(X, y, verbose=0)
    return model, weights(model)

(first, saved), (_, other) = afresh.refit(fit, range(2)).values
assert weights(first) == saved != other
first.fit(X, y, verbose=0)
assert weights(first) != saved
first.save("first.keras")
assert weights(keras.saving.load_model("first.keras")) == weights(first)
""")


@on_tensorflow
def test_a_separate_optimizer_still_steps_the_kept_model(notebook):
    notebook.run("""
def start():
    global train
    keras.utils.set_random_seed(0)

    @tf.function
    def train(x, y):
        variables = [*model.trainable_variables, shift]
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) + shift - y) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        return loss

    model = Net()
    model(X)
    return model, keras.optimizers.Adam(0.1), tf.Variable(1.0)

def step():
    return float(train(X, y)), float(shift), weights(model, optimizer)
""")
    assert_training_goes_on(notebook, "model, optimizer, shift")


@on_tensorflow
def test_a_very_deep_model_can_be_kept(notebook):
    notebook.run("""
def build():
    x = inputs = keras.Input((4,))
    for _ in range(1200):
        x = layers.Identity()(x)
    return keras.Model(inputs, x)

__import__("sys").setrecursionlimit(5000)
deep = build()
""")
    reset(notebook, "--keep deep")
    assert notebook.value("bool((deep(X) == X).numpy().all())")
    notebook.run("del deep")


@on_tensorflow
def test_tensorflows_values_come_back_as_themselves(notebook):
    notebook.run("""
large = tf.ones((5, 1 << 20))
mixed = {"loss": tf.constant(0.5), "words": tf.constant(["a"]), "half": tf.ones(2, tf.bfloat16)}
ragged, sparse = tf.ragged.constant([[[1]], [[2, 3], []]]), tf.sparse.from_dense([0, 1])
rate = tf.Variable([1.0], False, name="a/rate", shape=[None], constraint=tf.abs)
rate.limits, assigned = [tf.constant(9)], rate.assign([2.0])
masked = layers.Embedding(3, 2, mask_zero=True)(np.array([[1, 0]]))

def described():
    values = *mixed.values(), ragged, sparse, rate, rate.limits[0], masked._keras_mask
    return [(str(type(v)), str(v)) for v in values], rate.trainable, rate.constraint is tf.abs
""")
    before = notebook.value("described()")
    for _ in range(2):
        assert not reset(notebook)["released"].keys() & {"large", "ragged", "sparse", "masked"}
        assert notebook.status()["why_not_clean"] is None
        notebook.run("after = described()")
        assert notebook.value("after") == before
    notebook.run("changed = large; changed -= 0.25; rate.assign([3.0, 4.0])")
    assert notebook.value("float(large[0, 0]), assigned.numpy().tolist()") == (1, [3, 4])
    notebook.run("""
module = tf.Module(); module.parts = [tf.Variable(2.0)]; constant = tf.constant([7], tf.int8)
""")
    reset(notebook, "--keep module constant")
    assert notebook.value("(float(module.variables[0]), constant.dtype == tf.int8)") == (2, True)
    crash(notebook)
    assert notebook.execute("constant").ename == notebook.execute("module").ename == "NameError"
    assert notebook.value("float(large[0, 0])") == 1


@on_tensorflow
def test_generators_go_on_and_the_global_one_keeps_its_name(notebook):
    notebook.run("""
def start():
    tf.random.set_global_generator(named := tf.random.Generator.from_seed(1))
    return named, {"own": tf.random.Generator.from_seed(2)}

traced = lambda: tf.function(lambda: tf.random.get_global_generator().normal(()))()
step = lambda: [float(generator.normal(())) for generator in (named, others["own"])]

named, others = start(); expected = [(float(traced()), step()) for _ in range(4)]
named, others = start(); steps = [(float(traced()), step())]
""")
    for options in "", "--keep named", "":
        reset(notebook, options)
        assert notebook.status()["clean"] == (not options)
        notebook.run("first = float(traced())")
        notebook.run("steps.append((first, step()))")
    assert notebook.value("steps") == notebook.value("expected")
    notebook.run("draws = afresh.refit(lambda _: float(traced()), range(2)).values")
    assert notebook.value("draws[0] != draws[1]")


@on_tensorflow
def test_seeded_operations_never_repeat_and_the_run_can_be_repeated(notebook):
    notebook.run("""
draw = lambda: [float(noise()), *(float(tf.random.uniform((), seed=n)) for n in (7, None))]
order = lambda: [int(n) for n in tf.data.Dataset.range(20).shuffle(20, seed=7)]
tf.random.set_seed(0); unused, shuffled = float(tf.random.normal((), seed=8)), order()
""")
    runs = []
    for _ in range(2):
        notebook.run("""
tf.random.set_seed(0)
noise = tf.function(lambda: tf.random.normal(()))
drawn = draw() + draw()
""")
        for _ in range(2):
            reset(notebook)
            notebook.run("drawn += draw() + draw()")
        runs.append(notebook.value("drawn"))
    assert len(set(runs[0])) == 18 and runs[0] == runs[1]
    assert notebook.value("float(tf.random.normal((), seed=8)) == unused and order() == shuffled")


@pytest.mark.parametrize("notebook", ["jax"], indirect=True)
def test_jax_keys_go_on(notebook):
    notebook.run("""
import jax
keys = [jax.random.key(0), jax.random.PRNGKey(1), jax.random.key(2, impl="rbg")]
draw = lambda: [(float(jax.random.uniform(key)), str(key.dtype)) for key in keys]
""")
    expected = notebook.value("draw()")
    reset(notebook)
    assert notebook.status()["why_not_clean"] is None
    notebook.run("drawn = draw()")
    assert notebook.value("drawn") == expected


@pytest.mark.parametrize("notebook", ["tensorflow", "jax"], indirect=True)
def test_a_kept_models_step_does_not_silently_see_a_change(notebook):
    fit = "model.fit(X, y, validation_data=(X, y), verbose=0)"
    notebook.run(f"""
weight, model, loss = 1.0, small(), lambda y, guess: (y - guess) ** 2 * weight
model.compile("sgd", loss, steps_per_execution=2)
{fit}""")
    reset(notebook, "--keep model")
    notebook.run(f"{fit}; weight = 2.0; before = weights(model, model.optimizer)")
    reset(notebook, "--offload model")
    assert "compile() the model again" in notebook.execute(fit).evalue
    assert notebook.value("weights(model, model.optimizer) == before")
    evaluate = "model.evaluate(X, y, verbose=0)"
    notebook.run("model.make_train_function(force=True); model.fit(X, y, verbose=0)")
    assert notebook.execute(evaluate).ename == "TraceChanged"  # that step was not renewed
    notebook.run(f"model.test_function = None; {evaluate}; weight = 3.0")
    reset(notebook, "--keep model")
    notebook.run("model.train_function = None; model.fit(X, y, verbose=0)")
    notebook.run(f"model.compile('sgd', loss); {evaluate}; del model")


@on_tensorflow
def test_a_model_that_adds_losses_can_be_kept(notebook):
    notebook.run("""
model = keras.Sequential([keras.Input((4,)), layers.Dense(1, activity_regularizer="l2")])
model.compile("sgd", "mse")
loss = model.evaluate(X, y, verbose=0)""")
    reset(notebook, "--keep model")
    assert notebook.value("model.evaluate(X, y, verbose=0) == loss")
