"""IPython's variables, as a carry sees them."""

import re
from types import FunctionType, ModuleType
from typing import Any

from IPython.core.displaypub import CapturingDisplayPublisher

from afresh.carry.namespace import Scope, process_fixtures
from afresh.jupyter.shell import ZMQInteractiveShell
from afresh.pickling.names import Names
from afresh.util.modules import script_prefix

INPUT_HISTORY = re.compile(r"_i(i|ii|\d+)?")
_NOT_THE_USERS = {
    *("_", "__", "___", "_exit_code", "__name__", "__doc__", "__package__", "__file__"),
    *("__annotations__", "__conditional_annotations__", "__annotate__"),
}
# A variable that is bound to one of these stays that part of the shell.
_PARTS = (
    *("display_formatter", "display_pub", "displayhook", "magics_manager", "extension_manager"),
    *("alias_manager", "payload_manager", "prefilter_manager", "input_transformer_manager"),
    *("InteractiveTB", "hooks", "compile", "ast_transformers", "input_transformers_post"),
    *("input_transformers_cleanup", "Completer"),
)


class _Notebook(Scope):
    is_ordered = True

    def __init__(self, shell: ZMQInteractiveShell) -> None:
        super().__init__(shell.user_ns, "")
        self.hidden = shell.user_ns_hidden
        self.furniture = {"get_ipython": shell.get_ipython, "open": self.hidden.get("open")}

    def covers(self, name: Any, value: Any) -> bool:
        if self.is_hidden(name) and (name in self.furniture or INPUT_HISTORY.fullmatch(name)):
            return False
        return super().covers(name, value)

    def is_hidden(self, name: Any) -> bool:
        return name in self.hidden and self.hidden[name] is self.entries.get(name)

    def label(self, name: Any) -> str | None:
        if self.is_hidden(name) and (name[0] == "_" or name in ("In", "Out", "exit", "quit")):
            return None
        return None if name in _NOT_THE_USERS else str(name)


class _UserMagics(Scope):
    def __init__(self, table: dict[str, Any], prefix: str, names: Names) -> None:
        super().__init__(table, prefix)
        self.names = names

    def covers(self, name: Any, value: Any) -> bool:
        return type(value) is FunctionType and self.names.is_users(value)


class _Script(Scope):
    is_ordered = True

    def __init__(self, file: str, module: ModuleType, notebook: dict[str, Any]) -> None:
        super().__init__(vars(module), script_prefix(file))
        self.notebook = notebook

    def label(self, name: Any) -> str | None:
        """%run has copied its names into the notebook, and once is enough for a report."""
        is_copied = self.notebook.get(name, self) is self.entries.get(name)
        return None if is_copied else super().label(name)


class ShellNamespace:
    def __init__(self, shell: ZMQInteractiveShell) -> None:
        self.shell = shell
        self._formatters = list(shell.display_formatter.formatters.values())

    @property
    def entries(self) -> dict[str, Any]:
        entries: dict[str, Any] = self.shell.user_ns
        return entries

    def notebook(self) -> Scope:
        return _Notebook(self.shell)

    def other_scopes(self, names: Names) -> dict[str, Scope]:
        magics = self.shell.magics_manager.magics
        payloads = self.shell.payload_manager.read_payload()
        return {
            "Out": Scope(self.shell.history_manager.output_hist),
            "captured": Scope({"displays": self.captured_displays(), "payloads": payloads}),
            "line magics": _UserMagics(magics["line"], "%", names),
            "cell magics": _UserMagics(magics["cell"], "%%", names),
        }

    def results(self) -> dict[str, Any]:
        outputs = self.shell.history_manager.output_hist
        return {f"Out[{number}]": value for number, value in outputs.items()}

    def captured_displays(self) -> list[Any] | None:
        return getattr(self.shell.display_pub, "outputs", None)

    def capture_displays(self) -> list[Any]:
        self.shell.display_pub = publisher = CapturingDisplayPublisher()
        return publisher.outputs

    def fixtures(self) -> list[object]:
        shell, history = self.shell, self.shell.history_manager
        return [
            *(
                shell,
                getattr(shell, "kernel", None),
                shell.exiter,
                shell.user_ns,
                shell.config,
                shell.events,
            ),
            *(history, history.input_hist_parsed, history.output_hist, history.dir_hist),
            *(getattr(shell, name) for name in _PARTS),
            *(shell.events.callbacks, shell.display_formatter.formatters, *process_fixtures()),
            *self._formatters,  # last, since a hosted notebook may have more than a new interpreter
        ]


class KernelNamespace(ShellNamespace):
    """With the namespace that %run keeps for each script. ShellState gives a receiver the same."""

    def other_scopes(self, names: Names) -> dict[str, Scope]:
        return super().other_scopes(names) | {
            f"%run {file}": _Script(file, module, self.entries)
            for file, module in self.shell.scripts.items()
        }

    def fixtures(self) -> list[object]:
        modules = self.shell.scripts.values()
        return [*super().fixtures(), *(part for m in modules for part in (m, vars(m)))]
