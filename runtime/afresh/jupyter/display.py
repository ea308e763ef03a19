"""Results and rich displays, sent to the client."""

import threading
from collections.abc import Callable
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher

from afresh.process import channel, parents, streams
from afresh.process.channel import Json

Hook = Callable[[Json], Json | None]


class _Hooks(threading.local):
    """A thread's filters on its displays. Each returns the message, or None if it has taken it."""

    def __init__(self) -> None:
        self.hooks: list[Hook] = []

    def send(self, kind: str, content: Json) -> None:
        streams.flush()
        for hook in self.hooks:
            header, parent = {"msg_type": kind}, parents.current().get("header", {})
            passed = hook(header | {"header": header, "parent_header": parent, "content": content})
            if passed is None:
                return
            content = passed["content"]
        channel.publish(kind, content)


_displays = _Hooks()


class ResultHook(DisplayHook):
    is_formatting = False

    def compute_format_data(self, result: object) -> Any:
        self.is_formatting = True
        try:
            return super().compute_format_data(result)
        finally:
            self.is_formatting = False

    @staticmethod
    def semicolon_at_end_of_expression(expression: str) -> bool:
        """IPython tokenises the whole cell to find out."""
        return ";" in expression and bool(DisplayHook.semicolon_at_end_of_expression(expression))

    @property
    def prompt_count(self) -> int:
        """The same under every IPython: the shell counts a cell before it runs."""
        assert self.shell is not None
        return int(self.shell.execution_count) - 1

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Json, md_dict: Json | None = None) -> None:
        streams.flush()
        content = {"execution_count": self.prompt_count, "data": format_dict}
        channel.publish("execute_result", content | {"metadata": md_dict or {}})


class Publisher(DisplayPublisher):
    def publish(
        self,
        data: Json,
        metadata: Json | None = None,
        source: Any = None,
        *,
        transient: Json | None = None,
        update: bool = False,
        **kwargs: Any,
    ) -> None:
        self._validate_data(data, metadata)
        _displays.send(
            "update_display_data" if update else "display_data",
            {"data": data, "metadata": metadata or {}, "transient": transient or {}},
        )

    def clear_output(self, wait: bool = False) -> None:
        _displays.send("clear_output", {"wait": wait})

    def register_hook(self, hook: Hook) -> None:
        _displays.hooks.append(hook)

    def unregister_hook(self, hook: Hook) -> bool:
        found = hook in _displays.hooks
        if found:
            _displays.hooks.remove(hook)
        return found
