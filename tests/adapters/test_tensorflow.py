"""TensorFlow in a kernel of its own, for settings that cannot be undone. See test_keras.py too."""

from frameworks import reset, shared_kernel

notebook = shared_kernel("import afresh, tensorflow as tf")


def test_a_string_keeps_its_trailing_zeros(notebook):
    notebook.run("""
record = tf.io.serialize_tensor(tf.zeros(2)); kept = tf.identity(record); text = tf.Variable(record)
expected = record.numpy()""")
    assert notebook.value("expected[-8:]") == bytes(8)
    reset(notebook, "--keep kept")
    assert notebook.value("afresh.isolated(lambda: tf.identity(record))() == expected")
    notebook.run("afresh.save_state('state'); del record, text")
    notebook.run("%load_state state")
    notebook.run("found = {record.numpy(), kept.numpy(), text.numpy()}; del record, kept, text")
    assert notebook.value("found == {expected}")


def test_a_function_keeps_its_attributes(notebook):
    notebook.run("tf.ones(1); double = tf.function(lambda x: 2 * x); double.calls = 1")
    reset(notebook)
    assert notebook.value("double.calls, int(double(2))") == (1, 4)


def test_numpy_behaviour_and_debugging_options_are_carried(notebook):
    notebook.make_unclean()
    notebook.run("""
tf.experimental.numpy.experimental_enable_numpy_behavior(prefer_float32=True)
tf.data.experimental.enable_debug_mode(); tf.debugging.disable_traceback_filtering()

def behaviour():
    is_eager = []
    list(tf.data.Dataset.range(1).map(lambda n: is_eager.append(tf.executing_eagerly()) or n))
    total = tf.constant([[1, 2]]).T + tf.constant(0.5)
    return repr(total), is_eager[-1], tf.debugging.is_traceback_filtering_enabled()""")
    before = notebook.value("behaviour()")
    assert before[1:] == (True, False)
    reset(notebook)
    assert notebook.status()["clean"]
    assert notebook.value("behaviour()") == before
