"""%park_gpu: giving the GPU back without losing the models.

The driver's checkpoint keeps the very process, but then every CUDA call blocks, so it is undone
before anything runs that could make one. Otherwise the models become a bundle, which is an ordinary
host variable, and a reset follows. They are rebuilt for the first cell that may use one, and the
bundle is dropped only once that has worked.
"""

import ast
import gc
import os
from dataclasses import dataclass
from typing import Any

from IPython.core.error import InputRejected
from IPython.display import display

from afresh import _native, devices, overview, reset
from afresh import shell as shells
from afresh.channel import Json
from afresh.errors import summarise
from afresh.flow import Cell, Step
from afresh.gpu import bundle, inventory, mentions
from afresh.gpu.bundle import Bundle
from afresh.gpu.state import PARKED_VARIABLE as VARIABLE
from afresh.shell import ZMQInteractiveShell
from afresh.trials.calls import call_aside

__all__ = ["VARIABLE", "ParkError", "park"]

_HARMLESS_MAGICS = ("gpu", "park_gpu", "!")


class ParkError(InputRejected):
    """The GPU was not parked, or the models could not return. Nothing was lost."""

    def _render_traceback_(self) -> list[str]:
        return [f"ParkError: {self}"]


@dataclass
class _Checkpoint:
    pid: int  # forks inherit this record, but not the checkpoint
    was_collecting: bool


_checkpoint: _Checkpoint | None = None


def is_checkpointed() -> bool:
    return _checkpoint is not None and _checkpoint.pid == os.getpid()


def parked_models(shell: ZMQInteractiveShell) -> Bundle:
    models: Bundle = shell.user_ns[VARIABLE]
    return models


def parked_names(shell: ZMQInteractiveShell) -> list[str]:
    """A name that has been bound again since is no longer waiting for its old value."""
    models = shell.user_ns.get(VARIABLE)
    if not isinstance(models, Bundle):
        return []
    models.names = [name for name in models.names if name not in shell.user_ns]
    return models.names


def describe(shell: ZMQInteractiveShell) -> Json | None:
    if is_checkpointed():
        return {"method": "checkpoint", "names": []}
    return {"method": "reset", "names": names} if (names := parked_names(shell)) else None


def _try_checkpoint(shell: ZMQInteractiveShell) -> str | None:
    """Returns why it did not work."""
    global _checkpoint
    before = devices.reading()
    listed = {p.pid for device in before.devices for p in device.processes or ()}
    if not listed.isdisjoint(overview.children()):
        return "a child process holds GPU memory too"
    if why := _native.checkpoint_device():
        return why
    _checkpoint = _Checkpoint(os.getpid(), gc.isenabled())
    gc.disable()  # freeing a device array would block
    watch(shell)
    freed = devices.await_release(before, [os.getpid()]).describe()
    _say(shell, f"Parked by the driver's checkpoint. {freed} All returns when Python next runs.")
    return None


def _restore() -> str | None:
    global _checkpoint
    assert _checkpoint is not None
    if why := _native.restore_device():
        return why
    if _checkpoint.was_collecting:
        gc.enable()
    _checkpoint = None
    return None


def _say(shell: ZMQInteractiveShell, text: str, rich: Json | None = None) -> None:
    if shell.kernel.request["content"].get("silent"):  # the idle timer's cell, which nobody sees
        shell.kernel.notices.append(f"afresh: while the notebook was idle: {text}")
    else:
        display(rich or {"text/plain": text}, raw=True)


def _rehearse(_: None) -> None:
    shell = shells.current()
    parked_models(shell).unpack(shell)


def _bundle_up(shell: ZMQInteractiveShell, force: bool) -> Bundle:
    variables, inspector = inventory.variables(shell), inventory.Inspector(shell, exact=True)
    others = {n: v for n, v in variables.items() if not inspector.inspect(n, v).needs_keep}
    models = {name: value for name, value in variables.items() if name not in others}
    packed, failures = bundle.pack(shell, models, others)
    for name, why in failures.items() if not force else ():
        raise ParkError(
            f"nothing was parked: {name} would be lost, as {why}. --force parks anyway."
        )
    return packed


def _park_by_reset(shell: ZMQInteractiveShell, why_not_checkpoint: str, force: bool) -> None:
    cell, namespace = shell.cell, shell.user_ns
    assert cell is not None
    if parked_names(shell):  # so that all can share one bundle
        _bring_back(shell, anywhere=True)
    packed = _bundle_up(shell, force)
    aside = {name: namespace.pop(name) for name in packed.names}
    # The rest of the cell, in the next context. %park_gpu was its last statement.
    rest = f"%reset_gpu\n__import__('afresh').gpu.parking.conclude({why_not_checkpoint!r})"
    statements = ast.parse(shell.transform_cell(rest)).body
    try:
        if aside:
            namespace[VARIABLE] = packed
            _prove_return(force)
        for name in aside:
            shell.variables.released[name] = "it is parked, and returns for a cell that names it."
        shell.cell = Cell(statements, cell.filename, "none", [Step(0, "reset")])
        reset.reset(shell, frozenset([VARIABLE] if aside else []), force=force, quiet=True)
    except (Exception, KeyboardInterrupt):
        _put_back(shell, aside)
        raise
    finally:
        shell.cell = cell


def _put_back(shell: ZMQInteractiveShell, values: dict[str, Any]) -> None:
    shell.user_ns.update(values)
    shell.user_ns.pop(VARIABLE, None)
    for name in values:
        shell.variables.released.pop(name, None)
    shell.variables.note(shell.user_ns, None)


def _prove_return(force: bool) -> None:
    try:
        call_aside(_rehearse, None, hide_gpus=True)
    except Exception as error:
        if not force:
            raise ParkError(
                "nothing was parked, because the models could not be rebuilt in a trial run "
                f"({summarise(error)}). --force parks anyway."
            ) from None


def conclude(why_not_checkpoint: str) -> None:
    """Runs in the new context."""
    shell = shells.current()
    report, names = shell.last_report, parked_names(shell)
    assert report is not None
    watch(shell)
    report.restored.clear()
    parked = f"Parked until a cell needs one: {', '.join(names)}." if names else "No model to keep."
    report.headline = f"Parked by a reset ({why_not_checkpoint}). {report.headline} {parked}"
    _say(shell, report.text(), report.bundle())


def park(shell: ZMQInteractiveShell, *, by_reset: bool, force: bool) -> None:
    cell = shell.cell
    is_last = cell is not None and cell.steps[0].index == len(cell.statements) - 1
    if cell is None or not is_last or mentions.magic_of(cell.statements[-1]) != "park_gpu":
        raise ParkError("%park_gpu must be the last line of its cell, at the top level.")
    if is_checkpointed() or (parked_names(shell) and not _native.cuda_is_initialised()):
        _say(shell, "The GPU is parked already.")
    elif not (reading := devices.reading()).devices and not by_reset:
        _say(shell, f"Nothing to park. {devices.describe_absence(reading)}")
    elif not by_reset and not holds_gpu(reading):
        _say(shell, "Nothing to park: this notebook is not using the GPU.")
    elif why := "--reset was given" if by_reset else _try_checkpoint(shell):
        _park_by_reset(shell, why, force)


def holds_gpu(reading: devices.Reading) -> bool:
    return not reading.holders.isdisjoint([os.getpid(), *overview.children()])


def _bring_back(shell: ZMQInteractiveShell, *, anywhere: bool = False) -> None:
    names = ", ".join(parked_names(shell))
    try:
        values, problems = parked_models(shell).unpack(shell)
    except Exception as error:
        values, problems = {}, [f"{summarise(error)}."]
    if problems and not (anywhere and values):
        del values
        gc.collect()
        raise ParkError(
            f"the cell was not run, because {names} could not return. {' '.join(problems)}\n"
            "All is still parked, and nothing is lost. Run the cell again when the GPU has room "
            "(%gpu shows who holds it), or put %%cpu on its first line."
        )
    _put_back(shell, values)


class _Gate(ast.NodeTransformer):
    """An AST transformer, because that is IPython's only way to stop a cell before it runs."""

    def __init__(self, shell: ZMQInteractiveShell) -> None:
        self.shell = shell

    def visit_Module(self, tree: ast.Module) -> ast.Module:
        magics = [mentions.magic_of(statement) for statement in tree.body]
        if all(magic in _HARMLESS_MAGICS for magic in magics):
            return tree
        if is_checkpointed():
            self._leave_checkpoint(tree)
        elif magics != ["cpu"] and (names := parked_names(self.shell)):
            if any(map(mentions.find(self.shell, tree).may_use, names)):
                _bring_back(self.shell)
                _say(self.shell, f"Back from parking: {', '.join(names)}.")
        elif VARIABLE in self.shell.user_ns and not parked_names(self.shell):
            del self.shell.user_ns[VARIABLE]
        return tree

    def _leave_checkpoint(self, tree: ast.Module) -> None:
        if (why := _restore()) is None:
            return
        used = mentions.find(self.shell, tree, exact=True)
        needs_gpu = used.frameworks or any(holding.needs_keep for holding in used.holdings)
        if needs_gpu or any(map(used.may_use, ("reset_gpu", "cpu", "cuda", "afresh", "ctypes"))):
            raise ParkError(
                f"the cell was not run, because the GPU could not be restored ({why}).\n"
                "All is still parked, and nothing is lost. Run the cell again when the GPU has "
                "room; %gpu shows who holds it."
            )
        self.shell.kernel.warn(f"the GPU is still parked ({why}); this cell seems not to need it.")

    def before_request(self, request: Json) -> None:
        """Widgets' callbacks, completions and the like may touch a device array too."""
        content = request["content"] or {}
        is_cell = request["msg_type"] == "execute_request" and not content.get("user_expressions")
        is_passive = request["msg_type"] in ("history_request", "comm_info_request")
        if is_checkpointed() and not is_cell and not is_passive:
            _restore()


def watch(shell: ZMQInteractiveShell) -> None:
    if not any(isinstance(transformer, _Gate) for transformer in shell.ast_transformers):
        gate = _Gate(shell)
        shell.ast_transformers.append(gate)
        shell.kernel.before_request.append(gate.before_request)
