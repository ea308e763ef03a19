"""Calling a function in a fresh context that sees no GPU, beside the live one."""

from collections.abc import Callable
from typing import TypeVar

from afresh.trials.local import local_runner
from afresh.trials.records import Record
from afresh.trials.sweep import Plan, Sweep

A = TypeVar("A")
R = TypeVar("R")


def call_without_gpu(function: Callable[[A], R], argument: A) -> R:
    plan, record = Plan(function, [argument], hide_gpus=True), Record(None)
    with local_runner(plan) as runner:
        Sweep(plan, runner, [record]).run()
    if record.error is not None:
        raise record.error
    value: R = record.value
    return value
