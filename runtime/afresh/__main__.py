"""`python -m afresh`: becomes the C kernel, and tells it which interpreter its workers use."""

import os
import sys

import afresh

USAGE = """\
usage: python -m afresh [-f CONNECTION_FILE] [IPYTHON_OPTION ...]
       python -m afresh install [--user | --sys-prefix | --prefix P] [--name N] [--display-name D]
       python -m afresh doctor [--json] [--timeout SECONDS]
       python -m afresh state PATH [--verify] [--json]
       python -m afresh --help | --version

Jupyter runs the first form. Without a connection file, it writes one and says how to connect.
`install` lets a Jupyter in another environment find this one.
`doctor` tries this machine, and gives a remedy for each problem. `state` lists a saved state."""

# The empty entry would let a notebook's neighbour, say random.py, shadow the standard library.
# Imports make little garbage, so the collector waits until they are done.
WORKER = (
    "import gc, sys; gc.disable(); sys.path[:] = filter(None, sys.path); "
    "import afresh.worker.main as w; w.main()"
)


def split_arguments(arguments: list[str]) -> tuple[str | None, list[str]]:
    """Returns the connection file and the other arguments."""
    path, others = None, []
    remaining = iter(arguments)
    for argument in remaining:
        option, equals, value = argument.partition("=")
        if option in ("-f", "--f", "--IPKernelApp.connection_file"):
            # VS Code writes --f=PATH, with the quotes left in if the path has a space.
            path = (value if equals else next(remaining, "")).strip('"')
        else:
            others.append(argument)
    return path, others


def has_ports(path: str) -> bool:
    """As a client's file has. Parsing it here would add to every launch."""
    try:
        with open(path, "rb") as file:
            text = b"".join(file.read(1 << 20).split())
    except OSError:
        return False
    return text.count(b'_port":') >= 5 and b'_port":0' not in text


def name_cell_folder() -> str:
    """Numba, joblib and line_profiler know a cell by how this begins. Nobody can guess the rest."""
    parent = os.environ.get("TMPDIR", "")
    parent = os.path.realpath(parent if os.path.isdir(parent) and "\n" not in parent else "/tmp")
    return os.path.join(parent, f"ipykernel_{int.from_bytes(os.urandom(6), 'big')}")


def _is_first_host(arguments: list[str]) -> bool:
    try:
        from afresh.worker import head_start
    except ImportError:  # the kernel will say what is wrong with the installation
        return False
    return head_start.fork(arguments)


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["doctor"]:
        from afresh.cli.doctor import command

        return command.main(arguments[1:])
    if arguments[:1] == ["install"]:
        from afresh.cli import install

        return install.main(arguments[1:])
    if arguments[:1] == ["state"]:
        from afresh.cli import state

        return state.main(arguments[1:])
    if arguments[:1] in (["-h"], ["--help"], ["--version"]):
        print(f"afresh {afresh.__version__}" if arguments[0] == "--version" else USAGE)
        return 0
    path, others = split_arguments(arguments)
    if path == "" or (path is None and others and not others[0].startswith("-")):
        fault = "-f needs a file's name" if path == "" else f'there is no command "{others[0]}"'
        print(f"afresh: {fault}; see --help", file=sys.stderr)
        return 2
    litter: list[str] = []
    if path is None or not has_ports(path):
        from afresh.cli import connection_file

        path, others, litter = connection_file.prepare(path, others)
    folder = os.environ["AFRESH_CELL_FOLDER"] = name_cell_folder()
    if _is_first_host(["-f", path, *others]):
        from afresh.worker import main as worker

        worker.main()
    os.environ["AFRESH_LITTER"] = "\n".join([folder, *(p for p in litter if "\n" not in p)])

    programs = os.path.join(os.path.dirname(__file__), "bin")
    kernel, monitor = f"{programs}/afresh-kernel", f"{programs}/afresh-monitor"
    try:
        os.execv(kernel, [kernel, path, monitor, sys.executable, "-c", WORKER, "-f", path, *others])
    except OSError as error:
        print(f'afresh: could not run "{kernel}": {error.strerror}', file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
