"""IPython's configuration, profile, extensions and start-up files."""

import functools
import os
import sys
from typing import Any

from IPython.core.application import BaseIPythonApplication, base_aliases, base_flags
from IPython.core.shellapp import InteractiveShellApp, shell_aliases, shell_flags
from traitlets import Unicode
from traitlets.config import Config

from afresh.carry import journal
from afresh.carry.builtin_names import BuiltinNames
from afresh.diagnostics import hint
from afresh.gpu import questions
from afresh.jupyter import ipykernel_shim
from afresh.jupyter.comms import CommState
from afresh.jupyter.frontend import JupyterFrontend
from afresh.jupyter.handler import RequestHandler
from afresh.jupyter.namespace import KernelNamespace
from afresh.jupyter.shell import ZMQInteractiveShell
from afresh.jupyter.shell_hooks import ShellHooks
from afresh.jupyter.shell_state import ShellState
from afresh.jupyter.sys_hooks import SysHooks
from afresh.plugins import adapters
from afresh.plugins.state import registered
from afresh.process import numbers, snapshots
from afresh.process.loop import loop
from afresh.session.current import Session, begin_session, current_session
from afresh.sharing.state import state as parking_state
from afresh.standalone import watchers
from afresh.worker import options
from afresh.worker.cell_hooks import CellHooks
from afresh.worker.gpu_magics import GpuMagics
from afresh.worker.magics import AfreshMagics
from afresh.worker.native_magics import NativeMagics
from afresh.worker.state_magics import StateMagics


class IPKernelApp(BaseIPythonApplication, InteractiveShellApp):
    """Named so that configuration written for ipykernel applies, and libraries see a notebook."""

    name = "ipython-kernel"
    aliases = {**base_aliases, **shell_aliases, "f": "IPKernelApp.connection_file"}
    flags = {**base_flags, **shell_flags}
    connection_file = Unicode().tag(config=True)
    shell: ZMQInteractiveShell

    def parse_command_line(self, argv: Any = None) -> None:
        """The usual one does without a parser, which takes a few milliseconds to make."""
        match argv:
            case ["-f", path]:
                self.argv, self.cli_config = argv, Config(IPKernelApp={"connection_file": path})
                self.update_config(self.cli_config)
            case _:
                super().parse_command_line(argv)

    def init_crash_handler(self) -> None:
        """The kernel reports crashes."""

    def init_shell(self) -> None:
        ipykernel_shim.install(self.connection_file)  # before the notebook's folder is on the path
        watchers.watch_imports()
        self.init_path()
        self.shell = ZMQInteractiveShell.instance(parent=self, profile_dir=self.profile_dir)
        adapters.watch(sys.modules.get("pdb"))  # an older IPython has imported it already
        if notebook := os.environ.get("JPY_SESSION_NAME"):
            self.shell.user_ns["__session__"] = notebook
        self.shell.configurables.append(self)  # type: ignore[arg-type]
        self.shell.init_environment()

    def init_session(self) -> RequestHandler:
        """Here a new magic, hook or piece of surviving state is put to work."""
        shell, handler = self.shell, RequestHandler(self.shell)
        session = Session(JupyterFrontend(handler, self.run_startup), KernelNamespace(shell))
        begin_session(session)
        registered.extend([session, CommState(), ShellState(shell), questions.AnswerState()])
        registered.extend([hint.state, parking_state, numbers.state, ShellHooks(shell)])
        registered.extend([BuiltinNames(), SysHooks()])
        journal.begin()
        gpu_magics = GpuMagics(shell)
        for magics in gpu_magics, AfreshMagics(shell), NativeMagics(shell), StateMagics(shell):
            shell.register_magics(magics)
            shell.put_off.append(functools.partial(options.prepare, magics))
        CellHooks(session, handler, gpu_magics).install()
        return handler

    def run_startup(self) -> None:
        """The user's own set-up. It may crash or start CUDA, so it runs in a context."""
        shell = self.shell
        if shell.has_run_startup:
            return
        shell.has_run_startup = True
        modules, names = set(sys.modules), len(shell.user_ns)
        with loop.interrupts(allowed=True):
            self.init_gui_pylab()
            self.init_extensions()
            self.init_code()
        current_session().note_variables(None)
        imported = {name.partition(".")[0] for name in sys.modules.keys() - modules}
        if imported - {"IPython"} or len(shell.user_ns) != names:
            snapshots.take("start-up", only_if_clean=True)
