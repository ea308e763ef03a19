"""Compiles C cells, and keeps the builds on disk."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from afresh import _native
from afresh.compiled import toolkit
from afresh.compiled.cache_folder import cache_folder
from afresh.compiled.compiler_errors import CompileError, as_file, relabel

BUILD_LIMIT = 200

_INCLUDE = Path(__file__).with_name("include")
_SOURCE = "afresh-cell.c"
_SOURCE_PATTERN = rf"(?:/[^:\n]*/)?{re.escape(_SOURCE)}"
_NVIDIA_LIBRARY = re.compile(r"-l(cu(?:da|dart|dnn|blas|blasLt|fft|rand|solver|sparse)|nvrtc)")
_SEARCH_PATHS = "CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH"
_THREAD_SYMBOLS = re.compile(rb"\0(pthread_create|thrd_create|GOMP_\w+|__kmpc_\w+)\0")

_FLAGS = [
    *("-O2", "-g", "-Wall", "-Werror=implicit-function-declaration", "-Werror=main", "-pthread"),
    *("-shared", "-fPIC", "-fdiagnostics-color=never", "-iquote", ".", f"-I{_INCLUDE}"),
    # As in a program: its own names win, a missing one is an error, and exit ends only the cell.
    "-Wl,-Bsymbolic,-z,defs,--wrap=exit,--disable-new-dtags",
    # Both list the files that were read.
    *("-MD", "-MF", "-", "-Wl,--trace"),
]


@dataclass
class Build:
    file: Path
    warnings: str
    has_threads: bool
    own_libraries: list[Path]


def _compiler() -> list[str]:
    name, *options = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not (path := shutil.which(name)):
        raise RuntimeError(
            f"the C compiler {name!r} was not found. Install gcc or clang, or set CC"
        )
    return [path, *options]


def _resolve(flags: list[str]) -> Iterator[str]:
    """Makes -l and -L hold when the cell is loaded, too. NVIDIA's packages have no libNAME.so."""
    for previous, flag in zip(["", *flags], flags, strict=False):
        directory = ""
        if library := _NVIDIA_LIBRARY.fullmatch(flag):
            flag = os.fsdecode(toolkit.require_library(library[1]))
            directory = os.path.dirname(flag)
        elif previous == "-L" or flag.startswith("-L"):
            directory = flag.removeprefix("-L")
        yield flag
        if directory:
            yield from ("-Xlinker", f"-rpath={os.path.abspath(directory)}")


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _files_in(listing: str) -> set[str]:
    """The preprocessor lists files as make would, and the linker one to a line."""
    words = (re.sub(r"\\(.)", r"\1", word) for word in re.findall(r"(?:\\.|[^\s\\])+", listing))
    lines = (re.sub(r"\(.*\)$", "", line) for line in listing.splitlines())
    return {path for path in (*words, *lines) if os.path.isfile(path)}


def _own_libraries(inputs: set[str]) -> list[Path]:
    """Those that the user may rebuild, and that have no threads to stop them being unloaded."""
    paths = [Path(os.path.abspath(path)) for path in inputs if path.endswith(".so")]
    near = [path for path in paths if path.is_relative_to(Path.cwd())]
    near = [path for path in near if not path.is_relative_to(sys.prefix)]
    return [path for path in near if not _THREAD_SYMBOLS.search(path.read_bytes())]


def _reuse(entry: Path, file: Path) -> tuple[str, set[str] | None] | None:
    """Copies a build to `file` and answers as `_compile` did, unless an input has changed."""
    try:
        header, _, code = entry.read_bytes().partition(b"\n")
        log, inputs, size = json.loads(header)
        os.utime(entry)
    except (OSError, ValueError):
        return None
    if len(code) != size or any(_stamp(path) != stamp for path, stamp in inputs.items()):
        return None
    file.write_bytes(code)
    return log, set(inputs)


def _store(entry: Path, file: Path, log: str, inputs: set[str]) -> None:
    code, draft = file.read_bytes(), file.with_suffix(".build")
    header = json.dumps([log, {path: _stamp(path) for path in inputs}, len(code)])
    draft.write_bytes(header.encode() + b"\n" + code)
    draft.replace(entry)
    with contextlib.suppress(FileNotFoundError):  # another kernel is pruning too
        for old in sorted(entry.parent.glob("*.build"), key=os.path.getmtime)[:-BUILD_LIMIT]:
            old.unlink()


def _compile(
    cell: str, before: list[str], after: list[str], file: Path
) -> tuple[str, set[str] | None]:
    """The log, and the files that went into the build if it succeeded."""
    source = file.with_name(_SOURCE)
    source.write_text(as_file(cell), encoding="utf-8")
    command = [*before, f"-fmacro-prefix-map={source}=cell", str(source), *after, "-o", str(file)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    log = done.stderr.decode(errors="replace")
    if done.returncode != 0 or not file.exists():
        if done.returncode == 0 or not log:
            log += f"The compiler built nothing (status {done.returncode})."
        return log, None
    return log, _files_in(os.fsdecode(done.stdout)) - {str(source)} | {before[0]}


@contextlib.contextmanager
def built(cell: str, flags: list[str], label: str) -> Iterator[Build]:
    """A copy of the build for one run, so that its static variables start anew."""
    before = [*_compiler(), *_FLAGS]
    after = [*_resolve(flags), "-x", "none", str(_native.__file__), "-lm"]
    for directory in toolkit.include_directories():
        after += "-isystem", directory
    recipe = cell, before, after, os.getcwd(), [os.environ.get(name) for name in _SEARCH_PATHS]
    cache = cache_folder("cells")
    entry = cache / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()}.build"
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        file = Path(scratch, "cell.so")
        reused = _reuse(entry, file)
        log, inputs = reused or _compile(cell, before, after, file)
        if inputs is None:
            raise CompileError(relabel(log, _SOURCE_PATTERN, label))
        if not reused:
            _store(entry, file, log, inputs)
        has_threads = bool(_THREAD_SYMBOLS.search(file.read_bytes()))
        yield Build(file, relabel(log, _SOURCE_PATTERN, label), has_threads, _own_libraries(inputs))
