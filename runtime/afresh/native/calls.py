"""The functions of afresh._native that runtime/device/ defines. calls.pyi documents them."""

from afresh import _native


def __getattr__(name):
    return getattr(_native, name)
