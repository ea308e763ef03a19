"""Finding the resets in a cell's statements, and the blocks around them."""

import ast
from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from afresh.session import callees
from afresh.session.callees import Public

RESET, SCOPE = Public("reset_gpu"), Public("gpu_scope")


def is_magic(node: ast.stmt, name: str) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant(called), *_])):
            return called == name
    return False


def steppable_blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    match node:
        case ast.For() | ast.While() | ast.If():
            return [node.body, node.orelse]
        case ast.Try():
            return [node.body, *(each.body for each in node.handlers), node.orelse, node.finalbody]
    return []


class ResetSites:
    """A call is judged by what its name means now, or is made to mean in these statements."""

    def __init__(self, statements: Iterable[ast.stmt], entries: dict[str, Any]) -> None:
        self.calls: set[ast.AST] = set()  # the statements that seem to call afresh.reset_gpu
        self.stepped: set[ast.AST] = set()  # all resets, and the statements that hold one
        self._names = ChainMap[str, Any]({}, entries)
        self.search(statements)

    def search(self, block: Iterable[ast.stmt]) -> bool:
        """Goes on to these statements, and says whether any holds a reset."""
        found = [node for node in block if self._holds_reset(node)]
        self.stepped.update(found)
        return bool(found)

    def _holds_reset(self, node: ast.stmt) -> bool:
        if blocks := steppable_blocks(node):
            return self.search(inner for block in blocks for inner in block)
        match node:
            case ast.Expr(ast.Call(callee)) if callees.meaning(callee, self._names) == RESET:
                self.calls.add(node)
                return True
            case ast.With(items) if any(self._is_scope(item.context_expr) for item in items):
                return True  # it resets if the context cannot be forked
        self._note_names(node)
        return is_magic(node, "reset_gpu")

    def _is_scope(self, manager: ast.expr) -> bool:
        return isinstance(manager, ast.Call) and callees.meaning(manager.func, self._names) == SCOPE

    def _note_names(self, node: ast.stmt) -> None:
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    if alias.name == "afresh":
                        self._names[alias.asname or alias.name] = callees.PACKAGE
            case ast.ImportFrom("afresh", aliases):
                for alias in aliases:
                    for known in (
                        known for known in (RESET, SCOPE) if alias.name in (known.name, "*")
                    ):
                        self._names[alias.asname or known.name] = known
            case ast.Assign([ast.Name(name)], value):
                if found := callees.meaning(value, self._names):
                    self._names[name] = found
