"""The hooks of `saved_tensors_hooks`.

They are the user's and may not cross, which must not cost PyTorch's other settings.
"""

from typing import Any

import torch

from afresh.plugins.api import Adapter


def _swap(new: list[Any]) -> list[Any]:
    """Innermost last. Only the top of their stack can be read."""
    autograd, old = torch._C._autograd, []
    while top := getattr(autograd, "_top_saved_tensors_default_hooks", lambda _: None)(True):
        old.append(top)
        autograd._pop_saved_tensors_default_hooks()
    for hooks in new:
        autograd._push_saved_tensors_default_hooks(*hooks)
    return old[::-1]


class SavedTensors(Adapter):
    module = "torch.autograd.graph"
    _late: list[Any] | None = None

    def save_settings(self) -> Any:
        _swap(hooks := _swap([]))
        return hooks

    def restore_settings(self, settings: Any) -> None:
        self._late = settings

    def finish(self) -> list[str]:
        late, self._late = self._late, None
        if late is not None:
            _swap(late)
        return []


ADAPTER = SavedTensors()
