"""tf.summary. A writer is flushed, and at its next use begins another file in the same folder."""

import contextlib
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_summary_ops, summary_ops_v2

from afresh.adapters import tf_summary_files
from afresh.plugins import waiting
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes
from afresh.plugins.waiting import Recipe

_Writer = summary_ops_v2._ResourceSummaryWriter


def _writer(options: dict[str, Any], is_trackable: bool) -> Any:
    with tf.init_scope():
        return summary_ops_v2.create_file_writer_v2(**options, experimental_trackable=is_trackable)


def default(name: str) -> Any:
    """Not a stand-in that has been used: the host's would serve for it, as TensorFlow's own."""
    return waiting.if_used(getattr(summary_ops_v2._summary_state, name))


class TensorFlowSummary(Adapter):
    module = "tensorflow.python.ops.summary_ops_v2"

    def handles(self, cls: type) -> bool:
        return issubclass(cls, _Writer)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if obj._closed:
            return by_attributes(obj, {"_closed": True, "_mesh": None})
        options = tf_summary_files.options_of(obj._resource)
        if options is None or obj._mesh is not None:
            carry.release("a tf.summary writer of a graph or a mesh")
        return waiting.later(Recipe(type(obj), _writer, (options, type(obj) is not _Writer)))

    def flush(self) -> None:
        for handle in tf_summary_files.own_handles():
            with contextlib.suppress(tf.errors.NotFoundError), tf.device("CPU"):  # it is closed
                gen_summary_ops.flush_summary_writer(handle)

    def save_settings(self) -> Any:
        return (default("writer"),)

    def restore_settings(self, settings: Any) -> None:
        state = summary_ops_v2._summary_state
        (state.writer,) = settings
        state.step = None  # the host's is older, and tf_summary_step may have lost this one


ADAPTER = TensorFlowSummary()
