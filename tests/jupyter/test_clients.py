"""What clients and everyday IPython features need, beyond what the differential test compares."""

import json
import os
import re

import pytest

from client import TIMEOUT, afresh_spec, ipykernel_spec, plain, wait_until


def converse(kernel, code, answers):
    cell = kernel.send(code, allow_stdin=True)
    for answer in answers:
        kernel.client.get_stdin_msg(timeout=TIMEOUT)
        kernel.client.input(answer)
    return kernel.collect(cell)


def test_the_debugger_works_before_and_after_a_reset(kernel):
    kernel.run("def fail(secret): 1 / 0\ndef pause(secret):\n    breakpoint()\n    return secret")
    for _ in range(2):
        kernel.execute("fail(6)")
        assert "42" in plain(converse(kernel, "%debug", ["p secret * 7", "q"]).stdout)
        paused = converse(kernel, "pause(5)", ["p secret * 7", "c"])
        assert "35" in plain(paused.stdout) and paused.text == "5"
        assert converse(kernel, "breakpoint()\n'went on'", ["c"]).text == "'went on'"
        kernel.reset()


@pytest.mark.parametrize(
    ("answers", "lines"),
    [(["n", "", "", "", "c"], "4 5 2 3"), (["b 5", "c", "c", "cl 1", "c"], "5 5")],
    ids=["stepping", "a breakpoint"],
)
def test_the_debugger_goes_on_through_a_loop_that_resets(kernel, answers, lines):
    code = "seen = []\nfor i in range(2):\n  i or breakpoint()\n  %reset_gpu\n  seen.append(i)"
    shown = plain(converse(kernel, code, answers).stdout)
    stops = re.findall(r"(?m)^> .*\((\d+)\)(.*)", shown)
    assert {function for _, function in stops} == {"<module>()"}
    assert lines in " ".join(line for line, _ in stops)
    assert kernel.value("seen, __import__('sys').gettrace()") == ([0, 1], None)


@pytest.mark.parametrize(
    "code",
    [
        "breakpoint()",
        "import pdb; pdb.set_trace()",
        "from IPython.core.debugger import set_trace; set_trace()",
        "%debug",
    ],
)
def test_one_interrupt_leaves_pdb(kernel, code):
    for _ in range(2):
        kernel.execute("1 / 0")
        cell = kernel.send(code, allow_stdin=True)
        assert "ipdb" in kernel.client.get_stdin_msg(timeout=TIMEOUT)["content"]["prompt"]
        kernel.manager.interrupt_kernel()
        assert "KeyboardInterrupt" in kernel.collect(cell).stdout
        assert kernel.run("import sys; sys.gettrace() is None").text == "True"
        assert kernel.reset()["problems"] == []


def test_a_prompt_can_be_interrupted_and_is_refused_without_stdin(kernel):
    cell = kernel.send("input()", allow_stdin=True)
    kernel.client.get_stdin_msg(timeout=TIMEOUT)
    kernel.manager.interrupt_kernel()
    assert kernel.collect(cell).ename == "KeyboardInterrupt"
    assert kernel.execute("input()", allow_stdin=False).ename == "StdinNotImplementedError"


def test_an_interrupt_that_does_not_wake_the_waiting_thread_still_ends_a_prompt(kernel, tmp_path):
    code = """
import _thread, os, threading, time
def interrupt():
    while not os.path.exists("asked"): time.sleep(0.01)
    _thread.interrupt_main()
threading.Thread(target=interrupt).start()
input()"""
    cell = kernel.send(code, allow_stdin=True)
    kernel.client.get_stdin_msg(timeout=TIMEOUT)
    (tmp_path / "asked").touch()
    assert kernel.collect(cell).ename == "KeyboardInterrupt"


@pytest.mark.parametrize(
    "code",
    [
        "%%bash\necho started; exec sleep 600",
        "!echo started; sleep 600",
        "print('started')\nwhile True: pass",
        "print('started')\nawait asyncio.sleep(600)",
    ],
)
def test_an_interrupt_stops_shells_and_awaits(kernel, code):
    kernel.run("import asyncio")
    cell = kernel.send(code)
    kernel.wait_for_output(cell, "started")
    kernel.manager.interrupt_kernel()
    assert "on_interrupt" not in kernel.collect(cell).traceback
    assert kernel.run("await asyncio.wait_for(asyncio.sleep(0.01, 'fine'), 60)").text == "'fine'"
    assert kernel.status()["generation"] == 0


@pytest.mark.parametrize(
    "code", ["%%bash\necho hi", "!echo hi", "import asyncio\nawait asyncio.to_thread(print, 'hi')"]
)
def test_helper_threads_leave_the_context_clean(kernel, code):
    for _ in range(2):
        assert kernel.run(code).stdout.strip() == "hi"
        assert kernel.status()["why_not_clean"] is None
        kernel.reset()


def test_a_task_runs_between_cells_and_prints_to_its_own(kernel, tmp_path):
    first = kernel.send(
        "import asyncio, os\n"
        "async def work():\n"
        "    while not os.path.exists('go'): await asyncio.sleep(0.01)\n"
        "    print('done', 1, end='')\n"
        "task = asyncio.create_task(work())"
    )
    kernel.collect(first)
    kernel.run("pass")
    (tmp_path / "go").touch()
    assert kernel.next_message(first)["content"] == {"name": "stdout", "text": "done 1"}


@pytest.mark.parametrize("method, count", [("fork", 2), ("spawn", 1), ("forkserver", 1)])
def test_output_of_pool_workers_arrives_in_whole_lines(kernel, method, count):
    code = (
        "import multiprocessing\n"
        f"pool = multiprocessing.get_context({method!r}).Pool({count})\n"
        "pool.starmap(print, [('line', n) for n in range(50)], 1); pool.close(); pool.join()"
    )
    for _ in range(2):
        assert sorted(kernel.run(code).stdout.splitlines()) == sorted(
            f"line {n}" for n in range(50)
        )
        kernel.reset()


def test_autoreload_keeps_its_mode(kernel, tmp_path):
    module = tmp_path / "project.py"
    module.write_text("def version(): return 0\n")
    kernel.run("import project\nfrom project import version")
    kernel.make_unclean()
    kernel.run("%load_ext autoreload\n%autoreload 2")
    for number in (1, 2):
        kernel.reset()
        module.write_text(f"def version(): return {number}\n")
        os.utime(module, (0, module.stat().st_mtime + 10 * number))
        assert kernel.run("version(), project.version()").text == f"({number}, {number})"


def test_start_up_files_and_configuration_apply_once(start_kernel, tmp_path):
    profile = tmp_path / ".ipython/profile_default"
    (profile / "startup").mkdir(parents=True)
    (profile / "startup/00.py").write_text("with open('ran', 'a') as f: f.write('x')\nfirst = 1")
    (profile / "ipython_config.py").write_text("c.InteractiveShell.ast_node_interactivity = 'all'")
    (profile / "ipython_kernel_config.py").write_text("c.IPKernelApp.exec_lines = ['second = 2']")
    kernel = start_kernel()
    for _ in range(2):
        assert kernel.run("first\nsecond").text == "1\n2"
        kernel.reset()
    assert (tmp_path / "ran").read_text() == "x"


def test_pager_and_connection_magics(kernel):
    assert json.JSONDecoder().raw_decode(kernel.run("%connect_info").stdout)[0]["shell_port"] == (
        kernel.manager.shell_port
    )
    kernel.run("def helper(): 'Helps.'\n%reset_gpu")
    [page] = kernel.run("helper??").reply["payload"]
    assert "def helper" in plain(page["data"]["text/plain"])
    assert kernel.run("%man sh").reply["payload"][0]["source"] == "page"


def test_several_clients_reconnection_and_restart(kernel):
    kernel.run("x = 1")
    first = kernel.client
    second = kernel.manager.client()
    second.session = type(first.session)(key=first.session.key)
    second.start_channels()
    second.wait_for_ready(TIMEOUT)
    cell = second.execute("%reset_gpu\nprint(x)")
    kernel.wait_for_output(cell, "1")
    first.stop_channels()
    kernel.client = second
    assert kernel.collect(cell).stdout == "1\n"

    kernel.manager.restart_kernel()
    second.wait_for_ready(TIMEOUT)
    result = kernel.execute("x")
    assert (result.ename, result.reply["execution_count"]) == ("NameError", 1)


def test_vs_codes_launch_and_completion(start_kernel):
    spec = afresh_spec()
    spec["argv"][-2:] = ['--f="{connection_file}"', "--debug"]
    kernel = start_kernel(spec=spec)
    kernel.run("my_variable = 1\n%reset_gpu")
    hidden = kernel.send(
        "import threading\n"
        "handle = display({'text/plain': ''}, raw=True, display_id=True)\n"
        "def complete():\n"
        "    found = get_ipython().kernel.do_complete('my_var', 6)\n"
        "    help = get_ipython().kernel.do_inspect('len', 3, 0)\n"
        "    handle.update({'application/json': [found['matches'], help['found']]}, raw=True)\n"
        "threading.Thread(target=complete, daemon=True).start()",
        store_history=False,
    )
    while (message := kernel.next_message(hidden))["msg_type"] != "update_display_data":
        pass
    assert message["content"]["data"] == {"application/json": [["my_variable"], True]}
    assert kernel.run("pass").reply["execution_count"] == 2


def test_curve_encryption(start_kernel):
    kernel = start_kernel(transport_encryption="required")
    assert "curve_secretkey" in kernel.run("%connect_info").stdout
    assert kernel.run("x = 2\n%reset_gpu --quiet\nx").text == "2"


def test_unsupported_requests_are_not_advertised_and_are_answered(kernel):
    client = kernel.client
    info = kernel.collect(client.kernel_info()).reply
    assert (info["supported_features"], info["debugger"]) == (["debugger"], True)
    for kind in ("create_subshell", "list_subshell", "delete_subshell"):
        client.control_channel.send(client.session.msg(f"{kind}_request", {}))
        assert client.get_control_msg(timeout=TIMEOUT)["msg_type"] == f"{kind}_reply"


def test_exit_ends_the_kernel(kernel):
    assert kernel.run("exit()").reply["payload"] == [{"source": "ask_exit", "keepkernel": False}]
    wait_until(lambda: not kernel.manager.is_alive())


def test_cell_hooks_are_told_what_ipykernel_tells_them(start_kernel):
    def seen_by_hooks(kernel, code):
        kernel.run("""
seen = []
def note(given):
    info = getattr(given, "info", given)
    seen.append((info.cell_id, getattr(info, "cell_meta", None), info.store_history))
for event in "pre_run_cell", "post_run_cell": get_ipython().events.register(event, note)""")
        metadata = {"cellId": "a1", "tags": ["slow"]}
        message = kernel.client.session.msg(
            "execute_request", {"code": code, "silent": False}, metadata=metadata
        )
        kernel.client.shell_channel.send(message)
        kernel.collect(message["header"]["msg_id"])
        return kernel.value("seen[-2:]")

    expected = seen_by_hooks(start_kernel(spec=ipykernel_spec()), "pass")
    assert [cell_id for cell_id, *_ in expected] == ["a1", "a1"]
    assert seen_by_hooks(start_kernel(), "%reset_gpu") == expected
