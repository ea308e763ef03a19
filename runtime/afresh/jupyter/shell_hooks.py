"""What cells and libraries have hooked into IPython: events, printers, transformers and magics."""

from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

from IPython.core.hooks import CommandChainDispatcher
from IPython.core.magic import MagicAlias
from IPython.utils.strdispatch import StrDispatch

from afresh.carry.callbacks import Callback, CallbackState, Table, is_users_module
from afresh.jupyter.shell import ZMQInteractiveShell

_Merged = list[tuple[Any, ...]]


def _crosses(callback: Callback) -> bool:
    return callback.crosses


def _is_other_magic(callback: Callback) -> bool:
    """The user's plain functions are carried as variables are: see namespace.py."""
    magic = callback.parts[-1]
    is_function = type(magic) is FunctionType
    is_users = is_function and (callback.is_users or is_users_module(magic.__module__))
    return callback.crosses and not is_users


def _is_method(callback: Callback) -> bool:
    """As when rich replaces the shell's showtraceback."""
    return callback.crosses and type(callback.parts[-1]) in (FunctionType, MethodType)


class ShellHooks(CallbackState):
    name = "IPython hooks"

    def __init__(self, shell: ZMQInteractiveShell) -> None:
        super().__init__()
        self.shell: Any = shell
        self._ipythons_own = set(dir(shell))

    def _is_added_data(self, callback: Callback) -> bool:
        """Extensions and start-up code keep their state on the shell."""
        is_added = callback.parts[0] not in self._ipythons_own
        return is_added and callback.is_users and not _is_method(callback)

    def callback(self, *parts: Any, label: object = None) -> Callback:
        found = super().callback(*parts, label=label)
        return found._replace(crosses=True) if type(parts[-1]) is MagicAlias else found

    def tables(self) -> dict[str, Table]:
        shell, magics = self.shell, self.shell.magics_manager
        transformers = shell.input_transformer_manager
        lists = {
            **{f"{event} callback": listed for event, listed in shell.events.callbacks.items()},
            "AST transformer": shell.ast_transformers,
            "input transformer": shell.input_transformers_post,
            "input cleanup transformer": transformers.cleanup_transforms,
            "line transformer": transformers.line_transforms,
            "token transformer": transformers.token_transformers,
            "completer": shell.Completer.custom_matchers,
        }
        return {title: self.of_list(items) for title, items in lists.items()} | {
            **dict(self._printers()),
            "formatter": self.of_dict(shell.display_formatter.formatters, _crosses),
            "line magic": self.of_dict(magics.magics["line"], _is_other_magic),
            "cell magic": self.of_dict(magics.magics["cell"], _is_other_magic),
            "class of magics": self.of_dict(magics.registry, _crosses),
            "configurable": self._configurables(),
            "shell method": self.of_dict(vars(shell), _is_method),
            "shell attribute": self.of_dict(vars(shell), self._is_added_data),
            "entry of the shell's meta": self.of_dict(shell.meta, _crosses),
            "IPython hook": Table(list(self._hooks()), self._fill_hooks),
            "exception handler": Table(self._custom_exceptions(), self._fill_custom_exceptions),
        }

    def _printers(self) -> Iterator[tuple[str, Table]]:
        for mime, formatter in self.shell.display_formatter.formatters.items():
            yield f"{mime} printer", self.of_dict(formatter.type_printers)
            yield f"{mime} printer by name", self.of_dict(formatter.deferred_printers)

    def _configurables(self) -> Table:
        """What %config knows of. IPython adds its own as they are first needed."""
        parts = self.shell.configurables
        listed = list(map(self.callback, parts))

        def fill(merged: _Merged) -> None:
            own = [callback.parts for callback in listed if not callback.crosses]
            parts[:] = [part for (part,) in own + merged]

        return Table([c._replace(is_users=False) for c in listed if c.crosses], fill)

    def _chains(self) -> Iterator[tuple[str, object, list[Any]]]:
        """Each with its hook's name, and the string or pattern that it is for."""
        for name, dispatcher in self.shell.hooks.items():
            if isinstance(dispatcher, CommandChainDispatcher):
                yield name, None, dispatcher.chain
        for name, by_key in self.shell.strdispatchers.items():
            for key, dispatcher in (by_key.strs | by_key.regexs).items():
                yield name, key, dispatcher.chain

    def _hooks(self) -> Iterator[Callback]:
        for name, key, chain in self._chains():
            for priority, hook in chain:
                yield self.callback(name, key, priority, hook, label=f"{name} {key or ''}".strip())

    def _fill_hooks(self, merged: _Merged) -> None:
        for _, _, chain in self._chains():
            chain.clear()
        for name, key, priority, hook in merged:
            if key is None:
                self.shell.hooks.setdefault(name, CommandChainDispatcher()).add(hook, priority)
            else:
                by_key = self.shell.strdispatchers.setdefault(name, StrDispatch())
                (by_key.add_s if isinstance(key, str) else by_key.add_re)(key, hook, priority)

    def _custom_exceptions(self) -> list[Callback]:
        parts = self.shell.custom_exceptions, self.shell.CustomTB
        return [Callback(parts, "from set_custom_exc", True, True)] if parts[0] else []

    def _fill_custom_exceptions(self, merged: _Merged) -> None:
        self.shell.set_custom_exc((), None)
        for parts in merged:
            self.shell.custom_exceptions, self.shell.CustomTB = parts
