"""What is added to the user's code, so that it calls back into the stepper.

What is added passes no line twice, or a debugger would stop there twice.
"""

import ast
import copy
from typing import Any

_NO_LINE = ast.Pass(lineno=-1, end_lineno=-1, col_offset=0, end_col_offset=0)


def ask_stepper(attribute: str, at: ast.AST) -> ast.expr:
    expression = ast.parse(f"get_ipython().stepper.{attribute}", mode="eval").body
    for node in ast.walk(expression):
        ast.copy_location(node, at)
    return expression


def through_stepper(method: str, value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ask_stepper(method, value), [value], []), value)


def placed(statements: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
    for statement in statements:
        for node in ast.walk(statement):
            ast.copy_location(node, at)
    return statements


def clocked(statements: list[ast.stmt], at: ast.AST) -> ast.stmt:
    start, stop = (
        placed(ast.parse(f"get_ipython().stepper.{method}()").body, _NO_LINE)
        for method in ("start_clock", "stop_clock")
    )
    return ast.copy_location(ast.Try(start + placed(statements, at), [], [], stop), at)


def _leave(jump: str | None, at: ast.AST) -> list[ast.stmt]:
    return placed(ast.parse(f"get_ipython().stepper.note_jump({jump!r}); break").body, at)


class _OwnJumps(ast.NodeTransformer):
    found = False

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Break | ast.Continue):
            self.found = True
            return _leave(type(node).__name__.upper(), node)
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):  # only its `else` is outside it
            node.orelse = self.visit(ast.Module(node.orelse, [])).body
            return node
        return self.generic_visit(node)


def alone(statement: ast.stmt) -> ast.stmt:
    """To run outside its loop. It tells the stepper of its jump: "BREAK", "CONTINUE" or None."""
    jumps = _OwnJumps()
    body = jumps.visit(ast.Module([copy.deepcopy(statement)], [])).body
    if not jumps.found:
        return statement
    forever = ast.copy_location(ast.Constant(True), statement)
    return ast.copy_location(ast.While(forever, body + _leave(None, _NO_LINE), []), statement)
