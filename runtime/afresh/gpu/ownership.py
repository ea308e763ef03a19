"""Who holds a device's memory, for showing, and how RAM stands. None means unknown."""

import os
import pwd
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from afresh.gpu.claims import claim_on
from afresh.gpu.readings import Device, Reading, total_used
from afresh.process import supervisor
from afresh.util.sizes import format_age, format_known, format_size

COMMAND_LIMIT = 200


@dataclass
class Holder:
    pid: int
    used: int | None
    owner: str  # "context", "child", "other", or "unknown" for a pid that means nothing here
    command: str | None = None
    user: str | None = None
    age_seconds: float | None = None
    stopped: bool = False

    def describe(self) -> str:
        if self.command is None:
            return f"pid {self.pid} (not visible from here)"
        facts = [self.command, f"user {self.user}"]
        if self.age_seconds is not None:
            facts.append(f"started {format_age(self.age_seconds)} ago")
        if self.stopped:
            facts.append("stopped")
        return f"pid {self.pid} ({', '.join(facts)})"


@dataclass
class Shares:
    context: int | None = None
    children: int | None = None
    others: int | None = None
    holders: list[Holder] = field(default_factory=list)

    @property
    def ours(self) -> int | None:
        """What a reset would free."""
        if self.context is None or self.children is None:
            return None
        return self.context + self.children


def shares_of(device: Device, reading: Reading, context: int, children: Collection[int]) -> Shares:
    """From the reading alone, so the holders have no descriptions yet."""
    family = claim_on(device, reading.holders, {context, *children})

    def size_of(pids: Collection[int]) -> int | None:
        claim = claim_on(device, reading.holders, pids)
        if claim.has_device_file and family.may_be_disguised:
            return None
        if any(process.used is None for process in claim.confirmed):
            return None
        return total_used(claim.confirmed)

    shares = Shares(size_of([context]), size_of(children))
    if shares.ours is not None and device.used is not None:
        shares.others = max(0, device.used - shares.ours)
    for process in sorted(device.processes or (), key=lambda p: p.used or 0, reverse=True):
        if process in family.confirmed:
            owner = "context" if process.pid == context else "child"
        elif process.pid in family.other_holders:
            owner = "other"
        else:
            owner = "unknown"
        shares.holders.append(Holder(process.pid, process.used, owner))
    return shares


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _printable(command_line: bytes) -> str:
    words = command_line.replace(b"\0", b" ").split()
    command = b" ".join(words).decode(errors="replace")
    command = "".join(c if c.isprintable() else "?" for c in command)
    if len(command) > COMMAND_LIMIT:
        return command[:COMMAND_LIMIT] + "..."
    return command


def _look_up(holder: Holder) -> None:
    """Fills in what /proc says of it."""
    folder = Path(f"/proc/{holder.pid}")
    with suppress(OSError):  # it has ended since
        # The line is "pid (name) state ...", and the name may itself hold spaces and brackets.
        name, _, rest = (folder / "stat").read_bytes().partition(b"(")[2].rpartition(b")")
        fields = rest.split()
        state, start_ticks = fields[0], int(fields[19])
        command = _printable((folder / "cmdline").read_bytes() or name)
        holder.user = _user_name(folder.stat().st_uid)
        holder.command = command
        started = start_ticks / os.sysconf("SC_CLK_TCK")
        holder.age_seconds = time.clock_gettime(time.CLOCK_BOOTTIME) - started
        holder.stopped = state in (b"T", b"t")


def measure(reading: Reading) -> list[tuple[Device, Shares]]:
    """Each device, as this context and its children share it with others."""
    children = supervisor.children()
    measured = []
    for device in reading.devices:
        shares = shares_of(device, reading, os.getpid(), children)
        for holder in shares.holders:
            if holder.owner != "unknown":
                _look_up(holder)
        measured.append((device, shares))
    return measured


@dataclass
class HostMemory:
    total: int
    available: int
    context: int | None  # resident, with what it shares with its snapshots

    def describe(self) -> str:
        return (
            f"this context has {format_known(self.context)} resident; "
            f"{format_size(self.available)} of {format_size(self.total)} is available"
        )


def host_memory() -> HostMemory:
    """Within the tightest cgroup limit, if there is one."""
    return HostMemory(**supervisor.processes()["host_memory"])
