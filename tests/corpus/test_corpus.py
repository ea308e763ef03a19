"""A sample of the corpus, and the runner's own verdicts. `make corpus` runs all of it."""

import os
import random

import pytest

import corpus
import in_blocks
from client import Result
from variants import Variant, all_variants
from verdicts import judge, verdict_on

SEED = int(os.environ.get("CORPUS_SEED", 1))
LIBRARIES = 24  # with one variant each, about three minutes on one core


def sample():
    chance = random.Random(SEED)
    for notebook in chance.sample(corpus.notebooks(), LIBRARIES):
        thorough = [each for each in all_variants(notebook) if each.reset_before is None]
        variant = chance.choice(thorough)
        yield pytest.param(notebook, variant, id=f"{notebook.library}-{variant.start}")


@pytest.mark.parametrize(("notebook", "variant"), list(sample()))
def test_a_notebook_is_right_or_fails_clearly(notebook, variant):
    run = judge(notebook, variant)
    assert run.verdict in ("right", "error"), f"{variant}: {run.verdict}\n{run.evidence}"


def test_blocks_log_to_mlflows_active_run():
    notebook = next(each for each in corpus.notebooks() if each.module == "mlflow")
    got = in_blocks.run(in_blocks.script(notebook, 1))
    assert got.stdout.splitlines() == [
        "True",
        "fold FINISHED {'dice': 0.4} []",
        "baseline FINISHED {'dice': 0.7} ['depth', 'rate']",
    ]


def example(*cells):
    return corpus.Notebook("example", "tests", "example", cells)


@pytest.mark.parametrize(("reset_before", "verdict"), [(1, "right"), (2, "silent")])
def test_the_runner_sees_a_real_difference(reset_before, verdict):
    notebook = example("import os", "first = os.getpid()", "print(os.getpid() == first)")
    assert judge(notebook, Variant("early", reset_before)).verdict == verdict


@pytest.mark.parametrize(
    ("losses", "raised", "verdict"),
    [
        ({"released": {"model": "why"}}, "NameError", "error"),
        ({"left": {"example": "why"}}, "KeyError", "error"),
        ({"left": {"example": "why"}}, None, "named"),
        ({"stale": ["model"]}, None, "named"),
        ({"released": {"unrelated": "why"}}, None, "silent"),
        ({}, "KeyError", "silent"),
    ],
)
def test_only_a_loss_that_concerns_the_cell_excuses_it(losses, raised, verdict):
    report = {"released": {}, "stale": [], "problems": []} | losses
    result = Result({"ename": raised, "evalue": ""})
    assert verdict_on(example(), "print(model)", result, [report]) == verdict


@pytest.mark.parametrize(
    ("cells", "verdict"),
    [
        (["n = 1", "print(n)"], "right"),
        (["first = os.getpid()", "print(os.getpid() == first)"], "silent"),
        (["packer = zlib.compressobj()", "print(packer.flush())"], "error"),
    ],
)
def test_the_runner_sees_what_blocks_do(cells, verdict):
    runs = in_blocks.judge_all(example("import os, zlib", *cells))
    assert [run.verdict for run in runs.values()] == [verdict] * 2
