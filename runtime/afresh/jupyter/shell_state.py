"""What IPython keeps besides the variables: history, extensions, options and the last results."""

import builtins
import contextlib
import linecache
import sys
from types import ModuleType
from typing import Any, NamedTuple

from IPython.utils.ipstruct import Struct
from traitlets import TraitError, TraitType
from traitlets.config import Config

from afresh import _native
from afresh.jupyter import autoreload
from afresh.jupyter.namespace import INPUT_HISTORY
from afresh.jupyter.shell import ZMQInteractiveShell
from afresh.pickling.names import SIMPLE
from afresh.plugins.state import Loss, LossReport, Objects, StateProvider
from afresh.util.modules import user_file

_LAST_RESULTS = "_", "__", "___"
_UNBOUND = object()


def _is_plain(value: Any, depth: int = 3) -> bool:
    if type(value) in SIMPLE:
        return True
    if depth and type(value) in (list, set, tuple, dict):
        items = [*value, *value.values()] if type(value) is dict else value
        return all(_is_plain(item, depth - 1) for item in items)
    return False


def _settings(config: Config) -> dict[str, Any]:
    """It also holds what %config has set for objects that are yet to be made."""
    return {
        name: _settings(value) if isinstance(value, Config) else value
        for name, value in config.items()
        if isinstance(value, Config) or _is_plain(value)
    }


def _configurables(shell: ZMQInteractiveShell) -> list[Any]:
    shell.finish_starting()  # so that both ends of a carry have the same
    return [*shell.configurables, *shell.display_formatter.formatters.values()]


def _option_holder(part: Any, name: str) -> Any:
    """A class, after the likes of `InteractiveShell.ast_node_interactivity = "all"`."""
    cls = next(cls for cls in type(part).__mro__ if name in vars(cls))
    return part if isinstance(vars(cls)[name], TraitType) or name in vars(part) else cls


def _options(part: Any) -> dict[str, Any]:
    """What %config, %precision and their like have set."""
    names = part.traits(config=True)
    assigned = [n for n in names if n in part._trait_values or _option_holder(part, n) is not part]
    return {name: value for name in assigned if _is_plain(value := getattr(part, name))}


class _Saved(NamedTuple):
    execution_count: int
    session: str
    inputs: list[tuple[str, str]]
    output_texts: dict[int, str]
    directories: list[Any]
    directory_stack: list[Any]
    sources: dict[str, tuple[int, Any]]  # by file name: a cell's number, and its lines
    scripts: dict[str, bool]  # by file name: whether the host has its namespace
    compiler_flags: int
    library_extensions: list[str]
    users_extensions: list[str]
    aliases: list[tuple[str, str]]
    options: dict[str, dict[str, Any]]
    settings: dict[str, Any]
    traceback_mode: str
    skips_hidden_frames: bool
    calls_pdb: bool
    toolkit: str | None
    hidden: list[str]
    has_run_startup: bool


class ShellState(StateProvider):
    name = "IPython"

    def __init__(self, shell: ZMQInteractiveShell) -> None:
        self.shell = shell
        self._users_extensions: list[str] = []
        self._hidden: list[str] = []
        shell.put_off.append(lambda: shell.logger)  # or each carry would import it

    def save(self) -> _Saved:
        shell, history = self.shell, self.shell.history_manager
        cells, extensions = shell.compile._filename_map, list(shell.extension_manager.loaded)
        users = [name for name in extensions if user_file(sys.modules.get(name))]
        hidden = shell.user_ns_hidden.items()
        return _Saved(
            execution_count=shell.execution_count,
            session=history.session,
            inputs=_inputs(history),
            output_texts=history.output_hist_reprs,
            directories=history.dir_hist,
            directory_stack=shell.dir_stack,
            sources={f: (n, linecache.cache[f]) for f, n in cells.items() if f in linecache.cache},
            scripts={f: _native.age(m) == _native.AGE_HOST for f, m in shell.scripts.items()},
            compiler_flags=shell.compile.flags,
            library_extensions=[name for name in extensions if name not in users],
            users_extensions=users,
            aliases=shell.alias_manager.aliases,
            options={type(part).__name__: _options(part) for part in _configurables(shell)},
            settings=_settings(shell.config),
            traceback_mode=shell.InteractiveTB.mode,
            skips_hidden_frames=shell.InteractiveTB.skip_hidden,
            calls_pdb=shell.call_pdb,
            toolkit=shell.active_eventloop,
            hidden=[name for name, value in hidden if shell.user_ns.get(name, _UNBOUND) is value],
            has_run_startup=shell.has_run_startup,
        )

    def restore(self, saved: _Saved) -> None:
        shell = self.shell
        shell.execution_count = saved.execution_count
        _restore_history(shell.history_manager, saved)
        _unbind_inputs(shell, set(saved.hidden))
        for file, (number, lines) in saved.sources.items():
            shell.compile._filename_map[file], linecache.cache[file] = number, lines
        _restore_scripts(shell.scripts, saved.scripts)
        shell.compile.flags = saved.compiler_flags
        shell.dir_stack[:] = saved.directory_stack
        shell.config.merge(Config(saved.settings))
        # What unloading one has done is carried as any other change is.
        shell.extension_manager.loaded &= {*saved.library_extensions, *saved.users_extensions}
        for name in saved.library_extensions:
            self._load_extension(name)
        _restore_aliases(shell.alias_manager, set(saved.aliases))
        for part in _configurables(shell):
            _restore_options(part, saved.options.get(type(part).__name__, {}))
        shell.InteractiveTB.set_mode(saved.traceback_mode)
        shell.InteractiveTB.skip_hidden = saved.skips_hidden_frames
        shell.call_pdb = saved.calls_pdb
        shell.active_eventloop = saved.toolkit  # only a context runs it
        shell.has_run_startup = saved.has_run_startup
        self._users_extensions, self._hidden = saved.users_extensions, saved.hidden

    def _load_extension(self, name: str) -> None:
        with contextlib.suppress(Exception):
            self.shell.extension_manager.load_extension(name)

    def objects(self) -> Objects:
        found: Objects = {name: getattr(self.shell.displayhook, name) for name in _LAST_RESULTS}
        return found | {
            "autoreload": autoreload.capture(self.shell),
            "%autoawait": _runner(self.shell),
            "%logstart": dict(vars(self.shell.logger)),
            "%doctest_mode": dict(self.shell.meta.get("doctest_mode", {})),
        }

    def describe(self, losses: list[Loss]) -> LossReport:
        magics = (loss for loss in losses if str(loss.key).startswith("%"))
        return LossReport([f"What {loss.key} had set was lost: {loss.why}." for loss in magics])

    def restore_objects(self, objects: Objects, *, is_final: bool) -> list[str]:
        for name in _LAST_RESULTS:
            if name in objects:
                setattr(self.shell.displayhook, name, objects.pop(name))
        autoreload.restore(self.shell, objects.pop("autoreload", None))
        if runner := objects.pop("%autoawait", None):
            is_name = isinstance(runner, str)
            self.shell.loop_runner = self.shell.loop_runner_map[runner][0] if is_name else runner
        vars(self.shell.logger).update(objects.pop("%logstart", {}))
        if switch := objects.pop("%doctest_mode", None):  # with the options that it has replaced
            self.shell.meta["doctest_mode"] = Struct(switch)
        for name in sys.modules.keys() & self._users_extensions:  # their modules are filled now
            entries = vars(sys.modules[name])
            carried = dict(entries)
            self._load_extension(name)
            entries.update(carried)  # loading it must not start its globals anew
        return []

    def forget(self) -> None:
        for name in _LAST_RESULTS:
            setattr(self.shell.displayhook, name, "")
        self.shell.forget_cell()
        self.shell.InteractiveTB.tb = None

    def let_go(self) -> None:
        """IPython hides a name by holding its value, which may have been replaced or released."""
        entries = self.shell.user_ns
        hidden = {name: entries[name] for name in self._hidden if name in entries}
        self.shell.user_ns_hidden.clear()
        self.shell.user_ns_hidden.update(hidden)


def _runner(shell: ZMQInteractiveShell) -> object:
    """IPython's own go by name, since each process must keep its own."""
    names = (n for n, (runner, _) in shell.loop_runner_map.items() if runner is shell.loop_runner)
    return next(names, shell.loop_runner)


def _restore_scripts(scripts: dict[str, ModuleType], saved: dict[str, bool]) -> None:
    """In the sender's order. The carry then fills them."""
    ours = dict(scripts)
    scripts.clear()
    for file, is_the_hosts in saved.items():
        if not (is_the_hosts and file in ours):
            ours[file] = ModuleType("__main__")
            vars(ours[file]).clear()
            vars(ours[file])["__builtins__"] = vars(builtins)
        scripts[file] = ours[file]


def _restore_aliases(manager: Any, aliases: set[tuple[str, str]]) -> None:
    for name, _ in set(manager.aliases) - aliases:
        manager.undefine_alias(name)
    for name, command in aliases - set(manager.aliases):
        manager.soft_define_alias(name, command)


def _inputs(history: Any) -> list[tuple[str, str]]:
    return list(zip(history.input_hist_parsed, history.input_hist_raw, strict=False))


def _restore_history(history: Any, saved: _Saved) -> None:
    known = _inputs(history)
    if saved.inputs[: len(known)] != known:  # %reset has cleared it since
        history.reset(new_session=False)
        del history.input_hist_parsed[1:], history.input_hist_raw[1:], known[1:]
    history.session = saved.session
    for number, (parsed, raw) in enumerate(saved.inputs[len(known) :], len(known)):
        history.recall(number, parsed, raw)
    history.output_hist_reprs = saved.output_texts
    history.dir_hist[:] = saved.directories


def _unbind_inputs(shell: ZMQInteractiveShell, staying: set[str]) -> None:
    """%reset removes the likes of `_i1`, though their cells stay in the history."""
    for name in filter(INPUT_HISTORY.fullmatch, shell.user_ns_hidden.keys() - staying):
        if shell.user_ns.get(name, _UNBOUND) is shell.user_ns_hidden.pop(name):
            del shell.user_ns[name]


def _restore_options(part: Any, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if part.has_trait(name) and getattr(part, name) != value:
            with contextlib.suppress(TraitError):
                setattr(_option_holder(part, name), name, value)
