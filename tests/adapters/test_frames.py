"""NumPy's settings, and what people put on the frames of pandas and Polars."""

from frameworks import reset


def test_numpy_keeps_its_callback_for_errors(kernel):
    kernel.run("import numpy as np; heard = []")
    kernel.make_unclean()
    kernel.run("np.seterrcall(lambda kind, _: heard.append(kind)); np.seterr(divide='call');")
    reset(kernel)
    kernel.run("np.ones(1) / 0;")
    assert kernel.value("heard") == ["divide by zero"]


def test_frames_keep_their_attributes(kernel):
    kernel.run("import pandas as pd, polars as pl")
    kernel.make_unclean()
    kernel.run("""
chunks = pl.concat([pl.Series([1]), pl.Series([2])], rechunk=False)
frame = pd.DataFrame({"a": [1]}); frame._scale = 2
holders = frame, pd.Index([1]), pd.RangeIndex(1), chunks, chunks.to_frame(), pl.LazyFrame()
for holder in holders: holder.source = "survey"
""")
    assert reset(kernel)["released"] == {}
    assert kernel.value("[holder.source for holder in holders]") == ["survey"] * 6
    assert kernel.value("frame._scale") == 2


def test_a_polars_column_without_a_name_gets_none(kernel):
    kernel.run("import polars as pl")
    kernel.make_unclean()
    kernel.run("frame = pl.read_csv(b',a\\n0,1\\n')")
    reset(kernel)
    assert kernel.value("frame.columns") == ["", "a"]
