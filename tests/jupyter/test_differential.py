"""The same cells on ipykernel and on afresh. docs/compatibility.md lists what is normalised."""

import json
import re
from difflib import unified_diff

import pytest

from client import TIMEOUT, Kernel, ipykernel_spec, plain
from differential_cells import CELLS, SET_UP

REQUESTS = [
    ("complete", ("doub", 4)),
    ("complete", ("'🐍' + os.path.jo", 16)),
    ("complete", ("%time", 5)),
    ("inspect", ("len", 3)),
    ("inspect", ("nothing_here", 3)),
    ("is_complete", ("for i in x:",)),
    ("is_complete", ("1 +* 2",)),
    ("comm_info", ("no such target",)),
]


def cell_frames(traceback):
    """The frames in cells, and the last line. Each kernel has frames of its own as well."""
    text = plain("\n".join(traceback))
    frames = re.findall(r"Cell In\[\d+\](?:, line |:)\d+", text)
    return len(frames), frames[-1:], text.strip().splitlines()[-1:]


def normalise(content):
    content = {key: value for key, value in content.items() if key != "engine_info"}
    if "traceback" in content:
        content["traceback"] = cell_frames(content["traceback"])
    return content


class Recorder:
    def __init__(self, kernel):
        self.kernel = kernel
        self.ids = {}

    def answer_prompt(self):
        prompt = self.kernel.client.get_stdin_msg(timeout=TIMEOUT)
        self.kernel.client.input("typed é")
        return prompt["content"]

    def run(self, code):
        msg_id = self.kernel.send(code, allow_stdin=True, stop_on_error=False)
        prompt = self.answer_prompt() if re.search(r"\? '\)", code) else None
        result = self.kernel.collect(msg_id)
        messages = []
        for message in result.messages:
            kind, content = message["msg_type"], normalise(message["content"])
            last = messages[-1] if messages else {}
            if kind == "stream" and last.get("name") == content["name"]:
                last["text"] += content["text"]
            else:
                buffers = [bytes(buffer).hex() for buffer in message["buffers"]]
                messages.append({"kind": kind, "buffers": buffers, **content})
        return self.without_ids({"reply": normalise(result.reply), "iopub": messages, "in": prompt})

    def ask(self, request, arguments):
        client = self.kernel.client
        msg_id = getattr(client, request)(*arguments)
        return self.without_ids(self.kernel.collect(msg_id).reply)

    def without_ids(self, record):
        text = json.dumps(record, sort_keys=True).replace(
            json.dumps(str(self.kernel.folder))[1:-1], "FOLDER"
        )
        text = re.sub(r"[0-9a-f]{8}-[0-9a-f]{24}_\d+_\d+", "MESSAGE", text)
        text = re.sub(
            r"[0-9a-f]{32}", lambda m: self.ids.setdefault(m[0], f"ID{len(self.ids)}"), text
        )
        return json.loads(re.sub(r"\b\d+\.py", "CELL", text))


def lines(record):
    return json.dumps(record, indent=1).splitlines()


def record(folder, spec, reset):
    kernel = Kernel(folder, spec=spec)
    try:
        recorder = Recorder(kernel)
        kernel.make_unclean() if spec is None else kernel.run("pass")  # so that all is carried
        for code in SET_UP:
            assert recorder.run(code)["reply"]["status"] == "ok", code
        records = {}
        for phase in ("before", "after"):
            records[phase] = [recorder.run(code) for code in CELLS]
            records[phase] += [recorder.ask(*request) for request in REQUESTS]
            if phase == "before":
                kernel.run(reset)
        return records, kernel.status()["generation"] if spec is None else None
    finally:
        kernel.stop(now=True)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    theirs, _ = record(tmp_path_factory.mktemp("ipykernel"), ipykernel_spec(), "pass")
    ours, resets = record(tmp_path_factory.mktemp("afresh"), None, "%reset_gpu")
    assert resets == 1
    return ours, theirs


@pytest.mark.parametrize("phase", ["before", "after"])
def test_messages_match_ipykernels(records, phase):
    ours, theirs = records
    differences = [
        "\n".join([repr(cell), *unified_diff(lines(other), lines(one), "ipykernel", "afresh")])
        for cell, one, other in zip(CELLS + REQUESTS, ours[phase], theirs[phase], strict=True)
        if one != other
    ]
    if differences:
        pytest.fail("\n".join(differences), pytrace=False)
