"""NumPy's settings, and what people put on the frames of pandas and Polars."""

import pytest

from frameworks import crash, reset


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


@pytest.mark.parametrize("event", [reset, crash])
def test_polars_categories_keep_their_codes(kernel, event):
    codes = "last.to_physical().to_list(), frame['lists'].to_physical().to_list(), code_of('a')"
    kernel.run("import polars as pl")
    kernel.make_unclean()
    kernel.run("""
def code_of(name): return pl.Series([name], dtype=pl.Categorical).to_physical().item()
last = pl.Series([*"abcd"], dtype=pl.Categorical).reverse().head(2)
own = pl.Categorical(pl.Categories("own"))
frame = pl.DataFrame({"lists": pl.Series([[*"xy"], [*"zy"]], dtype=pl.List(own))}).tail(1)""")
    assert kernel.value(codes) == ([3, 2], [[2, 1]], 0)
    event(kernel)
    assert kernel.value(codes) == ([3, 2], [[2, 1]], 0)


def test_options_that_native_code_holds(kernel):
    options = "repr(pl.Series([1.23456] * 9)), scipy.special.geterr(), np.getbufsize()"
    kernel.run("import polars as pl, scipy.special, numpy as np")
    kernel.make_unclean()
    kernel.run("""
pl.Config.set_float_precision(2), pl.Config.set_tbl_rows(2)
scipy.special.seterr(singular="raise"), np.setbufsize(16384)""")
    expected = kernel.value(options)
    reset(kernel)
    assert kernel.value(options) == expected
