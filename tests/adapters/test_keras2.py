"""Keras 2, as the real tf_keras. KERAS2=keras runs these where TensorFlow is 2.15 or older."""

import os

import pytest

from client import Kernel
from frameworks import assert_training_goes_on, crash, reset, tf_keras_folder, with_tensorboard

PACKAGE = os.environ.get("KERAS2", "tf_keras")
SET_UP = f"""
import numpy as np, tensorflow as tf, {PACKAGE} as keras
layers = keras.layers
X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
y = X[:, :1] * 2

class Scale(layers.Layer):  # it has no get_config(), so Keras could not save it
    def __init__(self, function):
        super().__init__()
        self.function, self.parts = function, dict(inner=[layers.Dense(4)])

    def call(self, x):
        return self.function(self.parts["inner"][0](x))

def step():
    losses = model.fit(X, y, validation_data=(X, y), verbose=0, shuffle=False).history
    assert model.optimizer is optimizer or model.optimizer.inner_optimizer is optimizer
    return losses, int(optimizer.iterations), [w.tolist() for w in model.get_weights()]
"""
START = """
def start():
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy({policy!r})
    inputs = keras.Input((4,))
    x = layers.BatchNormalization()(Scale(lambda x: x + 1)(inputs))
    head = keras.Sequential([layers.Dense(1, dtype="float32")])
    model = keras.Model(inputs, head(layers.Add()([x * 2, inputs[:, ::-1] + 1])))
    optimizer = keras.optimizers.{optimizer}(0.1)
    model.compile(optimizer, "mse", metrics=["mae"])
    keras.mixed_precision.set_global_policy(None)
    return model, optimizer
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("notebook"))
    try:
        if PACKAGE == "tf_keras":
            kernel.run(f"import sys; sys.path.append({str(tf_keras_folder())!r})")
        kernel.run(SET_UP)
        assert (kernel.status()["why_not_clean"], kernel.status()["adapters_off"]) == (None, {})
        yield kernel
    finally:
        kernel.stop(now=True)


def test_settings_are_carried_without_starting_tensorflow(notebook):
    notebook.make_unclean()
    notebook.run("""
keras.mixed_precision.set_global_policy("mixed_bfloat16")
keras.backend.set_epsilon(1e-5)
halve = keras.utils.register_keras_serializable("mine")(lambda x: x / 2)
keras.utils.set_random_seed(1)
expected = keras.initializers.HeNormal()((2,)).numpy().tolist()
keras.utils.set_random_seed(1)
""")
    reset(notebook)
    assert notebook.status()["clean"]
    assert notebook.value("keras.initializers.HeNormal()((2,)).numpy().tolist() == expected")
    assert notebook.value("keras.mixed_precision.global_policy().name") == "mixed_bfloat16"
    assert notebook.value("keras.backend.epsilon()") == 1e-5
    assert notebook.value("keras.utils.get_registered_object('mine><lambda>') is halve")
    notebook.run("keras.mixed_precision.set_global_policy(None)")


@pytest.mark.parametrize("event", [reset, crash])
def test_models_are_released_and_their_histories_kept(notebook, event):
    notebook.run("""
initializer, stop = keras.initializers.HeNormal(seed=1), keras.callbacks.EarlyStopping("loss")
model = keras.Sequential([layers.Dense(1, kernel_initializer=initializer)])
model.compile("sgd", "mse")
history = model.fit(X, y, epochs=2, verbose=0, callbacks=[stop])
layer, optimizer = model.layers[0], model.optimizer
""")
    losses = notebook.value("history.history")
    event(notebook)
    status = notebook.status()
    assert status["last_reset"]["released"] == {
        name: f"it holds a Keras {name}" for name in ("model", "layer", "optimizer")
    }
    assert status["clean"]
    assert notebook.value("history.history, history.model, initializer.seed") == (losses, None, 1)


def test_a_history_leads_to_its_model_while_that_is_kept(notebook):
    notebook.run("""
model = keras.Sequential([layers.Dense(1)]); model.compile("sgd", "mse")
history = model.fit(X, y, verbose=0)""")
    reset(notebook, "--keep model")
    assert notebook.value("history.model is model")
    assert "history" not in reset(notebook)["released"]


def test_metrics_and_callbacks_serve_the_next_fit(notebook):
    notebook.run(with_tensorboard())
    notebook.run("""
class Total(keras.metrics.Metric):
    def __init__(self):
        super().__init__()
        self.sum = self.add_weight("sum", initializer="zeros")
        self.listed = [self.add_weight("calls", initializer="zeros")]
        self.named = {"mean": keras.metrics.Mean(), "last": tf.Variable(0.0)}

    def update_state(self, wanted, _, sample_weight=None):
        self.sum.assign_add(tf.reduce_sum(wanted)), self.listed[0].assign_add(1.0)

    def result(self):
        return {"total": self.sum + self.listed[0]}

metrics = [keras.metrics.MeanAbsoluteError(), Total()]
calls = keras.callbacks
callbacks = [calls.CSVLogger("fits.csv", append=True), calls.TensorBoard("logs")]
state = lambda: [(str(m.result()), [(v.name, str(type(v))) for v in m.variables]) for m in metrics]

def fit():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([layers.Dropout(0.5), layers.Dense(1)])
    model.compile("sgd", "mse", metrics=metrics)
    for metric in metrics:
        metric.reset_state()
    return model.fit(X, y, verbose=0, callbacks=callbacks).history

first = fit()
tf.function(lambda: len([metric(y, y) for metric in metrics]))()
half = layers.Dense(1, dtype="mixed_float16").add_weight("half", (), initializer="ones")
""")
    before = notebook.value("state(), str(half)")
    for _ in range(2):
        assert not reset(notebook)["released"].keys() & {"metrics", "callbacks", "half"}
        assert notebook.status()["why_not_clean"] is None
    notebook.run("after = state(), str(half); second = fit()")
    assert notebook.value("after") == before
    assert notebook.value("second") == notebook.value("first")
    assert len((notebook.folder / "fits.csv").read_text().splitlines()) == 3
    assert len(list(notebook.folder.glob("logs/train/*"))) >= 2
    notebook.run("count = len(metrics[1].variables); del metrics[1].sum")
    assert notebook.value("count - len(metrics[1].variables)") == 1
    notebook.run("del metrics, callbacks")


def test_dropout_does_not_repeat_itself(notebook):
    notebook.run("""
keras.utils.set_random_seed(0)
model = keras.Sequential([layers.Dropout(0.5)])
model.compile(loss="mse")
losses = [model.train_on_batch(X, X * 0)]
""")
    for _ in range(2):
        reset(notebook, "--keep model")
        notebook.run("losses.append(model.train_on_batch(X, X * 0))")
    assert notebook.value("len(set(losses))") == 3


@pytest.mark.parametrize(
    ("optimizer", "policy"), [("Adam", "mixed_float16"), ("legacy.Adam", "float32")]
)
def test_training_goes_on_with_kept_objects(notebook, optimizer, policy):
    notebook.run(START.format(optimizer=optimizer, policy=policy))
    assert_training_goes_on(notebook, "model, optimizer")


def test_a_long_model_can_be_kept_and_built_upon(notebook):
    notebook.run("""
keras.backend.clear_session()
model = keras.Sequential([keras.Input((4,)), layers.Dense(4), *(layers.ReLU() for _ in range(400))])
first, expected = model.layers[0], model(X).numpy()
""")
    reset(notebook, "--keep model first")
    assert notebook.value("first is model.layers[0] and bool((model(X) == expected).numpy().all())")
    notebook.run("longer = keras.Model(model.input, layers.Dense(2)(model.output))")
    assert notebook.value("longer(X).shape.as_list()") == [16, 2]


def test_a_kept_module_still_sees_the_variables_in_its_dicts_and_tuples(notebook):
    notebook.run("""
module = tf.Module()
module.named, module.pair = {"a": tf.Variable(1.0)}, (tf.Variable(2.0), tf.Variable(3.0))
""")
    tracked = "sorted(tf.train.TrackableView.children(module))"
    before = notebook.value(tracked)
    reset(notebook, "--keep module")
    assert notebook.value(tracked) == before == ["named", "pair"]


def test_automatic_names_and_seeds_go_on(notebook):
    notebook.run("keras.backend.clear_session(); first = layers.Dense(1).name")
    notebook.run("keras.utils.set_random_seed(0); seeds = []")
    for _ in range(2):
        reset(notebook)
        notebook.run("seeds.append(float(keras.initializers.HeNormal()((1,))[0]))")
    assert notebook.value("first, layers.Dense(1).name") == ("dense", "dense_1")
    assert notebook.value("len(set(seeds))") == 2


def test_a_kept_models_step_does_not_silently_see_a_change(notebook):
    notebook.run("""
model = keras.Sequential([layers.Dense(2), layers.Dropout(0.5), layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(X, y, verbose=0)""")
    reset(notebook, "--keep model")
    notebook.run("model.fit(X, y, verbose=0); model.layers[1].rate = 0.1")
    reset(notebook, "--keep model")
    assert "compile() the model again" in notebook.execute("model.fit(X, y, verbose=0)").evalue
    notebook.run("model.train_function = None; model.fit(X, y, verbose=0)")
