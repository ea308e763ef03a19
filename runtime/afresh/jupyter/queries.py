"""Answers to the requests that run no cell: completion, help, history and the like."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from IPython.core import release

import afresh
from afresh.jupyter import comms
from afresh.jupyter.parsing import field
from afresh.process.channel import Json

if TYPE_CHECKING:
    from afresh.jupyter.shell import ZMQInteractiveShell


def kernel_info() -> Json:
    return {
        "status": "ok",
        "protocol_version": "5.4",
        "implementation": "afresh",
        "implementation_version": afresh.__version__,
        "banner": f"Python {sys.version.split()[0]}, IPython {release.version}, "
        f"afresh {afresh.__version__}\n%reset_gpu frees the GPU and keeps your data.\n",
        "language_info": {
            "name": "python",
            "version": sys.version.split()[0],
            "mimetype": "text/x-python",
            "file_extension": ".py",
            "codemirror_mode": {"name": "ipython", "version": 3},
            "pygments_lexer": "ipython3",
            "nbconvert_exporter": "python",
        },
        "help_links": [],
        "supported_features": ["debugger"],
        "debugger": True,
    }


def answer(shell: "ZMQInteractiveShell", kind: str, content: Json | None) -> Json:
    if kind == "history_request":
        return _history(shell, content)
    if kind == "comm_info_request":
        return _comm_info(field(content, "target_name", str, None))
    if kind == "connect_request":
        return _ports(shell.parent)
    code = field(content, "code", str)
    if kind == "is_complete_request":
        status, indent = shell.input_transformer_manager.check_complete(code)
        return {"status": status} | ({"indent": " " * indent} if status == "incomplete" else {})
    cursor = field(content, "cursor_pos", int, None)
    if kind == "complete_request":
        return complete(shell, code, cursor)
    return inspect(shell, code, cursor, field(content, "detail_level", int, 0))


def _within(code: str, cursor: int | None) -> int:
    return len(code) if cursor is None else max(0, min(cursor, len(code)))


def complete(shell: "ZMQInteractiveShell", code: str, cursor: int | None) -> Json:
    from IPython.core.completer import provisionalcompleter, rectify_completions

    cursor = _within(code, cursor)
    with provisionalcompleter():
        found = list(rectify_completions(code, shell.Completer.completions(code, cursor)))
    details = [
        {"start": c.start, "end": c.end, "text": c.text, "type": c.type, "signature": c.signature}
        for c in found
    ]
    return {
        "status": "ok",
        "matches": [completion.text for completion in found],
        "cursor_start": found[0].start if found else cursor,
        "cursor_end": found[0].end if found else cursor,
        "metadata": {"_jupyter_types_experimental": details},
    }


def inspect(shell: "ZMQInteractiveShell", code: str, cursor: int | None, detail: int) -> Json:
    from IPython.utils.tokenutil import token_at_cursor

    shell.finish_starting()
    try:
        data = shell.object_inspect_mime(token_at_cursor(code, _within(code, cursor)), detail)
    except KeyError:
        return {"status": "ok", "found": False, "data": {}, "metadata": {}}
    if not shell.enable_html_pager:
        data.pop("text/html", None)
    return {"status": "ok", "found": True, "data": data, "metadata": {}}


def _ports(app: Any) -> Json:
    fields = json.loads(Path(app.connection_file).read_bytes())
    return {"status": "ok"} | {name: port for name, port in fields.items() if "_port" in name}


def _comm_info(target: str | None) -> Json:
    found = {
        comm_id: {"target_name": comm.target_name}
        for comm_id, comm in comms.manager.comms.copy().items()
        if target in (None, comm.target_name)
    }
    return {"status": "ok", "comms": found}


def _history(shell: "ZMQInteractiveShell", content: Json | None) -> Json:
    history = shell.history_manager
    access, count = field(content, "hist_access_type", str), field(content, "n", int, None)
    form = {name: field(content, name, bool, False) for name in ("raw", "output")}
    if access == "tail":
        lines = history.get_tail(10 if count is None else count, include_latest=True, **form)
    elif access == "range":
        session, start = field(content, "session", int, 0), field(content, "start", int, 0)
        lines = history.get_range(session, start, field(content, "stop", int, None), **form)
    elif access == "search":
        pattern, unique = field(content, "pattern", str, "*"), field(content, "unique", bool, False)
        lines = history.search(pattern, n=count, unique=unique, **form)
    else:
        raise ValueError('the request\'s "hist_access_type" must be range, tail or search')
    # IPython numbers the current session 0 in a range, and by its real number elsewhere.
    current = history.session_number
    return {"status": "ok", "history": [(session or current, *rest) for session, *rest in lines]}
