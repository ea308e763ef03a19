"""igraph's adapter, on an imitation that also holds its generator where no carry sees it."""

from frameworks import reset

IMITATION = """
import os, random
_held = {}  # by process, as a native library's state is

def set_random_number_generator(generator): _held[os.getpid()] = generator
def draw(): return _held.get(os.getpid(), random).random()
"""


def test_it_goes_on_drawing_from_the_generator_that_it_was_given(kernel):
    (folder := kernel.folder / "site-packages").mkdir()
    (folder / "igraph.py").write_text(IMITATION)
    kernel.run("import random, sys; sys.path.append('site-packages'); import igraph")
    kernel.make_unclean()
    kernel.run("mine, same = random.Random(3), random.Random(3)")
    kernel.run("igraph.set_random_number_generator(mine)")
    reset(kernel)
    assert kernel.value("[igraph.draw(), mine.random()] == [same.random(), same.random()]")
