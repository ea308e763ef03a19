"""%%cpu: a cell runs in a fresh context that sees no GPU, and its changes come back."""

import ast
import sys
import traceback
from dataclasses import dataclass
from typing import Any

from IPython.core.error import UsageError

from afresh.carry import modules
from afresh.carry.namespace import variables_of
from afresh.carry.process_state import ProcessState
from afresh.jupyter import crash_trace
from afresh.jupyter import shell as shells
from afresh.jupyter.shell import RELAYED, ZMQInteractiveShell
from afresh.pickling import first_values, trial_modules
from afresh.pickling.parcel import Memo
from afresh.pickling.walker import no_collections
from afresh.process.loop import loop
from afresh.session import bundle, inventory, mentions
from afresh.session.bundle import Bundle
from afresh.session.current import Session, current_session
from afresh.sharing import aliases, parked
from afresh.sharing.aliases import Alias
from afresh.sharing.cpu_models import Group
from afresh.sharing.cpu_return import Handback, Outbox
from afresh.sharing.cpu_surroundings import Moves
from afresh.sharing.state import state
from afresh.trials import template
from afresh.trials.api import call_once
from afresh.trials.pairs import CARRIED, PARCELLED, Copies, Originals
from afresh.trials.records import ContextDied
from afresh.trials.sweep import Spec
from afresh.util.errors import members, summarise

_RESULT, _ERROR, _MODULES = "result", "error", "modules"  # a handback's extras
_SCRIPT = "%run "  # before a script's file, as its name among the modules


@dataclass
class _Request:
    source: str
    filename: str
    models: Bundle  # the carry would release these
    aliases: list[Alias]
    kept: set[int]  # as their memo has it
    groups: list[set[str]]
    wants_parked: bool


@dataclass
class _Answer:
    handback: Handback
    moves: Moves
    folders: list[list[Any]]
    summary: str  # of the error, if there was one
    traceback: list[str]


def _execute(shell: ZMQInteractiveShell, request: _Request) -> Any:
    tree, namespace = ast.parse(request.source, request.filename), shell.user_ns
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    try:
        with shell.builtin_trap:
            exec(shell.compile(tree, request.filename, "exec"), namespace)
            if not isinstance(last, ast.Expr):
                return None
            value = eval(
                shell.compile(ast.Expression(last.value), request.filename, "eval"), namespace
            )
            return (
                None if shell.displayhook.semicolon_at_end_of_expression(request.source) else value
            )
    finally:
        shell.events.trigger("post_execute")  # shows matplotlib's figures


def _traceback_lines(shell: ZMQInteractiveShell, error: BaseException) -> list[str]:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    if isinstance(error, SyntaxError) or members(error):  # IPython would leave out their details
        return "".join(traceback.format_exception(type(error), error, frames)).splitlines()
    return shell.InteractiveTB.structured_traceback(type(error), error, frames, tb_offset=0)


def _open_outbox(session: Session, request: _Request) -> Outbox:
    """Binds the models first."""
    namespace, memo = session.namespace, Memo()
    fixtures, (pairs, orders) = namespace.fixtures(), template.pairs()
    models = request.models.unpack(namespace, memo)[0]  # its problems only say that there is no GPU
    with no_collections():
        copies = Copies(pairs.twins, fixtures)
        copies.add_memo(CARRIED, pairs.copies, orders.kinds[CARRIED])
    made = set(map(id, memo.objects.values())).difference(copies.objects)
    copies.add_memo(PARCELLED, memo.objects, orders.kinds[PARCELLED])
    kept = {id(memo.objects[number]) for number in request.kept}
    groups = [
        Group.of(fixtures, [models[name] for name in sorted(names & models.keys())], kept, made)
        for names in request.groups
    ]
    aliases.bind(namespace, request.aliases, models)
    if request.wants_parked:
        waiting = parked.models(session).unpack(namespace, memo := Memo())[0]
        made = set(map(id, memo.objects.values())).difference(copies.objects)
        groups += [Group.of(fixtures, [value], None, made) for value in waiting.values()]
        aliases.bind_again(namespace, state.aliases, waiting)
    return Outbox(namespace, copies, groups, orders.hooked)


def _list_new_scripts(shell: ZMQInteractiveShell, earlier: set[str]) -> None:
    """So that they go back whole, as the modules do that the cell was the first to import."""
    for file in shell.scripts.keys() - earlier:
        script = sys.modules[_SCRIPT + file] = shell.scripts[file]
        script.__name__ = _SCRIPT + file


def _adopt(shell: ZMQInteractiveShell, imported: dict[str, Any], shapes: dict[str, Any]) -> None:
    for name in [name for name in imported if name.startswith(_SCRIPT)]:
        script = shell.scripts[name.removeprefix(_SCRIPT)] = imported.pop(name)
        del script.__name__, shapes[name]
    modules.adopt(imported, shapes)


def _folders(shell: ZMQInteractiveShell) -> list[list[Any]]:
    """What `%cd -` and %popd go by."""
    return [shell.history_manager.dir_hist, shell.dir_stack]


def _run_aside(request: _Request) -> _Answer:
    shell, session = shells.current(), current_session()
    outbox = _open_outbox(session, request)
    extras: dict[str, Any] = {}
    summary, trace, scripts, before = "", [], set(shell.scripts), ProcessState.capture()
    try:
        extras[_RESULT] = _execute(shell, request)
    except BaseException as error:
        session.variables.explain(error)
        extras[_ERROR], summary = error, summarise(error)
        trace = _traceback_lines(shell, error)

    moves = Moves.since(before)
    _list_new_scripts(shell, scripts)
    imported = trial_modules.imported_in_trial()
    extras[_MODULES] = imported, {name: first_values.shapes.get(name, {}) for name in imported}
    handback, left = outbox.pack(extras)
    if _RESULT in left:
        shell.display_pub.publish(*shell.display_formatter.format(extras[_RESULT]))
    return _Answer(handback, moves, _folders(shell), summary, trace)


def _shown_as(error: BaseException, lines: list[str]) -> BaseException:
    """Has the shell show where the error was raised, in place of the frames that relay it."""
    if not hasattr(error, "_render_traceback_") and not isinstance(error, UsageError):
        vars(error)[RELAYED] = lines
    return error


def _ask(shell: ZMQInteractiveShell, request: _Request, originals: Originals) -> _Answer:
    spec = Spec(_run_aside, [request], hide_gpus=True, is_watched=False, originals=originals)
    try:
        answer: _Answer = call_once(spec, lambda answer: answer.handback.address(originals))[0]
    except ContextDied as death:
        dump, cells = str(death.__cause__ or ""), shell.compile._filename_map
        lines = crash_trace.traceback_lines(dump, cells, caught_signal=True)
        _shown_as(death, [*lines, f"ContextDied: {death}. No variable has changed."])
        raise
    finally:
        originals.forget()
    return answer


def run(shell: ZMQInteractiveShell, cell: str) -> Any:
    session, source = current_session(), shell.transform_cell(cell)
    namespace = session.namespace
    filename = shell.compile.cache(source, session.frontend.count, raw_code=cell)
    tree = ast.parse(source, filename)
    shell.compile(tree, filename, "exec")  # a stray `return` or `await` fails here and now

    used, variables = mentions.find(namespace, tree), variables_of(namespace)
    groups = inventory.model_groups(namespace, with_waiting=True)
    on_device = {name for group in groups for name in group}
    others = {name: value for name, value in variables.items() if name not in on_device}
    also = aliases.find(namespace, {name: variables[name] for name in on_device})
    wanted = aliases.wanted(used, also, on_device)
    groups = [group for group in groups if group & wanted]
    models = {name: variables[name] for group in groups for name in sorted(group)}
    packed, failures = bundle.pack(namespace, models, others, memo := Memo())
    for name, why in failures.items():
        session.frontend.warn(f"%%cpu cannot use {name}: {why}.")
    wants_parked = parked.are_wanted(session, used)

    request = _Request(source, filename, packed, also, memo.kept, groups, wants_parked)
    answer = _ask(shell, request, Originals(namespace.fixtures(), memo.objects))
    del variables, others, models, packed, memo, request  # or the replaced would be freed later
    with loop.interrupts(allowed=False):  # which would leave it half done
        problems = answer.moves.repeat()  # first, since loading may import from there
        extras, remarks = answer.handback.apply(namespace)
    for ours, theirs in zip(_folders(shell), answer.folders, strict=True):
        ours[:] = theirs
    session.leads.clear()
    result, error = extras.get(_RESULT), extras.get(_ERROR)
    _adopt(shell, *extras.get(_MODULES, ({}, {})))
    for name, why in answer.handback.stuck.items():
        session.variables.release(name, f"%%cpu in cell {session.frontend.count}", why)
    for remark in problems + remarks:
        session.frontend.warn(remark)
    if answer.summary:
        raise _shown_as(RuntimeError(answer.summary) if error is None else error, answer.traceback)
    return result
