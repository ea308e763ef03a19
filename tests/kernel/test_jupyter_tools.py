"""Jupyter's own conformance suite, and its console."""

import json
import os
import sys

import jupyter_kernel_test
import pexpect
import pytest

from client import TIMEOUT, afresh_spec


@pytest.fixture(scope="module", autouse=True)
def kernelspec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jupyter")
    (folder / "kernels/afresh").mkdir(parents=True)
    (folder / "kernels/afresh/kernel.json").write_text(json.dumps(afresh_spec()))
    with pytest.MonkeyPatch.context() as patch:
        for variable in "JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR":
            patch.setenv(variable, str(folder))
        yield


class TestConformance(jupyter_kernel_test.KernelTests):
    kernel_name = "afresh"
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('oops', file=sys.stderr)"
    completion_samples = [{"text": "zi", "matches": {"zip"}}]
    complete_code_samples = ["1", "print('hello')", "def f(x):\n  return x * 2\n\n"]
    incomplete_code_samples = ["print('''hello", "def f(x):\n  x * 2"]
    invalid_code_samples = ["import = 7q"]
    code_page_something = "zip?"
    code_generate_error = "raise ValueError"
    code_execute_result = [{"code": "1 + 2 + 3", "result": "6"}]
    code_display_data = [
        {"code": "from IPython.display import HTML; display(HTML('<b>a</b>'))", "mime": "text/html"}
    ]
    code_history_pattern = "1 + 2*"
    supported_history_operations = ("tail", "range", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"


class TestWelcome(jupyter_kernel_test.IopubWelcomeTests):
    kernel_name = "afresh"
    support_iopub_welcome = True

    def setUp(self):
        """A client that subscribes very early is sent the "starting" status before its welcome."""
        client = self.km.client()
        client.start_channels(iopub=False)
        client.kernel_info(reply=True, timeout=TIMEOUT)
        client.stop_channels()


def test_console_runs_resets_and_takes_ctrl_c(tmp_path):
    arguments = ["-m", "jupyter", "console", "--kernel", "afresh", "--no-confirm-exit"]
    settings = {"TERM": "dumb", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with pexpect.spawn(
        sys.executable,
        arguments,
        cwd=tmp_path,
        env=os.environ | settings,
        timeout=TIMEOUT,
        encoding="utf-8",
    ) as console:

        def enter(number, line):
            console.expect_exact(f"In [{number}]")
            console.sendline(line)

        enter(1, "import time; kept = 6 * 7")
        enter(2, "print('sleep' + 'ing'); time.sleep(1000)")
        console.expect_exact("sleeping")
        console.sendintr()
        console.expect_exact("KeyboardInterrupt")
        enter(3, "%reset_gpu")
        console.expect_exact("Reset 1 took")
        enter(4, "kept")
        console.expect_exact("42")
        enter(5, "exit")
        console.expect(pexpect.EOF)
    assert console.exitstatus == 0
