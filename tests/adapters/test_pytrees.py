"""Classes that JAX and Flax know how to take apart, when they were defined after the host."""

import pytest

from frameworks import crash, reset, shared_kernel
from states import run_script

notebook = shared_kernel("""
import chex, dataclasses, equinox as eqx, flax, jax, numpy as np
from flax import linen as nn, struct
from jax import tree_util

def describe(tree):
    leaves, _ = jax.tree.flatten_with_path(jax.tree.map(lambda x: x + 1, tree))
    return {tree_util.keystr(path): float(leaf) for path, leaf in leaves}
""")

PAIR = """
class Tree:
    def __init__(self, a, b="static"): self.a, self.b = a, b
    @classmethod
    def tree_unflatten(cls, b, children): return cls(*children, b)
"""
# Each defines Tree, whose first argument is its one leaf, and gives the path to that leaf.
TREES = {
    "node class": (
        f"@tree_util.register_pytree_node_class{PAIR}"
        "    def tree_flatten(self): return [self.a], self.b",
        "[<flat index 0>]",
    ),
    "class with keys": (
        f"@tree_util.register_pytree_with_keys_class{PAIR}"
        "    def tree_flatten(self): return [self.a], self.b\n"
        "    def tree_flatten_with_keys(self): return [('/a', self.a)], self.b",
        "/a",
    ),
    "functions with keys": (
        f"{PAIR}tree_util.register_pytree_with_keys("
        "Tree, lambda t: ([('/a', t.a)], t.b), Tree.tree_unflatten)",
        "/a",
    ),
    "functions with and without keys": (
        f"{PAIR}tree_util.register_pytree_with_keys("
        "Tree, lambda t: ([('/a', t.a)], t.b), Tree.tree_unflatten, lambda t: ([t.a], t.b))",
        "/a",
    ),
    "dataclass": (
        "@dataclasses.dataclass\nclass Tree: a: float; b: str = 'static'; c: str = 'dropped'\n"
        "tree_util.register_dataclass(Tree, ['a'], ['b'], drop_fields=['c'])",
        ".a",
    ),
    "flax dataclass": (
        "@struct.dataclass\nclass Tree: a: float; b: str = struct.field(False, default='static')",
        ".a",
    ),
    "flax subclass": (
        "class Base(struct.PyTreeNode): a: float; b: str = 'a leaf'\n"
        "class Tree(Base): b: str = struct.field(False, default='static')",
        ".a",
    ),
    "equinox": (
        "class Base(eqx.Module):\n"
        "    b: str = eqx.field(static=True, default='static')\n"
        "    a: float\n"
        "    def __init__(self, a): self.a = a\n"
        "class Tree(Base): pass",
        ".a",
    ),
    "chex": ("@chex.dataclass\nclass Tree: a: float", ".a"),
}


@pytest.mark.parametrize("kind", TREES)
def test_a_tree_has_the_same_leaves_and_paths(notebook, kind):
    definition, path = TREES[kind]
    for event in (reset, crash):
        notebook.make_unclean()
        notebook.run(f"{definition}\ntree = Tree(a=1.0)")
        assert notebook.value("describe(tree)") == {path: 2.0}
        event(notebook)
        assert notebook.value("describe(tree), describe(Tree(a=2.0))") == ({path: 2.0}, {path: 3.0})


def test_a_dataclass_that_was_registered_before_afresh_was_imported(tmp_path):
    run_script(
        tmp_path,
        """
import dataclasses, jax
@dataclasses.dataclass(frozen=True, slots=True)
class Tree: name: str; a: float
tree = jax.tree_util.register_dataclass(Tree, ["a"], ["name"])("static", 1.0)
import afresh
afresh.save_state("state")
""",
    )
    run_script(
        tmp_path, "import afresh; afresh.load_state('state'); assert jax.tree.leaves(tree) == [1]"
    )


def test_a_checkpoint_has_every_field(notebook):
    notebook.make_unclean()
    notebook.run("""
@struct.dataclass
class Statistics:
    mean: float

class State(struct.PyTreeNode):
    step: int
    statistics: Statistics
""")
    reset(notebook)
    saved = notebook.value("flax.serialization.to_state_dict(State(1, Statistics(0.5)))")
    assert saved == {"step": 1, "statistics": {"mean": 0.5}}


def test_flax_modules_give_the_same_output(notebook):
    notebook.make_unclean()
    notebook.run("""
from flax import nnx

class Linen(nn.Module):
    width: int
    scale: float = 2.0
    @nn.compact
    def __call__(self, x): return nn.Dense(self.width)(x) * self.scale

class Wider(Linen):
    width: int = 3

class Stateful(nnx.Module):
    def __init__(self): self.layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))

def outputs(x=np.ones(2)):
    linen = Wider(name="wider").init_with_output(jax.random.key(0), x)[0]
    return linen.tolist(), nnx.jit(lambda model: model.layer(x))(Stateful()).tolist()
""")
    before = notebook.value("outputs()")
    assert not {"Linen", "Wider", "Stateful"} & set(reset(notebook)["released"])
    assert notebook.value("outputs()") == before


def test_a_hook_that_ignores_fields_leaves_no_trace_of_them(kernel):
    kernel.make_unclean()
    kernel.run("""
import abc, dataclasses

@dataclasses.dataclass
class Run(abc.ABC):
    name: str
    losses: list = dataclasses.field(default_factory=list)
    epochs: int = 3
""")
    before = kernel.value("sorted(vars(Run))")
    reset(kernel)
    assert kernel.value("sorted(vars(Run))") == before
    assert kernel.value("vars(Run('a'))") == {"name": "a", "losses": [], "epochs": 3}
