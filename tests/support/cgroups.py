"""A real limit on memory, in a cgroup below this process's own."""

import os
from contextlib import contextmanager
from pathlib import Path

from client import wait_until


class NoCgroupError(Exception):
    pass


def _own_cgroup():
    """Its directory, the file that sets a limit, and the one that rules out swap."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in groups:
        folder = f"/sys/fs/cgroup/memory{groups['memory']}"
        return Path(folder), "memory.limit_in_bytes", "memory.swappiness"
    return Path(f"/sys/fs/cgroup{groups['']}"), "memory.max", "memory.swap.max"


@contextmanager
def limited_to(size):
    parent, limit, swap = _own_cgroup()
    group = parent / f"afresh-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        raise NoCgroupError(f"cannot make a memory cgroup: {error}") from None
    try:
        if not (group / limit).exists():
            raise NoCgroupError("the memory controller is not delegated")
        (group / limit).write_text(str(size))
        if (group / swap).exists():
            (group / swap).write_text("0")
        yield group
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
        group.rmdir()


def joining(group):
    """What to put before a command, to run it there."""
    return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
