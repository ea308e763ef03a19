"""A trial's changes to the caller's data stay behind, and never pass for success."""

import pytest

from frameworks import shared_kernel

HELPERS = """
history, runs, _table = [], 0, None
def count():
    global runs
    runs += 1
def table():
    global _table
    _table = _table or [1, 2, 3]
    return _table
"""

SET_UP = f"""
import afresh, collections, dataclasses, enum, functools, logging, os, pathlib
import random, re, time, types
import numpy as np, optuna, pandas as pd
from sklearn.linear_model import Ridge
pathlib.Path("helpers.py").write_text({HELPERS!r})
__import__("importlib").invalidate_caches()
import helpers
optuna.logging.set_verbosity("ERROR")

oof, big, scores, best = np.zeros(10), np.ones(1 << 23), [], None
tail, masked, raw = big[-5:], np.ma.array([1, 2]), bytearray(4)
nested = dict(folds=[dict(seen=set())], rate=0.5)
groups = collections.defaultdict(lambda: collections.defaultdict(list))
options = types.SimpleNamespace(epochs=1)
frame = pd.DataFrame(dict(a=[1.0, 2, 3], text=list("xyz"), n=pd.array([1, None, 3])))
frame["b"] = frame.a * 2
frame["kind"], frame["day"] = frame.text.astype("category"), pd.date_range("2020", periods=3)
X, y = np.eye(3), np.arange(3.0)
ridge, fitted = Ridge(), Ridge().fit(X, y)
rng, legacy, dice = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
log, folder = logging.getLogger("sweep"), pathlib.Path(".")
class Mode(enum.Flag):
    A, B = 1, 2
class Trainer:
    made = 0
    def __init__(self):
        self.losses = []
    def fit(self, n):
        self.losses.append(n)
    @functools.cached_property
    def size(self):
        return 3
@dataclasses.dataclass(slots=True)
class Tally:
    n: int = 0
class Settings(dict):
    def __init__(self, **values):
        super().__init__(values)
        self.__dict__ = self
trainer, tally, settings = Trainer(), Tally(), Settings(get=1, keys=[])
@functools.lru_cache
def square(n):
    return n * n
def make_counter():
    calls = 0
    def counter():
        nonlocal calls
        calls += 1
    return counter
counter = make_counter()
def remember(n, memory=[]):
    memory.append(n)
"""

shared = shared_kernel(SET_UP)


def sweep(kernel, body, arguments="[1]"):
    """Returns the first trial's error, and what was written to stderr."""
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    result = kernel.run(f"def fit(n):\n{lines}records = afresh.refit(fit, {arguments})")
    return kernel.value("records[0].error and repr(records[0].error)"), result.stderr


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("oof[[2, 3]] = n", "oof"),
        ("big[1 << 22] = 0", "big"),
        ("tail[0] = 0", "big"),
        ("masked[0] = np.ma.masked", "masked"),
        ("raw[0] = n", "raw"),
        ("scores.append(n)", "scores"),
        ("globals()['sco' + 'res'].append(n)", "scores"),
        ("nested['folds'][0]['seen'].add(n)", "nested"),
        ("groups[1][2].append(n)", "groups"),
        ("options.epochs += 1", "options"),
        ("global best; best = n", "best"),
        ("global unheard_of; unheard_of = n", "unheard_of"),
        ("global oof; del oof", "oof"),
        ("frame.loc[1, 'a'] = 9", "frame"),
        ("frame.loc[1, 'text'] = 'w'", "frame"),
        ("frame.loc[1, 'n'] = 9", "frame"),
        ("frame['new'] = n", "frame"),
        ("ridge.fit(X, y)", "ridge"),
        ("trainer.fit(n)", "trainer"),
        ("tally.n += 1", "tally"),
        ("settings.keys.append(n)", "settings"),
        ("Trainer.made += 1", "Trainer.made"),
        ("counter()", "calls"),
        ("remember(n)", "a default argument of remember"),
        ("helpers.count()", "helpers.runs"),
        ("from helpers import history; history.append(n)", "helpers.history"),
        (
            "big[1 << 20] = 0; os.fork() or time.sleep(1000)",
            "big",
        ),
    ],
)
def test_a_write_with_nothing_returned_is_an_error_that_names_the_data(shared, body, name):
    error, _ = sweep(shared, body)
    assert error and error.startswith("LostWriteError")
    assert f"its changes to {name} stayed" in error


@pytest.mark.parametrize(
    "body",
    [
        "np.save('out.npy', oof + big[:10]); (folder / 'out.txt').write_text(str(folder))",
        "big[: 1 << 20] = 1; oof[:] = 0; nested['rate'] = n / 2; scores.append(1); scores.pop()",
        "rng.random(); legacy.rand(); dice.gauss(0, 1); random.gauss(0, 1); np.random.rand()",
        "square(n); trainer.size; Mode.A | Mode.B; groups[1][2]; log.debug('%s', re.compile('a'))",
        "frame.describe(); frame.values; frame['a']; frame.loc[1]; frame.T; repr(frame)\n"
        "frame.groupby('kind').a.mean(); frame.sort_values('text').to_csv('out.csv')\n"
        "frame.index.is_unique; frame.merge(frame); frame.day.dt.year; frame.to_parquet('out')",
        "part = frame[['a', 'b']]; part.loc[0, 'a'] = 5; fitted.predict(X); repr(fitted)",
        "Trainer().fit(n); import wave\nfor _ in range(3): np.ones(3)[0] = 2",
        "!true",
    ],
)
def test_reads_caches_and_files_raise_no_alarm(shared, body):
    assert sweep(shared, body) == (None, "")


def test_such_trials_fail_at_their_first_attempt_and_the_cell_shows_the_way(shared):
    _, stderr = sweep(shared, "if n: oof[n] = 1", "range(3), retries=2")
    assert shared.value("[(r.state, r.attempts) for r in records]") == [
        *(("done", 1), ("failed", 1), ("failed", 1))
    ]
    assert stderr.count("Return the new values") == 1
    assert shared.value("isinstance(records[1].error, afresh.LostWriteError), bool(oof.any())") == (
        (True, False)
    )


def test_with_a_value_returned_the_call_names_the_data_once(shared):
    error, stderr = sweep(shared, "oof[n] = 1\nif n: scores.append(n)\nreturn 0", "range(3)")
    assert error is None
    assert stderr.count("afresh:") == 1 and "changes to oof, scores stayed" in stderr
    loop = "for n in range(3): isolated_fit(n)"
    shared.run("isolated_fit = afresh.isolated(fit)")
    for _ in range(2):
        stderr = shared.run(loop).stderr
        assert (stderr.count("oof"), stderr.count("scores")) == (1, 1)


def test_what_may_be_a_cache_or_a_read_is_named_and_is_no_error(shared):
    error, stderr = sweep(shared, "helpers.table(); n.pop('rate')", "[{'rate': 1}]")
    assert error is None
    assert "changes to helpers._table, the argument n stayed" in stderr


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("afresh.isolated(lambda out: out.fill(1))(np.zeros(3))", "the argument out"),
        ("afresh.isolated(lambda *, out: out.fill(1))(out=oof)", "oof"),
        ("afresh.isolated(trainer.fit)(1)", "trainer"),
        ("afresh.isolated(Trainer().fit)(1)", "the data behind Trainer.fit"),
        ("afresh.isolated(functools.partial(list.append, scores))(1)", "scores"),
        ("afresh.isolated(lambda: afresh.isolated(counter)() or 1)()", "calls"),
        ("raise afresh.refit(lambda t: t.update(loss=1), [{}])[0].error", "the argument t"),
    ],
)
def test_arguments_and_bound_objects_are_the_callers_too(shared, call, name):
    result = shared.execute(call)
    assert result.ename == "LostWriteError"
    assert f"its changes to {name} stayed" in result.evalue


def test_what_is_changed_and_returned_is_not_left_behind(shared):
    result = shared.run("trained = afresh.isolated(lambda model: model.fit(X, y))(ridge)")
    assert result.stderr == ""
    assert shared.value("hasattr(trained, 'coef_'), hasattr(ridge, 'coef_')") == (True, False)


def test_cpu_cells_still_bring_their_changes_back(shared):
    result = shared.run("%%cpu\nraw[3] = 7")
    assert (result.stderr, shared.value("raw[3]")) == ("", 7)


def test_set_up_cells_and_memmaps_are_not_the_trials_doing(kernel):
    kernel.run("""
import afresh, numpy as np
shared = np.memmap("shared", "int8", "w+", shape=4)
private = np.memmap("shared", "int8", "c")
results = {"file": shared, "scores": np.zeros(3)}
starts, buffer = [], np.zeros(3)
""")
    kernel.run("%%on_reset\nstarts.append(1); buffer += 1; device = object()")
    assert sweep(kernel, "results['file'][n] = len(starts) + buffer[0] + (not device)") == (
        None,
        "",
    )
    assert kernel.value("bool(shared[1])")
    error, _ = sweep(kernel, "results['scores'][n] = private[n] = buffer[n] = 99")
    assert "its changes to buffer, private, results stayed" in error


def test_torch_models_may_be_used_and_moved_but_not_trained_in_vain(kernel):
    kernel.run("""
import afresh, torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
data, out, common = torch.rand(4, 2), torch.zeros(4), torch.zeros(4).share_memory_()
""")
    use = "torch.save((model.double().eval()(data.double()), out, common), 'out')"
    assert sweep(kernel, use) == (None, "")
    train = """model.double()(data.double()).sum().backward()
torch.optim.SGD(model.parameters(), 0.1).step()
out[n] = common[n] = 1"""
    assert "its changes to common, model, out stayed" in sweep(kernel, train)[0]


@pytest.mark.parametrize("ending", ["return x", "raise optuna.TrialPruned"])
def test_a_suggestion_that_the_study_cannot_see_is_an_error(shared, ending):
    result = shared.execute(f"""
@afresh.isolated
def objective(trial):
    x = trial.suggest_int("x", 0, 9)
    {ending}
optuna.create_study().optimize(objective, n_trials=2)
""")
    assert result.ename == "LostWriteError"
    assert "Call trial.suggest_* outside" in result.evalue


@pytest.mark.parametrize(
    ("call", "storage"),
    [("report(0.5, step=1)", None), ("study.stop()", None), ("study.stop()", "sqlite:///stop.db")],
)
def test_a_report_or_a_stop_that_the_study_cannot_see_is_an_error(shared, call, storage):
    shared.run(f"objective = afresh.isolated(lambda trial: trial.{call} or 1)")
    result = shared.execute(f"optuna.create_study(storage={storage!r}).optimize(objective, 2)")
    assert result.ename == "LostWriteError"


def test_an_insert_that_is_not_committed_is_a_lost_write(kernel):
    kernel.run("""
import afresh, sqlite3
db = sqlite3.connect("rows.db"); db.execute("create table rows(n)")
def insert(n):
    db.execute("insert into rows values (?)", (n,))
    n and db.commit()
records = afresh.refit(insert, [0, 1])""")
    assert kernel.value("[type(r.error).__name__ for r in records]") == [
        "LostWriteError",
        "NoneType",
    ]
    assert kernel.value("db.execute('select * from rows').fetchall()") == [(1,)]


def test_a_page_for_the_notebooks_pdf_is_an_error(kernel):
    kernel.run("""
import afresh, matplotlib.backends.backend_pdf as backend
pdf, figure = backend.PdfPages("pages.pdf"), backend.Figure()""")
    assert (
        kernel.execute("afresh.isolated(lambda: pdf.savefig(figure) or 1)()").ename
        == "LostWriteError"
    )


@pytest.mark.parametrize(
    ("make", "add"), [("v2.get_writer(path)", "append_data"), ("v3.imopen(path, 'w')", "write")]
)
def test_a_frame_for_the_notebooks_gif_is_an_error(kernel, make, add):
    kernel.run(f"""
import afresh, numpy as np
from imageio import v2, v3
def start(path):
    global writer
    writer = {make}
    return add(0), add(1)
def add(n): writer.{add}(np.full((8, 8, 3), 40 * n, "uint8")); return n
start("notebook.gif")""")
    assert kernel.execute("afresh.isolated(add)(2)").ename == "LostWriteError"
    kernel.run("%%cpu\nadd(2)")
    kernel.run("afresh.isolated(start)('own.gif'); add(3); writer.close()")
    assert kernel.value("[len(v2.mimread(f'{n}.gif')) for n in ('notebook', 'own')]") == [4, 2]


def test_a_trials_writer_is_finished_though_it_is_frozen(kernel):
    kernel.run("""
import afresh, gc, pyarrow as pa, pyarrow.parquet as pq
def write():
    global writer
    writer = pq.ParquetWriter("rows", (table := pa.table([[1]], ["n"])).schema)
    writer.write_table(table)
    gc.freeze()
    return 1
afresh.isolated(write)()""")
    assert kernel.value("pq.read_table('rows').num_rows") == 1


def test_a_csv_logger_that_has_been_used_is_refused(corpus_kernel):
    corpus_kernel.run("""
import afresh, glob
from lightning.pytorch.loggers import CSVLogger
def log(n): logger.log_metrics({"n": n}, n); logger.save(); return n
def sweep(): return [type(record.error).__name__ for record in afresh.refit(log, [1, 2])]
def rows(root):
    return sorted(row for f in glob.glob(f"{root}/*/*/*.csv") for row in open(f).read().split()[1:])
logger = CSVLogger("unused"); unused = sweep()
logger = CSVLogger("pinned", version=0); pinned = sweep()
logger = CSVLogger("used"); logger.log_metrics({"n": 0}, 0); used = sweep(); log(3)""")
    fine, lost = "NoneType", "LostWriteError"
    assert corpus_kernel.value("unused, rows('unused')") == ([fine, fine], ["1,1", "2,2"])
    assert corpus_kernel.value("pinned, rows('pinned')") == ([fine, lost], ["1,1"])
    assert corpus_kernel.value("used, rows('used')") == ([lost, lost], ["0,0", "3,3"])


def test_a_function_from_a_script_is_watched(kernel):
    (kernel.folder / "script.py").write_text("rows = []\ndef add(): rows.append(1)")
    kernel.run("import afresh\n%run script.py")
    assert kernel.execute("afresh.isolated(add)()").ename == "LostWriteError"


@pytest.mark.parametrize("dropped", ["original", "copy"])
@pytest.mark.parametrize("is_in_the_host", [True, False])
def test_a_temporary_folder_that_comes_back_lasts_as_long_as_either(
    kernel, dropped, is_in_the_host
):
    if not is_in_the_host:
        kernel.make_unclean()
    kernel.run("""
import afresh, gc, os, tempfile
both = {"original": tempfile.TemporaryDirectory(dir=".")}; path = both["original"].name""")
    kernel.run("both['copy'] = afresh.isolated(lambda: both['original'])()")
    kernel.run(
        "own = afresh.isolated(tempfile.TemporaryDirectory)(dir='.'); paths = path, own.name"
    )
    kernel.run(f"del both[{dropped!r}]; gc.collect();")
    assert kernel.value("list(map(os.path.exists, paths))") == [True, True]
    kernel.run("del both, own; gc.collect();")
    assert kernel.value("list(map(os.path.exists, paths))") == [False, False]


def test_an_attribute_for_a_copy_of_the_study_is_named(shared):
    result = shared.run("""
@afresh.isolated
def objective(trial):
    trial.set_user_attr("epochs", 1)
    return 1
optuna.create_study().optimize(objective, n_trials=2)
""")
    assert result.stderr.count("changes to the argument trial stayed") == 1


def test_suggestions_that_reach_the_study_are_left_alone(shared):
    result = shared.run("""
@afresh.isolated
def objective(trial):
    return trial.suggest_float("x", 0, 1)
early = optuna.create_study()
early.optimize(lambda trial: 0 * trial.suggest_float("x", 0, 1) + objective(trial), n_trials=2)
again = objective(early.best_trial)
stored = optuna.create_study(storage="sqlite:///study.db", sampler=optuna.samplers.RandomSampler(0))
stored.optimize(objective, n_trials=3)
""")
    assert result.stderr == ""
    assert shared.value("early.best_params['x'] == early.best_value == again")
    assert shared.value("all(t.params['x'] == t.value for t in stored.trials)")
    assert shared.value("len({t.value for t in stored.trials})") == 3
