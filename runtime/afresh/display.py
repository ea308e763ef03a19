"""Results and rich displays, sent to the client."""

import sys
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher

from afresh import channel
from afresh.channel import Json


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):  # the user may have put buffers in front of ours
        stream.flush()


class ResultHook(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Json, md_dict: Json | None = None) -> None:
        _flush_streams()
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
        _flush_streams()
        channel.publish(
            "update_display_data" if update else "display_data",
            {"data": data, "metadata": metadata or {}, "transient": transient or {}},
        )

    def clear_output(self, wait: bool = False) -> None:
        _flush_streams()
        channel.publish("clear_output", {"wait": wait})
