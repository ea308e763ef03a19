"""What stands for an autograd graph that has ended, so that no gradient silently stops there."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import torch

_LOST = (
    "this tensor was computed before a reset or in a gpu_scope, and its autograd graph "
    "ended with that process. Compute it again, or detach() it."
)
_nodes: weakref.WeakSet[Any] = weakref.WeakSet()


class LostGraph(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_context: Any, _anchor: Any, values: list[Any]) -> Any:
        return values[0]

    @staticmethod
    def backward(_context: Any, _gradient: Any) -> NoReturn:
        raise RuntimeError(_LOST)


def _node_of(end: Any) -> Any:
    """For a tensor or a GradientEdge."""
    return end.grad_fn if isinstance(end, torch.Tensor) else getattr(end, "node", None)


def _may_lie_behind(node: Any) -> bool:
    """A leaf's or a lost one. What has been computed since cannot have gone into a lost graph."""
    return node is None or node in _nodes or not node.next_functions


def _lost_behind(outputs: Sequence[Any]) -> Iterator[Any]:
    waiting, seen = list(map(_node_of, outputs)), {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
            if node in _nodes:
                yield node


@functools.cache
def _guard_named_inputs() -> None:
    """Given inputs, PyTorch skips each node that does not lead to one, as a lost one never does."""
    plain = torch.autograd._engine_run_backward

    @functools.wraps(plain)
    def run_backward(outputs: Sequence[Any], *arguments: Any, **options: Any) -> Any:
        _gradients, _retains, _creates, inputs, *_ = arguments
        wanted = list(filter(_may_lie_behind, map(_node_of, inputs))) if _nodes else []
        for lost in _lost_behind(outputs) if wanted else ():
            if any(node is not lost for node in wanted):
                raise RuntimeError(_LOST)
        return plain(outputs, *arguments, **options)

    torch.autograd._engine_run_backward = run_backward


def with_lost_graph(values: torch.Tensor) -> Any:
    with torch.enable_grad():
        tensor = LostGraph.apply(torch.empty(0, device="cpu", requires_grad=True), [values])
    _nodes.add(tensor.grad_fn)
    if hasattr(torch.autograd, "_engine_run_backward"):  # from 2.3
        _guard_named_inputs()
    return tensor
