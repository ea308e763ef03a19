"""Ending a parking before any code runs that may need the GPU or a parked model."""

import ast

from afresh.jupyter import shell as shells
from afresh.process.channel import Json
from afresh.session import mentions
from afresh.session.current import Session, current_session
from afresh.sharing import checkpoint, parked
from afresh.sharing.parked import ParkError
from afresh.sharing.state import PARKED_VARIABLE

_HARMLESS_MAGICS = ("gpu", "park_gpu", "!")
_WAYS_TO_CUDA = ("reset_gpu", "cpu", "cuda", "afresh", "ctypes")  # besides the frameworks


class _Gate(ast.NodeTransformer):
    """An AST transformer, because that is IPython's only way to stop a cell before it runs."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def visit_Module(self, tree: ast.Module) -> ast.Module:
        session, namespace = self.session, self.session.namespace
        magics = [mentions.magic_of(statement) for statement in tree.body]
        if all(magic in _HARMLESS_MAGICS for magic in magics):
            return tree
        waiting = parked.names(session)
        if checkpoint.is_held():
            self._leave_checkpoint(tree)
        elif not waiting:
            namespace.entries.pop(PARKED_VARIABLE, None)
        elif magics != ["cpu"] and parked.are_wanted(session, mentions.find(namespace, tree)):
            parked.bring_back(session)
            parked.say(f"Back from parking: {', '.join(waiting)}.")
        return tree

    def _leave_checkpoint(self, tree: ast.Module) -> None:
        why = checkpoint.restore()
        if why is None:
            return
        used = mentions.find(self.session.namespace, tree, exact=True)
        uses_a_model = any(holding.needs_keep for holding in used.holdings)
        if used.frameworks or uses_a_model or any(map(used.may_use, _WAYS_TO_CUDA)):
            raise ParkError(
                f"the cell was not run, because the GPU could not be restored ({why}).\n"
                "All is still parked, and nothing is lost. Run the cell again when the GPU has "
                "room; %gpu shows who holds it."
            )
        warning = f"the GPU is still parked ({why}); this cell seems not to need it."
        self.session.frontend.warn(warning)


def _before_request(request: Json) -> None:
    """Widgets' callbacks, completions and the like may touch a device array too."""
    content = request["content"] or {}
    is_cell = request["msg_type"] == "execute_request" and not content.get("user_expressions")
    is_passive = request["msg_type"] in ("history_request", "comm_info_request")
    if checkpoint.is_held() and not is_cell and not is_passive:
        checkpoint.restore()


def install() -> None:
    shell = shells.current()
    if not any(isinstance(transformer, _Gate) for transformer in shell.ast_transformers):
        shell.ast_transformers.append(_Gate(current_session()))
        shell.kernel.before_request.append(_before_request)
