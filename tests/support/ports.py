"""Ports that stay free until a kernel binds them.

Jupyter asks Linux for a free port and lets go of it, so a test that runs beside another can lose
it before its kernel has started.
"""

import contextlib
import random
import socket

# Below those that Linux hands out by itself, and below torchrun's.
_CANDIDATES = range(15_000, 29_000)
_ATTEMPTS = 100


def reserve():
    """A bound socket. While it is open, only SO_REUSEADDR, which ZeroMQ sets, can have its port."""
    holder = socket.socket()
    for port in random.SystemRandom().sample(_CANDIDATES, _ATTEMPTS):
        with contextlib.suppress(OSError):
            holder.bind(("127.0.0.1", port))
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            return holder
    raise OSError(f"{_ATTEMPTS} ports were all in use")
