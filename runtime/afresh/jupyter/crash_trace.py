"""Turning what faulthandler wrote as a context died into a traceback of the user's own code."""

import asyncio
import itertools
import linecache
import os
import re
from collections.abc import Iterator, Mapping

import IPython

from afresh.util.modules import PACKAGE_FOLDER

_HEADING = "(most recent call first):"
_NATIVE_HEADING = f"C stack trace {_HEADING}"  # since Python 3.14 it follows Python's own
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_STARTERS = "<string>", "<frozen runpy>", "/runpy.py"  # what runs a worker's `-c` or `-m`
_MACHINERY = tuple(
    os.path.join(folder, "") for folder in (PACKAGE_FOLDER, *IPython.__path__, *asyncio.__path__)
)


def _frames(dump: str) -> Iterator[tuple[str, int, str]]:
    """Outermost first, from where the user's code begins."""
    dump = _ESCAPE.sub(lambda escape: chr(int(escape[1][1:], 16)), dump)
    frames = itertools.dropwhile(
        lambda frame: frame[0].endswith(_STARTERS), _FRAME.findall(dump)[::-1]
    )
    return ((file, int(line), name) for file, line, name in frames if not _is_machinery(file))


def _is_machinery(file: str) -> bool:
    return file.startswith(_MACHINERY)


def traceback_lines(log: str, cells: Mapping[str, int], *, caught_signal: bool) -> list[str]:
    """`cells` gives the numbers of cells by their file names.

    Forks of the context write to the same log. So only the last dump counts, and only if the
    context died of a signal that it could catch.
    """
    if _HEADING not in log:
        return log.strip().splitlines()  # a fault in afresh itself, as an ordinary traceback
    lines = []
    dump = log.replace(_NATIVE_HEADING, "").rpartition(_HEADING)[2] if caught_signal else ""
    for (file, line, name), calls in itertools.groupby(_frames(dump)):
        place = f"Cell In[{cells[file]}]" if file in cells else f'File "{file}"'
        lines.append(f"  {place}, line {line}" + ("" if name == "<module>" else f", in {name}"))
        if source := linecache.getline(file, line).strip():
            lines.append(f"    {source}")
        if repeats := len(list(calls)) - 1:
            lines.append(f"  [Previous line repeated {repeats} more times]")
    return ["Traceback (most recent call last):", *lines] if lines else []
