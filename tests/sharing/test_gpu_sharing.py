"""%%cpu and %park_gpu, on the stand-in driver and on real frameworks' CPU builds."""

import pytest

from client import wait_until
from gpu_notebook import GIB, Card, rich, used

METHODS = {"checkpoint": {"STANDIN_CHECKPOINT": "1"}, "reset": {}}


@pytest.fixture
def card(tmp_path):
    return Card(tmp_path)


def test_a_cpu_cell_sees_no_gpu_and_hands_back_what_it_changed(card):
    with card.notebook() as kernel:
        kernel.run("""
import numpy as np
model, data, same, log, gone = Model(2, [1, 2]), np.zeros(4), np.ones(3), [], 1
view, both = data[1:], {"log": log}
def predict():
    return sum(model.weights.values), model.weights.on_device
ids = id(model), id(same)""")
        before = kernel.status()
        result = kernel.run("""%%cpu
print(repr(os.environ["CUDA_VISIBLE_DEVICES"]))
data += 5
log.append(predict())
pair, stream = (same, model), (await n for n in "ab")
del gone
class New: pass
made = New()
len(log)""")
        assert (result.stdout, result.text) == ("''\n", "1")
        assert "stream did not come back" in result.stderr
        assert kernel.value("(log, view.tolist(), 'gone' in dir())") == (
            [(3, False)],
            [5] * 3,
            False,
        )
        kernel.run("""
assert both["log"] is log and np.shares_memory(data, view) and isinstance(made, New)
assert ids == (id(model), id(same)) == (id(pair[1]), id(pair[0])) and model.weights.on_device
assert "CUDA_VISIBLE_DEVICES" not in os.environ""")
        assert kernel.status()["context_pid"] == before["context_pid"] and used(kernel) == 2 * GIB

        failed = kernel.execute("%%cpu\npartial = 7\n{}['key']")
        assert failed.ename == "KeyError" and "{}['key']" in failed.traceback
        assert kernel.execute("%%cpu\nlog.clear(); os._exit(4)").ename == "ContextDied"
        assert kernel.execute("%%cpu\nreturn").ename == "SyntaxError"
        assert kernel.value("(partial, len(log))") == (7, 1)
        drawn = kernel.run("%%cpu\nimport matplotlib.pyplot as plt\nplt.plot(data);")
        assert rich(drawn, "image/png") and not drawn.of_type("execute_result")


@pytest.mark.parametrize(
    ("statement", "ename"),
    [("{}['key']", "KeyError"), ("raise Frozen(3)", "Frozen"), ("os.abort()", "ContextDied")],
)
def test_a_cpu_cell_that_fails_shows_only_the_users_lines(kernel, statement, ename):
    kernel.run(f"""import dataclasses, os
Frozen = dataclasses.make_dataclass("Frozen", ["code"], bases=(Exception,), frozen=True)
def fail():
    {statement}""")
    failed = kernel.execute("%%cpu\nfail()")
    assert failed.ename == ename
    assert "Cell In[1], line 4" in failed.traceback and statement in failed.traceback
    assert "afresh/" not in failed.traceback and "trial" not in failed.traceback.lower()
    assert kernel.reset()["problems"] == []


def test_a_cpu_cell_keeps_track_of_which_object_is_which(kernel):
    kernel.run("""
import torch
first, second, data = [], [], torch.zeros(3)
state, pair = {"log": first}, [torch.zeros(1), torch.zeros(1)]
front = pair[0]""")
    assert not kernel.run("%%cpu\nstate['log'] = second; pair.reverse(); head = data[:1]").stderr
    kernel.run("head += 1\nassert state['log'] is second and pair[1] is front and data[0] == 1")


def test_the_data_around_a_model_is_changed_while_the_model_stays_on_its_card(card):
    with card.notebook() as kernel:
        kernel.run("run = {'model': Model(2, [1]), 'scores': []}\nids = [*map(id, run.values())]")
        kernel.run("%%cpu\nrun['scores'].append(1); run['best'] = run['model'].weights")
        kernel.run("assert ids == [*map(id, run.values())][:2] and run['scores'] == [1]")
        kernel.run("assert run['best'] is run['model'].weights and run['best'].on_device")


def test_real_models_go_to_a_cpu_cell_and_come_back_from_it_and_from_parking(kernel):
    kernel.run("""
import numpy as np, xgboost, keras
X = np.random.default_rng(0).random((64, 4), "float32")
y = X.sum(1)
keras.utils.set_random_seed(0)
trees = xgboost.XGBRegressor(n_estimators=3).fit(X, y)
net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
net.compile("adam", "mse")
net.fit(X, y, verbose=0)
optimizer, first = net.optimizer, net""")
    kernel.run("%%cpu\nby_trees, by_net = trees.predict(X), net.predict(X, verbose=0)")
    kernel.run("assert (by_trees == trees.predict(X)).all() and net is first")
    kernel.run("np.testing.assert_allclose(by_net, net(X), atol=1e-5)\ndel first")
    kernel.run("%%cpu\nnet.fit(X, y, verbose=0)\nweights = net.get_weights()")
    check = "np.testing.assert_equal(net.get_weights(), weights)\nassert optimizer is net.optimizer"
    kernel.run(check)
    kernel.run("mean = keras.metrics.Mean()\nmean.update_state(3.0)")
    kernel.run("%%cpu\nmean.update_state(5.0);")
    assert kernel.value("float(mean.result())") == 4
    kernel.run("del mean")
    assert "Parked by a reset" in kernel.run("%park_gpu --reset").text
    assert sorted(kernel.status()["parked"]["names"]) == ["net", "optimizer"]
    kernel.run(check)
    kernel.run("net.fit(X, y, verbose=0)\nassert int(optimizer.iterations) == 6")


@pytest.mark.parametrize("method", METHODS)
def test_parking_frees_the_card_and_a_failed_return_loses_nothing(card, method):
    with card.notebook(**METHODS[method]) as kernel:
        assert "not using the GPU" in kernel.run("%park_gpu").text
        kernel.run("log = [1]\nmodel = Model(2, log)\nboth = [model]\nget = lambda: model")
        assert "last line" in kernel.execute("%park_gpu\nmodel").evalue
        said = kernel.run("%park_gpu").text
        assert method in said.partition("(")[0] and "Freed 2.0 GiB" in said
        assert f"Parked by {method}" in kernel.run("%gpu").text
        assert "already" in kernel.run("%park_gpu").text
        with card.script(15):
            assert kernel.run("log.append(2); log").text == "[1, 2]"
            failed = kernel.execute("ran = True\nget()")
            assert failed.ename == "ParkError" and "nothing is lost" in failed.traceback
            assert used(kernel) == 15 * GIB
        kernel.run("assert get().weights.values is log and 'ran' not in dir()")
        kernel.run("assert both[0] is model and type(model) is Model")
        assert used(kernel) == 2 * GIB and kernel.status()["parked"] is None
        assert kernel.status()["generation"] == (method == "reset")


def test_parking_takes_no_more_ram_than_there_is(card):
    with card.notebook(**METHODS["checkpoint"], STANDIN_MEMORY_MIB=str(16 << 20)) as kernel:
        kernel.run("huge = Model(8000)")
        refusal = kernel.execute("%park_gpu").evalue
        assert "nothing was parked" in refusal and "of RAM, too much of" in refusal
        kernel.run("del huge; model = Model(1, [7])")  # as TensorFlow's pool, the memory stays
        said = kernel.run("%park_gpu").text
        assert "Parked by a reset (the driver's checkpoint would take" in said
        assert used(kernel) == 0 and kernel.run("model.weights.values").text.endswith("[7]")


def test_parked_models_outlast_resets_and_crashes_and_serve_cpu_cells(card):
    with card.notebook() as kernel:
        kernel.run("model, other = Model(2, [7]), Model(1)")
        kernel.run("%park_gpu")
        kernel.reset()
        assert kernel.execute("os._exit(1)").ename == "ContextDied"
        assert kernel.run("%%cpu\nmodel.weights.values").text == "[7]"
        kernel.run("other = 5")
        assert used(kernel) == 0
        kernel.run("assert (model.weights.values, other) == ([7], 5)")


def test_a_model_that_could_not_return_is_not_parked(card):
    with card.notebook() as kernel:
        kernel.run(
            "import random\nclass Bad(random.Random):\n  def __reduce__(self): return int, ('x',)"
        )
        for part in "(await n for n in 'ab')", "Bad()":
            kernel.run(f"model = Model(1, {part})")
            assert "nothing was parked" in kernel.execute("%park_gpu").evalue
            kernel.run("assert model.weights.on_device")
        assert kernel.status()["generation"] == 0


@pytest.mark.parametrize("method", METHODS)
def test_an_idle_notebook_parks_only_if_asked(card, method):
    def card_is_free():
        return not (onlooker.value("afresh.gpu.devices.reading().devices[0].used"))

    with card.notebook(**METHODS[method]) as kernel, card.notebook() as onlooker:
        kernel.run("model = Model(3, [1])")
        assert kernel.status()["idle_minutes"] is None and not card_is_free()
        for wrong in "-1", "nan", "soon":
            assert kernel.execute(f"%park_gpu --idle {wrong}").ename == "UsageError"
        count = kernel.run("%park_gpu --idle 0.005").reply["execution_count"]
        for turn in 1, 2:
            wait_until(card_is_free)
            result = kernel.run("assert model.weights.on_device")
            assert "while the notebook was idle: Parked by" in result.stderr
            assert result.reply["execution_count"] == count + turn


def test_variables_that_share_an_object_still_do_after_a_cpu_cell(kernel):
    kernel.run("""
import torch
net, other = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
optimizer, nets, apart = torch.optim.SGD(net.parameters(), 0.1), [net], torch.ones(2)
data = {"rows": [1]}
holder, before = [data["rows"]], id(apart)""")
    kernel.run("""%%cpu
net.eval()
data["count"], second = 1, torch.optim.SGD(other.parameters(), 0.1)
class Made:
    def count(self): return data["count"]""")
    kernel.run("""
assert optimizer.param_groups[0]["params"][0] is net.weight and nets[0] is net and not net.training
assert second.param_groups[0]["params"][0] is other.weight
assert holder[0] is data["rows"] and id(apart) == before and Made().count() == 1""")


def test_a_parked_model_still_shares_its_parts_and_returns_for_a_command(card):
    with card.notebook() as kernel:
        kernel.run("state = {'losses': []}\nmodel = Model(2, state['losses'])")
        kernel.run("%park_gpu")
        assert kernel.run("!echo model").stdout.strip() == "model" and used(kernel) == 0
        assert kernel.run("!echo {model.weights.gib}").stdout.strip() == "2"
        assert kernel.value("model.weights.values is state['losses']")


def test_a_script_or_a_module_has_its_model_wherever_the_notebook_has(kernel):
    (kernel.folder / "script.py").write_text("""
import keras
net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
def own(): return net
def bias(): return net.get_weights()[1].item()
def step(): net.layers[0].bias.assign_add(1.0)""")
    # In the host, or each fork would import it. A fork of JAX starts sooner than TensorFlow's.
    kernel.run("import os; os.environ['KERAS_BACKEND'] = 'jax'; import keras")
    kernel.run("%run -n script.py\nmodel = net; del net")
    leavings = "pass", "%reset_gpu --offload model", "%park_gpu --reset"
    for count, leaving in enumerate(leavings, 1):
        kernel.run(leaving)
        kernel.run("%%cpu\nbefore = bias()")
        kernel.run("%%cpu\nstep()")
        assert kernel.value("before, bias(), own() is model") == (count - 1, count, True)
        kernel.run(leaving)
        kernel.run(f"assert bias() == {count} and type(own()) is keras.Sequential")
        assert kernel.value("own() is model")
    kernel.reset()
    assert "was released" in kernel.execute("bias()").evalue

    (kernel.folder / "script.py").rename(kernel.folder / "module.py")
    kernel.run("import module; model = module.net")
    kernel.run("%%cpu\nmodule.step()")
    kernel.run("%park_gpu --reset")
    kernel.run("model = None")
    kernel.run("%%cpu\nmodule.step()")
    kernel.run("assert module.bias() == 2 and model is None")
