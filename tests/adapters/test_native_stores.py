"""Libraries that keep the user's data behind a handle."""

import subprocess

import pytest

from client import corpus_python
from frameworks import crash, reset


def test_duckdb(corpus_kernel):
    kernel = corpus_kernel
    kernel.run("import duckdb")
    reset(kernel)
    kernel.run("%reset_gpu --dry-run")
    assert kernel.status()["clean"]
    kernel.run("duckdb.sql('create table unnamed as select 0')")
    reset(kernel)
    assert kernel.value(
        "__import__('afresh').isolated(lambda: duckdb.sql('from unnamed').fetchall())()"
    ) == [(0,)]
    kernel.run("""
duckdb.sql("create table t as select 1 as a")
db, other, file, busy = (duckdb.connect(n) for n in (":memory:", ":memory:", "a.db", "b.db"))
db.execute("create sequence s; create table u as select nextval('s'); set default_order = 'desc'")
file.execute("create table v as select 3"); cursor = db.cursor()
default = duckdb.default_connection()
busy.execute("begin; create table w as select 4")
with duckdb.connect() as closed: pass""")
    kernel.run("db.execute('select * from range(5000)');\n%reset_gpu --dry-run")
    assert kernel.value("len(db.fetchall())") == 5000
    assert "busy" in kernel.reset("--force --keep file busy")["released"]
    reset(kernel, "--keep file")
    kernel.run("cursor.execute(\"insert into u values (nextval('s'))\");")
    assert kernel.value("db.sql('from u order by 1').fetchall()") == [(2,), (1,)]
    assert kernel.value("duckdb.sql('from t').fetchall(), file.sql('from v').fetchall()") == (
        *([(1,)], [(3,)]),
    )
    assert kernel.value("default is duckdb.default_connection()")
    assert kernel.value(
        "[c.sql('show tables').fetchall() for c in (other, duckdb.connect('b.db'))]"
    ) == [[], []]
    kernel.run("file.close()")
    opening = [corpus_python(), "-c", "import duckdb; duckdb.connect('a.db')"]
    subprocess.run(opening, cwd=kernel.folder, check=True)
    crash(kernel)
    assert kernel.value("duckdb.sql('from t').fetchall()") == [(1,)]


@pytest.mark.parametrize("event", [reset, crash])
def test_lightgbm(corpus_kernel, event):
    kernel = corpus_kernel
    kernel.run("""
import lightgbm, numpy as np
X = np.random.rand(500, 4); X[:, 3] = X[:, 3] > 0.5
data = lightgbm.Dataset(X, X[:, 0], weight=X[:, 1], init_score=X[:, 2], categorical_feature=[3])
valid = data.create_valid(X[:99], X[:99, 0])
def train():
    return lightgbm.train({"verbose": -1, "max_bin": 31}, data, 3, valid_sets=[valid])""")
    kernel.make_unclean()
    kernel.run("first = train(); part = data.subset([1, 2, 3]).construct()")
    event(kernel)
    assert kernel.value("train().model_to_string() == first.model_to_string()")
    assert kernel.value("train().best_score == first.best_score, part.num_data()") == (True, 3)


def test_a_catboost_model_comes_back_from_a_trial_with_its_evaluations(corpus_kernel):
    corpus_kernel.run("""
import afresh, catboost, numpy as np
X = np.random.rand(99, 4)
def fit(): return catboost.CatBoostRegressor(2, verbose=0).fit(X, X[:, 0], eval_set=(X, X[:, 0]))
model = afresh.isolated(fit)()""")
    assert corpus_kernel.value("model.n_features_in_, len(model.get_test_eval())") == (4, 99)


@pytest.mark.parametrize("module", ["torch.utils.tensorboard", "tensorboardX"])
def test_tensorboard(corpus_kernel, module):
    kernel = corpus_kernel
    kernel.run(f"from {module} import SummaryWriter; writer = SummaryWriter('runs')")
    for step in range(2):
        kernel.run(f"writer.add_scalar('loss', 1, {step})")
        reset(kernel)
    kernel.run("""
writer.add_scalar("loss", 1, 2); writer.close()
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
steps = [event.step for event in EventAccumulator("runs").Reload().Scalars("loss")]""")
    assert kernel.value("steps") == [0, 1, 2]
    assert len(list((kernel.folder / "runs").iterdir())) == 1


def test_the_functions_of_a_polars_query_see_the_live_globals(kernel):
    kernel.run("""
import polars as pl
scale = 2
scaled = pl.col("n").map_elements(lambda n: n * scale, return_dtype=pl.Int64)
def shift(frame): return frame + scale
query = pl.LazyFrame({"n": [1]}).select(scaled).map_batches(shift)""")
    for _ in range(2):
        assert reset(kernel)["released"] == {}
    kernel.run("scale = 10")
    assert kernel.value(
        "query.collect().item(), pl.DataFrame({'n': [2]}).select(scaled).item()"
    ) == (20, 20)


@pytest.mark.parametrize("is_in_host", [True, False])
def test_an_arrow_buffer_stays_on_its_bytearray_or_array(kernel, is_in_host):
    kernel.run("import array, pyarrow as pa")
    if not is_in_host:
        kernel.make_unclean()
    kernel.run("""
data, numbers = bytearray(b"abcd"), array.array("q", [1, 2]); buffer = pa.py_buffer(data)[1:]
column = pa.Array.from_buffers(pa.int64(), 2, [None, pa.py_buffer(numbers)])""")
    for turn in range(2):
        kernel.make_unclean()
        kernel.run("data[1] += 1; numbers[0] += 1")
        reset(kernel)
        kernel.run("data[3] += 1; numbers[1] += 1")
        assert kernel.value("buffer.to_pybytes() == data[1:]")
        assert kernel.value("column.to_pylist()") == [2 + turn, 3 + turn]


def test_duckdb_draws_nothing_from_a_lost_seed(corpus_kernel):
    kernel = corpus_kernel
    kernel.run("""
import duckdb, pandas
db, other, frame = duckdb.connect(), duckdb.connect(), pandas.DataFrame({"a": [1]})
def seeded(db):
    db.execute("select setseed(0.5)").fetchall()
    return db.sql("select random()").fetchall()
first = seeded(db); seeded(duckdb); db.execute("create view noise as select random()");""")
    for _ in range(2):
        assert reset(kernel)["released"] == {}
    for query in "select random()", "from noise", "select uuid()", "from range(9) using sample 1":
        assert "setseed again" in kernel.execute(f"db.sql({query!r}).fetchall()").traceback
    assert "setseed again" in kernel.execute("duckdb.sql('select random()').fetchall()").traceback
    assert kernel.value("seeded(db) == seeded(duckdb) == first")
    assert kernel.value("len(other.sql('select random()').fetchall())") == 1
    assert kernel.value("(lambda own: db.execute('from own').fetchall())(frame)") == [(1,)]


def test_a_default_connection_that_is_replaced_lets_go_of_its_file(corpus_kernel):
    corpus_kernel.run("""
import duckdb
duckdb.set_default_connection(duckdb.connect("runs.db"))
duckdb.execute("select setseed(0.5)").fetchall()
duckdb.set_default_connection(duckdb.connect())
duckdb.connect("runs.db", read_only=True).close()""")


@pytest.mark.parametrize("config", [{}, {"threads": 1}], ids=["unclean", "in the host"])
def test_duckdb_finds_a_database_in_memory_by_its_name(corpus_kernel, config):
    kernel = corpus_kernel
    kernel.run(f"""
import duckdb
def connect(name): return duckdb.connect(":memory:" + name, config={config})
db, other = connect("runs"), connect("other"); cursor = db.cursor()
db.execute("create table runs (n int)");""")
    for count in 1, 2:
        kernel.make_unclean()
        kernel.run("connect('runs').execute('insert into runs values (1)');")
        reset(kernel)
        kernel.run("found = [len(c.table('runs')) for c in (db, cursor, connect('runs'))]")
        assert kernel.value("found") == [count] * 3
    kernel.run("assert not connect('other').sql('show tables').fetchall()")
    kernel.run("cursor.close(); db.close()")
    kernel.run("assert not connect('runs').sql('show tables').fetchall()")


@pytest.mark.parametrize("holder", ["cursor = db.cursor()", "duckdb.set_default_connection(db)"])
def test_a_duckdb_database_keeps_its_name_without_its_first_connection(corpus_kernel, holder):
    corpus_kernel.run(f"""
import duckdb
db = duckdb.connect(":memory:runs").execute("create table runs as select 1")
{holder}
del db""")
    for _ in range(2):
        reset(corpus_kernel)
        assert corpus_kernel.value("len(duckdb.connect(':memory:runs').table('runs'))") == 1


def test_duckdbs_memory_limit_does_not_shrink(corpus_kernel):
    kernel = corpus_kernel
    kernel.run("import duckdb; db = duckdb.connect(config={'memory_limit': '4GB'})")
    for _ in range(2):
        reset(kernel)
        kernel.run("shown = db.sql(\"select current_setting('memory_limit')\").fetchall()")
        assert kernel.value("shown") == [("3.7 GiB",)]


def test_duckdb_types_and_relations(corpus_kernel):
    kernel = corpus_kernel
    kernel.run("""
import duckdb; from duckdb import sql
db = duckdb.connect(); db.execute("create table t as select 1 as a, {'b': [1.5]} as c")
kinds = db.table("t").types; names = list(map(str, kinds))""")
    assert reset(kernel)["released"] == {}
    assert kernel.value("kinds == db.table('t').types, list(map(str, kinds)) == names") == (
        *(True, True),
    )
    assert kernel.value("sql is duckdb.sql")


@pytest.mark.parametrize("event", [reset, crash])
def test_shapelys_geometries_stay_prepared_and_on_their_grid(corpus_kernel, event):
    kernel = corpus_kernel
    kernel.run("""
import shapely
early, undone = shapely.box(0, 0, 1, 1), shapely.box(0, 0, 2, 2); shapely.prepare(undone)""")
    kernel.make_unclean()
    kernel.run("""
late = shapely.set_precision(shapely.box(0, 0, 3.3, 3), 0.5)
ring = shapely.LinearRing(early.exterior)
shapely.prepare([early, late]); shapely.destroy_prepared(undone)
shapes = [early, undone, late, ring]""")
    seen = """[(s.wkt, bool(shapely.is_prepared(s)), float(shapely.get_precision(s)))
        for s in shapes]"""
    before = kernel.value(seen)
    assert [facts[1:] for facts in before] == [(True, 0), (False, 0), (True, 0.5), (False, 0)]
    event(kernel)
    assert kernel.value(seen) == before
    assert kernel.value("shapes[0] is early")


def test_arrow_keeps_its_numbers_of_threads(kernel):
    kernel.run("import pyarrow as pa")
    kernel.make_unclean()
    kernel.run("pa.set_cpu_count(37); pa.set_io_thread_count(3)")
    reset(kernel)
    assert kernel.value("pa.cpu_count(), pa.io_thread_count()") == (37, 3)


def test_a_bilevel_image_keeps_the_values_of_its_pixels(kernel):
    kernel.run("from PIL import Image")
    kernel.make_unclean()
    kernel.run("image = Image.new('1', (4, 1)); image.putdata([0, 1, 7, 255])")
    reset(kernel)
    assert kernel.value("image.mode, list(image.im)") == ("1", [0, 1, 7, 255])


SHARED_IMAGES = """
grey, deep = np.zeros((3, 4, 5), "uint8"), np.zeros((4, 5), "uint16")
colour, raw = np.zeros((300, 400, 4), "uint8"), bytearray(32)
images = [Image.fromarray(array) for array in (grey[1], grey[2, :1], deep, colour, grey[0].T)]
images.append(Image.frombuffer("L", (5, 4), raw, "raw", "L", 8, -1))
images.append(Image.frombuffer("P", (5, 4), grey[0], "raw", "P", 0, 1))
images[-1].im.putpalette("RGB", "RGB", bytes(range(255)))
images.append(images[0].copy())
"""
CHANGE_ARRAYS = """
for array in grey, deep, colour, np.frombuffer(raw, "uint8"):
    array += np.arange(array.size).astype(array.dtype).reshape(array.shape)
"""
PIXELS = "[zlib.crc32(image.convert('RGBA').tobytes() + image.tobytes()) for image in images]"


@pytest.mark.parametrize("carry", [reset, crash])
@pytest.mark.parametrize("is_in_the_host", [False, True])
def test_an_image_still_shows_the_array_that_it_was_made_on(kernel, carry, is_in_the_host):
    imports = "import zlib, numpy as np; from PIL import Image"
    plain = {}
    exec(imports + SHARED_IMAGES + 2 * CHANGE_ARRAYS, plain)
    kernel.run(imports + SHARED_IMAGES * is_in_the_host)
    kernel.make_unclean()
    kernel.run(SHARED_IMAGES * (not is_in_the_host) + CHANGE_ARRAYS)
    carry(kernel)
    kernel.run(CHANGE_ARRAYS)
    assert kernel.value(PIXELS) == eval(PIXELS, plain)


def test_a_drawing_goes_on_with_a_font_that_is_in_memory(kernel):
    kernel.run("from PIL import Image, ImageDraw, ImageFont")
    kernel.make_unclean()
    kernel.run("""
image, font = Image.new("L", (60, 60)), ImageFont.load_default(30)
drawing = ImageDraw.Draw(image)
def write():
    image.paste(0, (0, 0, 60, 60))
    drawing.text((0, 0), "hi", fill=255), drawing.text((0, 20), "ho", fill=255, font=font)
    return image.tobytes()
expected = write()""")
    reset(kernel)
    assert kernel.value("write() == expected and any(expected)")


def test_a_tokenizer_goes_on_splitting_special_tokens(kernel):
    kernel.run("import tokenizers")
    kernel.make_unclean()
    kernel.run("""
tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1}, []))
tokenizer.add_special_tokens(["ab"])
tokenizer.encode_special_tokens = True""")
    reset(kernel)
    assert kernel.value("tokenizer.encode('ab').ids") == [0, 1]


def test_a_canvas_keeps_what_it_has_drawn(kernel):
    kernel.run("""
import zlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure""")
    kernel.make_unclean()
    kernel.run("canvas = FigureCanvasAgg(Figure()); canvas.figure.subplots().plot([1, 2])")
    kernel.run("canvas.draw()")
    expected = kernel.value("zlib.crc32(canvas.buffer_rgba())")
    reset(kernel)
    assert kernel.value("zlib.crc32(canvas.buffer_rgba())") == expected


def test_a_faiss_index_keeps_the_options_that_its_saved_form_lacks(corpus_kernel):
    kernel, found = corpus_kernel, "[index.search(X[:5], 3)[1].tolist() for index in indexes]"
    kernel.run("import faiss, numpy as np; faiss.omp_set_num_threads(1)")
    kernel.make_unclean()
    kernel.run("""
X = np.random.RandomState(0).rand(500, 8).astype("float32")
kinds = "IVF4,Flat", "PCA4,IVF4,PQ2x2", "IVF4_HNSW4,SQ8,RFlat"
indexes = [faiss.index_factory(8, kind) for kind in kinds]
for index in indexes:
    index.train(X), index.add(X)
    inner = faiss.extract_index_ivf(index)
    inner.nprobe, inner.max_codes, inner.cp.seed = 3, 10, 5
del inner""")
    expected = kernel.value(found)
    for cell in "%reset_gpu", "%save_state saved\ndel indexes\n%load_state saved":
        kernel.run(cell)
        assert kernel.value(found) == expected
        assert kernel.value("[faiss.extract_index_ivf(i).cp.seed for i in indexes]") == [5, 5, 5]


def test_wandb_starts_another_service_once_its_own_has_ended(corpus_kernel):
    kernel = corpus_kernel
    kernel.run("""
import afresh, glob, os
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
os.environ.update(dict.fromkeys(["WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"], os.getcwd()))
import wandb
def track():
    with wandb.init() as run: run.log({"loss": 1})""")
    kernel.run("%%cpu\ntrack()")
    kernel.run("with afresh.gpu_scope(): track()")
    for event in reset, crash:
        kernel.run("track()")
        event(kernel)
    kernel.run("track()")
    assert kernel.value("len(glob.glob('wandb/offline-run-*/*.wandb'))") == 5
