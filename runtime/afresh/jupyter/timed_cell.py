"""%time and %%time around a reset. The magic's frame cannot cross one, so its body replaces it."""

import ast
import contextlib
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError

from afresh.jupyter import syntax
from afresh.jupyter.reset_sites import ResetSites, is_magic, steppable_blocks
from afresh.session.cell import Cell, Stopwatch


def _is_ipythons(magic: object) -> bool:
    return getattr(magic, "__module__", "") == "IPython.core.magics.execution"


def _timed_line(shell: Any, node: ast.stmt) -> list[ast.stmt]:
    """The statements after `%time`, if that is what this is."""
    match node:
        case ast.Expr(
            ast.Call(
                ast.Attribute(attr="run_line_magic"), [ast.Constant("time"), ast.Constant(line)]
            )
        ) if _is_ipythons(shell.find_line_magic("time")):
            with contextlib.suppress(Exception):  # the magic will say what is wrong
                return list(shell.compile.ast_parse(shell.transform_cell(line)).body)
    return []


def _has_timed_line(block: list[ast.stmt]) -> bool:
    return any(
        is_magic(node, "time") or any(map(_has_timed_line, steppable_blocks(node)))
        for node in block
    )


def _unwrap_lines(shell: Any, block: list[ast.stmt], sites: ResetSites) -> None:
    """In place. A line whose last statement holds the reset has no value to show."""
    for at, node in enumerate(block):
        if blocks := steppable_blocks(node):
            for inner in blocks:
                _unwrap_lines(shell, inner, sites)
        elif timed := _timed_line(shell, node):
            if sites.search(timed) and timed[-1] in sites.stepped:
                block[at] = syntax.clocked(shell.transform_ast(ast.Module(timed, [])).body, node)
        else:
            sites.search([node])  # it may give the function a name


def _timed_body(shell: Any, statements: list[ast.stmt]) -> tuple[str, bool] | None:
    """With it, whether its errors are to be raised."""
    match statements:
        case [ast.Expr(ast.Call(ast.Attribute(attr="run_cell_magic"), arguments))]:
            match arguments:
                case [ast.Constant("time"), ast.Constant(str(line)), ast.Constant(str(body))]:
                    magic = shell.find_cell_magic("time")
                    if not _is_ipythons(magic):
                        return None
                    if not line.strip():
                        return body, True
                    # The magic will say what is wrong. In an older IPython it has no options.
                    with contextlib.suppress(UsageError, AttributeError):
                        return body, not magic.parser.parse_args(line.split()).no_raise_error
    return None


def _never_raising(statements: list[ast.stmt], *, shows_last: bool) -> list[ast.stmt]:
    """In a `try`, where IPython would not show the last value."""
    *first, last = statements
    if shows_last and isinstance(last, ast.Expr):
        value = syntax.through_stepper("stop_clock", last.value)
        last = ast.copy_location(ast.Expr(syntax.through_stepper("shell.displayhook", value)), last)
    handler = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
    guard = ast.copy_location(ast.Try([*first, last], [handler], [], []), statements[0])
    return [ast.fix_missing_locations(guard)]


def unwrapped(shell: Any, cell: Cell) -> Cell:
    """The cell, with no timing magic around any of its resets."""
    if (timed := _timed_body(shell, cell.statements)) is None:
        if _has_timed_line(cell.statements):
            _unwrap_lines(shell, cell.statements, ResetSites([], shell.user_ns))
        return cell
    body, raises = timed
    # Tracebacks count lines as the notebook does, and transforming drops the blank ones on top.
    lines_above = 1 + body[: len(body) - len(body.lstrip())].count("\n")
    try:
        source = "\n" * lines_above + shell.transform_cell(body).lstrip("\n")
        tree = shell.compile.ast_parse(source)
    except (SyntaxError, ValueError):  # the magic will say so
        return cell
    if not (stepped := ResetSites(tree.body, shell.user_ns).stepped):
        return cell
    ends_in_reset = tree.body[-1] in stepped
    whole = shell.kernel.request["content"]["code"]  # which names the file that breakpoints are in
    filename = shell.compile.cache(source, shell.kernel.count, raw_code=whole)
    is_quiet = cell.interactivity == "none" or DisplayHook.semicolon_at_end_of_expression(source)
    statements = shell.transform_ast(tree).body
    if not raises:
        statements = _never_raising(statements, shows_last=not (is_quiet or ends_in_reset))
    return Cell(
        statements, filename, "none" if is_quiet else "last_expr", stopwatch=Stopwatch.start()
    )


def show_times(stopwatch: Stopwatch) -> None:
    """In the words of %%time."""
    from IPython.core.magics.execution import _format_time

    user, system, wall = stopwatch.read()
    parts = f"user {_format_time(user)}, sys: {_format_time(system)}"
    print(f"CPU times: {parts}, total: {_format_time(user + system)}")
    print(f"Wall time: {_format_time(wall)}")
