"""Each kind of request, and the order of what comes back."""

import pytest

from client import TIMEOUT, Kernel


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("requests"))
    yield kernel
    kernel.stop()


def prompt(kernel):
    return kernel.client.get_stdin_msg(timeout=TIMEOUT)["content"]


def test_a_cells_messages_come_in_order(kernel):
    result = kernel.run("print(end='a'); display('b'); 'c'")
    kinds = ["status", "execute_input", "stream", "display_data", "execute_result", "status"]
    assert [message["msg_type"] for message in result.messages] == kinds
    counts = {c["execution_count"] for c in result.of_type("execute_input", "execute_result")}
    assert counts == {result.reply["execution_count"]}


def test_only_cells_that_are_stored_count(kernel):
    count = kernel.run("1").reply["execution_count"]
    assert not kernel.run("2", silent=True).of_type("execute_input", "execute_result")
    assert kernel.run("3", store_history=False).text == "3"
    assert kernel.run("4").reply["execution_count"] == count + 1
    tail = kernel.collect(kernel.client.history(hist_access_type="tail", n=2)).reply["history"]
    assert [(line, code) for _, line, code in tail] == [(count, "1"), (count + 1, "4")]


def test_user_expressions_fail_one_by_one(kernel):
    found = kernel.run("n = 2", user_expressions={"good": "n * 2", "bad": "1 / 0"}).reply
    assert found["user_expressions"]["good"]["data"]["text/plain"] == "4"
    assert found["user_expressions"]["bad"]["ename"] == "ZeroDivisionError"


def test_a_display_can_be_updated(kernel):
    result = kernel.run("display('old', display_id=True).update('new')")
    old, new = result.of_type("display_data", "update_display_data")
    assert old["transient"] == new["transient"] and new["data"]["text/plain"] == "'new'"


@pytest.mark.parametrize(("stop_on_error", "fate"), [(True, "aborted"), (False, "ok")])
def test_an_error_aborts_the_cells_behind_it(kernel, stop_on_error, fate):
    failing = kernel.send("ran = False; input(); 1 / 0", stop_on_error=stop_on_error)
    prompt(kernel)
    waiting = kernel.send("ran = True")
    question = kernel.client.is_complete("1")
    # A round trip that overtakes them gives the two time to reach the kernel's queue.
    kernel.client.control_channel.send(kernel.client.session.msg("kernel_info_request"))
    kernel.client.get_control_msg(timeout=TIMEOUT)
    kernel.client.input("")
    assert kernel.collect(failing).of_type("error")[0]["ename"] == "ZeroDivisionError"
    replies = {}
    while question not in replies or waiting not in replies:
        reply = kernel.client.get_shell_msg(timeout=TIMEOUT)
        replies[reply["parent_header"]["msg_id"]] = reply["content"]["status"]
    assert (replies[waiting], replies[question]) == (fate, "complete")
    assert kernel.value("ran") == (fate == "ok")


def test_completion_counts_code_points(kernel):
    kernel.run("unusual_name = 1")
    reply = kernel.collect(kernel.client.complete("'😀'; unusual_n")).reply
    assert (reply["matches"], reply["cursor_start"]) == (["unusual_name"], 5)


def test_inspection(kernel):
    assert (
        "number of items"
        in kernel.collect(kernel.client.inspect("len")).reply["data"]["text/plain"]
    )
    assert not kernel.collect(kernel.client.inspect("no_such_name")).reply["found"]


def test_comm_info_lists_open_comms(kernel):
    kernel.run("import comm; opened = comm.create_comm(target_name='mine')")
    comms = kernel.collect(kernel.client.comm_info("mine")).reply["comms"]
    assert comms == {kernel.value("opened.comm_id"): {"target_name": "mine"}}
    assert kernel.collect(kernel.client.comm_info("other")).reply["comms"] == {}


def test_a_password_is_asked_for_as_one(kernel):
    msg_id = kernel.send("import getpass; secret = getpass.getpass('key: ')")
    assert prompt(kernel) == {"prompt": "key: ", "password": True}
    kernel.client.input("é")
    kernel.collect(msg_id)
    assert kernel.value("secret") == "é"


def test_input_fails_where_it_is_not_allowed(kernel):
    assert kernel.execute("input()", allow_stdin=False).ename == "StdinNotImplementedError"


def test_input_can_be_ended_and_interrupted(kernel):
    msg_id = kernel.send("input()")
    prompt(kernel)
    kernel.client.input("\x04")
    assert kernel.collect(msg_id).ename == "EOFError"
    msg_id = kernel.send("input()")
    prompt(kernel)
    kernel.manager.interrupt_kernel()
    assert kernel.collect(msg_id).ename == "KeyboardInterrupt"


def test_a_second_client_sees_output_and_gets_its_own_replies(kernel):
    other = kernel.connect(session=type(kernel.client.session)(key=kernel.client.session.key))
    try:
        reply = other.execute("print('from the other')", reply=True, timeout=TIMEOUT)
        kernel.wait_for_output(reply["parent_header"]["msg_id"], "from the other")
    finally:
        other.stop_channels()
