"""The visual debugger, by the requests that JupyterLab and VS Code send."""

import os
import signal
import stat

import psutil
import pytest

from client import ipykernel_spec, wait_until
from debugging import DebugClient

FUNCTION = """\
def scale(values, factor):
    scaled = [factor * 2]
    scaled += values
    return scaled"""


@pytest.fixture
def debugger(kernel):
    return DebugClient(kernel).start()


def lines_stopped_at(debugger, code, command):
    cell, lines = debugger.kernel.send(code), []
    while debugger.stops(cell):
        lines.append(debugger.stop()["line"])
        debugger.go(command)
    assert debugger.finish(cell).reply["status"] == "ok"
    return lines


def a_session(kernel):
    """Returns all that a user would have seen."""
    kernel.run(FUNCTION)  # before the debugger is on
    debugger, seen = DebugClient(kernel).start(), []
    defined = debugger.mark(FUNCTION, 2)
    code = "\n\nfrom IPython.display import HTML\npage = HTML('<b>é</b>')\nout = scale([1], 3)\nout"
    called = debugger.mark(code, 5)
    cell = kernel.send(code)

    def note(frame):
        place = {defined: "defined", called: "called"}[frame["source"]["path"]]
        seen.append((debugger.why["reason"], place, frame["name"], frame["line"]))
        return frame

    note(debugger.stop())
    note(debugger.step("stepIn"))
    frame = note(debugger.step())
    seen.append([f["name"] for f in debugger.stack()][:2])
    found = debugger.locals(frame)
    seen += [(name, v["type"], v["value"]) for name, v in found.items()]
    seen.append(debugger.children(found["scaled"])["0"]["value"])
    seen.append(debugger.evaluate(frame, "factor + 1"))
    seen.append(debugger.ask("richInspectVariables", variableName="page", frameId=frame["id"]))
    copy = {"srcVariableName": "scaled", "dstVariableName": "kept", "srcFrameId": frame["id"]}
    debugger.ask("copyToGlobals", **copy)
    seen.append(debugger.ask("source", source={"path": defined}, sourceReference=0))
    info = debugger.ask("debugInfo")
    seen.append([1 in info.pop("stoppedThreads"), [b["breakpoints"] for b in info["breakpoints"]]])
    assert called.startswith(info.pop("tmpFilePrefix")) and info.pop("breakpoints")
    seen += [info, os.path.basename(called)]
    note(debugger.step("stepOut"))
    debugger.go()
    seen.append(debugger.finish(cell).text)

    panel = debugger.panel()
    seen += [(name, panel[name]["value"]) for name in ("kept", "out")]
    seen.append(sorted(name for name in panel if not name.startswith("_")))
    seen.append(debugger.children(panel["kept"])["1"]["value"])
    seen.append(debugger.ask("richInspectVariables", variableName="page"))
    seen.append([m["path"] for m in debugger.ask("modules")["modules"] if m["name"] == "json"])
    return seen


def test_a_session_shows_what_it_does_on_ipykernel(start_kernel):
    assert a_session(start_kernel()) == a_session(start_kernel(spec=ipykernel_spec()))


def test_it_is_free_and_clean_while_it_is_off(kernel):
    debugger = DebugClient(kernel)
    cell = kernel.send("input()")
    kernel.client.get_stdin_msg(timeout=60)
    assert not debugger.ask("debugInfo")["isStarted"]  # as JupyterLab asks, however busy
    kernel.client.input("")
    debugger.finish(cell)
    folder = debugger.ask("debugInfo")["tmpFilePrefix"]
    assert not os.path.exists(folder) and kernel.status()["clean"]
    assert kernel.value("[m for m in __import__('sys').modules if 'debugpy' in m]") == []
    assert "off" in debugger.attempt("threads")["message"]

    for _ in range(2):
        debugger.start()
        debugger.mark("x = 1", 1)
        cell = kernel.send("x = 1")
        debugger.stop(cell)
        debugger.ask("disconnect", terminateDebuggee=True)
        assert debugger.finish(cell).reply["status"] == "ok"
        wait_until(lambda: kernel.status()["clean"], "the engine's threads to end")
        assert debugger.ask("debugInfo")["breakpoints"] == []
        debugger.run("x = 1")
        assert kernel.value("__import__('sys').gettrace()") is None
        assert kernel.reset()["problems"] == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_other_user_can_reach_it_and_it_leaves_nothing(kernel, ending):
    def listening():
        processes = psutil.Process(kernel.pid), *kernel.descendants()
        return {c.laddr for p in processes for c in p.net_connections("all") if c.laddr}

    before = listening()
    debugger = DebugClient(kernel).start()
    folder = os.path.dirname(debugger.mark("secret = 1", 1))
    assert listening() == before
    assert stat.S_IMODE(os.stat(folder).st_mode) == 0o700
    os.chmod(folder, 0o777)
    assert "other users" in debugger.attempt("dumpCell", code="1")["message"]
    os.kill(kernel.pid, ending)
    wait_until(lambda: not os.path.exists(folder), "the cells' files to go")


@pytest.mark.parametrize("event", ["%reset_gpu", "import os; os.abort()"])
def test_breakpoints_survive(kernel, debugger, event):
    debugger.mark(FUNCTION, 3, condition="factor == 2")
    debugger.run(FUNCTION)
    debugger.run("pairs = (scale([n], 1) for n in range(3)); next(pairs)")
    before = debugger.ask("debugInfo")
    for _ in range(2):
        debugger.run(event)
        report = kernel.status()["last_reset"]
        assert not (report["released"] or report["problems"] or report["notes"]), report
        assert debugger.ask("debugInfo") == before
        cell = kernel.send("scale([], 1)\nscale(next(pairs), 2)")
        assert debugger.evaluate(debugger.stop(cell), "factor") == "2"
        assert debugger.why["threadId"] == 1
        debugger.go()
        assert debugger.finish(cell).reply["status"] == "ok"


LOOP = """\
total = 0
for fold in range(2):
    total += max(
        fold, 1)
    %reset_gpu --quiet
    if fold == 0:
        continue
    total += 10
total"""


def test_breakpoints_in_a_cell_that_resets(debugger):
    debugger.mark(LOOP, 5, 7, 8, 9)
    assert lines_stopped_at(debugger, LOOP, "continue") == [5, 7, 5, 8, 9]


@pytest.mark.parametrize(
    "code",
    [
        "%%time\n\nx = 1\n%reset_gpu\nx = 2",
        "\n\nx = 1\n%time %reset_gpu\nx = 2",
        "import afresh\nwith afresh.gpu_scope():\n    x = 1\n\nx = 2",
    ],
)
def test_breakpoints_around_other_resets(debugger, code):
    debugger.mark(code, 3, 5)
    assert lines_stopped_at(debugger, code, "continue") == [3, 5]


def test_a_scope_that_needs_a_fork_says_that_the_debugger_is_in_the_way(debugger):
    result = debugger.run("import afresh\ndef fit():\n    with afresh.gpu_scope(): pass\nfit()")
    assert result.ename == "ResetError" and "the debugger is on. Turn it off" in result.evalue


def test_stepping_goes_through_a_reset_and_ends_with_the_cell(kernel, debugger):
    debugger.run("%%on_reset\nset_up = True")
    debugger.mark(LOOP, 1)
    expected = [1, 2, 2, 3, 4, 3, 5, 6, 7, 2, 3, 4, 3, 5, 6, 8, 9]
    assert lines_stopped_at(debugger, LOOP, "next") == expected
    assert debugger.run("total").text == "12"


def test_a_crash_at_a_breakpoint(kernel, debugger):
    debugger.run("import os; kept = 1")
    debugger.mark("lost = 2", 1)
    cell = kernel.send("lost = 2")
    frame = debugger.stop(cell)
    response = debugger.attempt("evaluate", expression="os.abort()", frameId=frame["id"])
    assert not response["success"] and "ended" in response["message"]
    assert debugger.finish(cell).ename == "ContextDied"
    debugger.event("continued")
    assert debugger.ask("debugInfo")["stoppedThreads"] == []
    assert lines_stopped_at(debugger, "lost = 2", "continue") == [1]


def test_an_interrupt_at_a_breakpoint(kernel, debugger):
    debugger.mark("x = 1", 1)
    for _ in range(2):
        cell = kernel.send("x = 1")
        debugger.stop(cell)
        kernel.manager.interrupt_kernel()
        assert debugger.finish(cell).ename == "KeyboardInterrupt"
        debugger.event("continued")
        assert debugger.ask("debugInfo")["stoppedThreads"] == []


def test_it_stops_at_the_users_exceptions_and_no_others(kernel, debugger):
    debugger.ask("setExceptionBreakpoints", filters=["raised"])
    for code in "%reset_gpu", "%gpu", "len?":
        assert debugger.run(code).reply["status"] == "ok"
    kernel.client.complete("import js")
    cell = kernel.send("x = 1\n{}['key']")
    assert debugger.stop(cell)["line"] == 2 and debugger.why["reason"] == "exception"
    assert debugger.ask("exceptionInfo", threadId=1)["exceptionId"] == "KeyError"
    debugger.go()
    assert debugger.finish(cell).ename == "KeyError"


def test_threads_awaits_pauses_and_breakpoint_calls(kernel, debugger):
    debugger.mark(FUNCTION, 2)
    debugger.run(FUNCTION)
    cell = kernel.send("import asyncio\nawait asyncio.to_thread(scale, [], 4)")
    assert debugger.evaluate(debugger.stop(cell), "factor") == "4"
    debugger.go()
    assert debugger.finish(cell).text == "[8]"

    assert lines_stopped_at(debugger, "x = 1\nbreakpoint()\nx = 2", "continue") in ([2], [3])

    cell = kernel.send("go = True\nprint('looping')\nwhile go:\n    x = 1")
    kernel.wait_for_output(cell, "looping")
    debugger.ask("pause", threadId=1)
    frame = debugger.stop(cell)
    debugger.ask("setExpression", expression="go", value="False", frameId=frame["id"])
    debugger.go()
    assert debugger.finish(cell).reply["status"] == "ok"


def test_requests_that_cross_a_step_are_all_responded_to(kernel, debugger):
    debugger.mark("x = 1", 1)
    for _ in range(10):
        cell = kernel.send("x = 1")
        frame = debugger.stop(cell)
        sent = [
            debugger.send("next", threadId=1),
            debugger.send("evaluate", expression="1", frameId=frame["id"]),
            debugger.send("continue", threadId=1),
        ]
        assert [debugger.response(message)["success"] for message in sent][::2] == [True, True]
        assert debugger.finish(cell).reply["status"] == "ok"


def test_other_processes_run_past_breakpoints(debugger):
    debugger.mark(FUNCTION, 2)
    debugger.run(FUNCTION)
    forked = "with __import__('multiprocessing').get_context('fork').Pool(1) as pool:\n"
    assert debugger.run(f"{forked}    print(pool.apply(scale, ([], 1)))").stdout == "[2]\n"
    assert debugger.run("import afresh; afresh.isolated(scale)([], 2)").text == "[4]"


def test_the_panel_neither_holds_a_variable_nor_wakes_one(kernel, debugger):
    debugger.run("import weakref\nclass Model: pass\nmodel = Model(); watch = weakref.ref(model)")
    assert "model" in debugger.panel()
    assert debugger.run("del model; print(watch())").stdout == "None\n"

    debugger.run("import jax; ones = jax.numpy.ones(2); nested = [ones]")
    debugger.run("%reset_gpu")
    panel = debugger.panel()
    assert "in RAM" in panel["ones"]["value"] and "in RAM" in panel["nested"]["value"]
    debugger.mark("pass", 1)
    cell = kernel.send("pass")
    assert "in RAM" in debugger.locals(debugger.stop(cell))["ones"]["value"]
    debugger.go()
    debugger.finish(cell)
    assert debugger.run("int(ones.sum())").text == "2"


def test_vs_codes_run_by_line(kernel):
    """It sets no breakpoint before `initialized`, and steps in with only its own code traced."""
    debugger = DebugClient(kernel)
    capabilities = debugger.ask("initialize", clientID="vscode", adapterID="Python Kernel Debug")
    assert capabilities["supportsConfigurationDoneRequest"]
    attach = debugger.send("attach", name="a.ipynb", request="attach", justMyCode=True, __mode=0)
    debugger.event("initialized")
    assert debugger.response(attach)["success"]
    code = "import numpy\nones = numpy.ones(2)\nones.sum()"
    debugger.mark(code, 1)
    debugger.ask("setFunctionBreakpoints", breakpoints=[])
    debugger.ask("setExceptionBreakpoints", filters=["uncaught"])
    debugger.ask("configurationDone")
    assert [thread["name"] for thread in debugger.ask("threads")["threads"]] == ["MainThread"]
    assert lines_stopped_at(debugger, code, "stepIn") == [1, 2, 3]
    debugger.ask("disconnect", restart=False)
    debugger.event("terminated")
    assert [message for message in debugger.others if message["msg_type"] == "stream"] == []


def test_bad_requests_fail_and_spoil_nothing(debugger):
    for command, arguments, cause in [
        ("juggle", {}, "no command"),
        ("dumpCell", {"code": 1}, '"code" must be a str'),
        ("source", {"source": {"path": "/absent.py"}}, "no source"),
        ("richInspectVariables", {"variableName": "absent"}, "not defined"),
        ("copyToGlobals", {"dstVariableName": "a b"}, "name of a variable"),
        ("next", {"threadId": 1}, "no thread is stopped"),
        ("setBreakpoints", {}, "source"),
        ("setBreakpoints", {"source": {"path": "/a.py"}, "breakpoints": [{}]}, "line"),
        ("variables", {"variablesReference": 99}, "99"),
    ]:
        response = debugger.attempt(command, **arguments)
        assert not response["success"] and cause in response["message"], response
    debugger.mark("x = 1", 1)
    assert lines_stopped_at(debugger, "x = 1", "continue") == [1]


@pytest.mark.parametrize(("just_mine", "entered"), [(True, "<module>"), (False, "cpu_count")])
def test_a_step_enters_libraries_unless_told_not_to(start_kernel, tmp_path, just_mine, entered):
    (profile := tmp_path / ".ipython/profile_default").mkdir(parents=True)
    (profile / "ipython_kernel_config.py").write_text(f"c.Kernel.debug_just_my_code = {just_mine}")
    kernel = start_kernel()
    kernel.run("import psutil")
    debugger, code = DebugClient(kernel).start(), "psutil.cpu_count()\nx = 1"
    debugger.mark(code, 1)
    debugger.stop(kernel.send(code))
    assert debugger.step("stepIn")["name"] == entered
    debugger.go()
