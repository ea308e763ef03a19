"""Runs a notebook as a script with each cell in a gpu_scope, and judges it beside plain Python."""

import ast
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import offline
from client import corpus_python
from kernels_apart import SETTINGS
from oracle import BrokenNotebook
from verdicts import Judgement, sections

TIMEOUT = 300
FIRST_IN_A_BLOCK = {"imports outside": 1, "imports in a block": 0}
REFUSAL = r"(?m)^\S*(ResetError|ReleasedError): |^NameError: .* was released by"
LOSS = r"Released: |Left behind: |Problem: "


def script(notebook, first):
    body = ast.parse("import afresh").body * (first < len(notebook.cells))
    for number, cell in enumerate(notebook.cells):
        (block,) = ast.parse("with afresh.gpu_scope(quiet=True): pass").body
        block.body = ast.parse(cell).body
        body += [block] if number >= first else block.body
    return ast.unparse(ast.Module(body, []))


def run(source):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.py").write_text(source)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        env = os.environ | SETTINGS | {"HOME": folder, "PYTHONHASHSEED": "0"}
        command = *offline.PREFIX, corpus_python(), "program.py"
        with subprocess.Popen(
            command, cwd=folder, env=env, text=True, start_new_session=True, **pipes
        ) as process:
            try:
                output = process.communicate(timeout=TIMEOUT)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, *output)


def verdict_on(got, expected):
    if got.returncode:
        return "error" if re.search(REFUSAL, got.stderr) else "silent"
    if got.stdout != expected.stdout:
        return "named" if re.search(LOSS, got.stderr) else "silent"
    is_noisy = got.stderr.count("Traceback") > expected.stderr.count("Traceback")
    return "silent" if is_noisy else "right"


def judge_all(notebook):
    expected = run(script(notebook, len(notebook.cells)))
    if expected.returncode:
        raise BrokenNotebook(f"it fails as a script: {expected.stderr.strip()[-300:]}")
    runs = {}
    for variant, first in FIRST_IN_A_BLOCK.items():
        got = run(script(notebook, first))
        texts = {"expected": expected.stdout, "got": got.stdout, "stderr": got.stderr[-2000:]}
        runs[variant] = Judgement(verdict_on(got, expected), sections(texts))
    return runs
