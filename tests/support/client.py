"""A real Jupyter client for the real kernel, with the waiting written once."""

import ast
import json
import os
import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from jupyter_client import KernelManager
from jupyter_client.connect import port_names
from jupyter_client.kernelspec import KernelSpec

import ports

ROOT = Path(__file__).parents[2]
TIMEOUT = 180


def wait_until(condition, what="the condition", timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def at_once(line):
    """As one statement, since a snapshot may be taken between two if the first was slow."""
    return f"if True: {line}"


def plain(text):
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


@dataclass
class Result:
    """One request's reply (its content), and the iopub messages that have it as their parent."""

    reply: dict
    messages: list = field(default_factory=list)

    def of_type(self, *kinds):
        return [m["content"] for m in self.messages if m["msg_type"] in kinds]

    def stream(self, name):
        return "".join(c["text"] for c in self.of_type("stream") if c["name"] == name)

    @property
    def stdout(self):
        return self.stream("stdout")

    @property
    def stderr(self):
        return self.stream("stderr")

    @property
    def text(self):
        """The plain text of all displays, such as a reset's report."""
        shown = self.of_type("display_data", "update_display_data", "execute_result")
        return "\n".join(content["data"].get("text/plain", "") for content in shown)

    @property
    def ename(self):
        return self.reply.get("ename")

    @property
    def evalue(self):
        return self.reply.get("evalue")

    @property
    def traceback(self):
        return plain("\n".join(self.reply.get("traceback", [])))


def afresh_spec():
    spec = json.loads((ROOT / "kernel.json").read_text())
    return spec | {"argv": [sys.executable, *spec["argv"][1:]]}


def corpus_python():
    python = ROOT / "build" / "corpus-venv" / "bin" / "python"
    assert python.exists(), "`make corpus-venv` installs the corpus's libraries"
    return str(python)


def ipykernel_spec():
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    return {"argv": argv, "language": "python", "display_name": "ipykernel"}


class Kernel:
    def __init__(self, folder, env=None, spec=None, prefix=(), **manager_options):
        self.folder = Path(folder)
        spec = spec or afresh_spec()
        self.manager = KernelManager(cache_ports=False, **manager_options)
        is_tcp = self.manager.transport == "tcp"
        self._reserved = {name: ports.reserve() for name in port_names if is_tcp}
        for name, holder in self._reserved.items():
            setattr(self.manager, name, holder.getsockname()[1])
        self.manager._kernel_spec = KernelSpec(**spec | {"argv": [*prefix, *spec["argv"]]})
        settings = {"IPYTHONDIR": str(self.folder / ".ipython"), **(env or {})}
        self.manager.start_kernel(cwd=str(folder), env=os.environ | settings)
        self.pid = self.manager.provisioner.pid
        self.client = self.connect()

    def connect(self, **options):
        client = self.manager.client(**options)
        client.start_channels()
        client.wait_for_ready(TIMEOUT)
        return client

    def stop(self, now=False):
        """`now` kills it, which is much quicker, for when nothing depends on how it exits."""
        self.client.stop_channels()
        if self.manager.has_kernel:
            self.manager.shutdown_kernel(now=now)
        for holder in self._reserved.values():
            holder.close()

    def send(self, code, **options):
        return self.client.execute(code, **options)

    def next_message(self, msg_id):
        while True:
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            if message["parent_header"].get("msg_id") == msg_id:
                return message

    def wait_for_output(self, msg_id, text):
        seen = ""
        while text not in seen:
            content = self.next_message(msg_id)["content"]
            assert content.get("execution_state") != "idle", f"no {text!r} in {seen!r}"
            seen += content.get("text", "")

    def collect(self, msg_id):
        messages = [self.next_message(msg_id)]
        while messages[-1]["content"].get("execution_state") != "idle":
            messages.append(self.next_message(msg_id))
        while True:
            reply = self.client.get_shell_msg(timeout=TIMEOUT)
            if reply["parent_header"].get("msg_id") == msg_id:
                return Result(reply["content"], messages)

    def execute(self, code, **options):
        """Runs a cell, whatever its outcome."""
        return self.collect(self.send(code, **options))

    def run(self, code, **options):
        """Runs a cell that must succeed."""
        result = self.execute(code, **options)
        assert result.reply["status"] == "ok", (
            f"{result.traceback}\n{result.evalue}\n{result.stderr}"
        )
        return result

    def value(self, expression):
        """Evaluates to a Python literal, without counting as a cell or taking a snapshot."""
        expressions = {"value": f"__import__('IPython').display.Pretty(repr(({expression})))"}
        result = self.run("", silent=True, user_expressions=expressions)
        found = result.reply["user_expressions"]["value"]
        assert found["status"] == "ok", f"{found['ename']}: {found['evalue']}"
        return ast.literal_eval(found["data"]["text/plain"])

    def status(self):
        return self.value("__import__('afresh').status()")

    def reset(self, options=""):
        """Runs %reset_gpu, and returns its report as a dict."""
        self.run(f"%reset_gpu {options}")
        return self.status()["last_reset"]

    def make_unclean(self):
        """Starts a thread, as a framework would, so that later cells are not in the host."""
        self.run(
            "__import__('threading').Thread(target=__import__('time').sleep, args=(1e6,),"
            " daemon=True).start()"
        )
        assert not self.status()["clean"]

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def descendants_named(self, name):
        ours = self.descendants()  # some may end while they are being looked at
        return [p for p in psutil.process_iter(["name"]) if p in ours and p.info["name"] == name]
