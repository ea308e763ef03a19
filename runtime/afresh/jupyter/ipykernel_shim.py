"""The parts of ipykernel that libraries look for, or import, to work in a notebook.

They stand in for the real ones even where ipykernel is installed, because those would send nothing
without ipykernel's own kernel object. The rest of an installed ipykernel imports as usual.
"""

import importlib
import importlib.machinery
import importlib.util
import json
import sys
from collections.abc import Callable
from pathlib import Path

from afresh.jupyter import comms
from afresh.jupyter.display import Publisher
from afresh.jupyter.magics import KernelMagics
from afresh.jupyter.shell import ZMQInteractiveShell

_VERSION = 6, 29, 0  # the interface that this imitates, reported if no ipykernel is installed
_VERSION_NAMES = {
    "__version__",
    "version_info",
    "kernel_protocol_version",
    "kernel_protocol_version_info",
}
_CONNECT_NAMES = {"connect_qtconsole", "write_connection_file"}


class _CommManager:
    """Importing ipykernel.ipkernel makes the `comm` package ask this class for its manager."""

    def __new__(cls, *_: object, **__: object) -> comms.Manager:  # type: ignore[misc]
        return comms.manager


def _add(name: str, **attributes: object) -> None:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    vars(module).update(attributes)
    sys.modules[name] = module
    package, _, last = name.rpartition(".")
    if package:
        setattr(sys.modules[package], last, module)


def _from_installed_connect(name: str) -> object:
    """What the real ipykernel.connect has besides our functions."""
    folders = sys.modules["ipykernel"].__path__
    find_spec = importlib.machinery.PathFinder.find_spec
    spec = find_spec("ipykernel.connect", folders) if name in _CONNECT_NAMES else None
    if not (spec and spec.loader):
        raise AttributeError(f"module 'ipykernel.connect' has no attribute {name!r}")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    vars(module)["get_connection_file"] = sys.modules["ipykernel"].get_connection_file
    return getattr(module, name)


def _from_installed(name: str) -> object:
    """What the real package's __init__ offers. Running that up front would import ZeroMQ."""
    if name in _VERSION_NAMES:
        return getattr(importlib.import_module("ipykernel._version"), name)
    if name in _CONNECT_NAMES:
        return _from_installed_connect(name)
    raise AttributeError(f"module 'ipykernel' has no attribute {name!r}")


def _connection_functions(path: str) -> dict[str, Callable[..., object]]:
    def get_connection_file(app: object = None) -> str:
        return path

    def get_connection_info(connection_file: str | None = None, unpack: bool = False) -> object:
        text = Path(connection_file or path).read_text()
        if not unpack:
            return text
        fields = json.loads(text)
        return fields | {"key": fields.get("key", "").encode()}

    return {"get_connection_file": get_connection_file, "get_connection_info": get_connection_info}


def install(connection_file: str) -> None:
    if installed := importlib.util.find_spec("ipykernel"):
        package = importlib.util.module_from_spec(installed)
        vars(package)["__getattr__"] = _from_installed
        sys.modules["ipykernel"] = package
    else:
        version = ".".join(map(str, _VERSION))
        _add("ipykernel", __path__=[], version_info=_VERSION, __version__=version)
    functions = _connection_functions(connection_file)
    vars(sys.modules["ipykernel"]).update(functions)
    _add("ipykernel.connect", __getattr__=_from_installed_connect, **functions)

    _add(
        "ipykernel.zmqshell",
        ZMQInteractiveShell=ZMQInteractiveShell,
        ZMQDisplayPublisher=Publisher,
        KernelMagics=KernelMagics,
    )
    ZMQInteractiveShell.__module__ = "ipykernel.zmqshell"  # plotly and many notebooks test this
    _add("ipykernel.comm", __path__=[], Comm=comms.Comm, CommManager=_CommManager)
    _add("ipykernel.comm.comm", Comm=comms.Comm, BaseComm=comms.Comm)
    _add("ipykernel.comm.manager", CommManager=_CommManager)
