"""What trials print goes where the program's own text would, wherever they are started."""

import shlex
import subprocess
import sys

import pytest

from client import TIMEOUT

UNCLEAN = "threading.Thread(target=time.sleep, args=(999,), daemon=True).start()"


@pytest.mark.parametrize("first", ["", UNCLEAN], ids=["clean", "unclean"])
def test_redirections_handlers_and_children(place, first):
    stdout, stderr = place.run(
        f"import afresh, contextlib, io, logging, subprocess, sys, threading, time, this\n{first}",
        """
        logging.basicConfig(format="%(message)s", force=True)
        say = afresh.isolated(lambda text: print(text))
        say("<before>")
        with contextlib.redirect_stdout(io.StringIO()) as caught:
            print("<ours>")
            say("<caught>")
        with open("log", "w") as file, contextlib.redirect_stdout(file):
            say("<filed>")
        assert caught.getvalue() == "<ours>\\n<caught>\\n" and open("log").read() == "<filed>\\n"
        say("<after>")
        afresh.isolated(lambda: logging.warning("<logged>"))()
        assert afresh.isolated(lambda: subprocess.call(["true"], stdout=sys.stdout))() == 0
        """,
    )
    assert [line for line in stdout.splitlines() if line[:1] == "<"] == ["<before>", "<after>"]
    assert stdout.count("The Zen of Python") == 1
    assert "<logged>" in stderr.splitlines() and "Logging error" not in stderr


@pytest.mark.parametrize("first", ["", UNCLEAN], ids=["clean", "unclean"])
@pytest.mark.parametrize("place", ["afresh", "ipykernel"], indirect=True)
def test_capture_catches_what_a_trial_displays(place, first):
    place.run(
        f"import afresh, threading, time\n{first}",
        "show = afresh.isolated(lambda value: display(value))",
        "%%capture caught\ndisplay(1); show(2); display(3)",
        "assert [output.data['text/plain'] for output in caught.outputs] == ['1', '2', '3']",
        "show(4)",
    )
    shown = [data for result in place.results for data in result.of_type("display_data")]
    assert [output["data"]["text/plain"] for output in shown] == ["4"]


@pytest.mark.parametrize("first", ["", UNCLEAN], ids=["clean", "unclean"])
def test_a_script_that_has_no_standard_streams(tmp_path, first):
    (tmp_path / "job.py").write_text(
        f"import afresh, sys, threading, time\n{first}\n"
        "sys.exit(afresh.isolated(lambda: print('unseen') or 7)())"
    )
    command = f"exec {shlex.quote(sys.executable)} job.py <&- >&- 2>&-"
    assert subprocess.run(command, shell=True, cwd=tmp_path).returncode == 7


def test_a_line_in_a_logs_buffer_is_not_blamed_on_the_result(kernel):
    kernel.run("""
import afresh, pandas as pd
log = open("log", "a")
def fit():
    print("begun", file=log)
    return pd.DataFrame({"loss": [1.5]})""")
    assert kernel.value("afresh.isolated(fit)().loss.tolist(), open('log').read()") == (
        [1.5],
        "begun\n",
    )


@pytest.mark.parametrize("first", ["", UNCLEAN], ids=["clean", "unclean"])
def test_a_trials_warnings_are_recorded_where_the_callers_are(place, first):
    _, stderr = place.run(
        f"import afresh, socket, threading, time, warnings\n{first}",
        """
        class Diverged(UserWarning): pass
        def fit(fails):
            warnings.warn(Diverged("too fast", 3))
            warnings.warn("ignored", FutureWarning)
            if fails:
                warnings.warn(Diverged("stuck", socket.socket()))
                raise KeyError
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", Diverged)
            afresh.isolated(fit)(False)
            try: afresh.isolated(fit)(True)
            except KeyError: pass
        assert [w.category for w in caught] == [Diverged, Diverged, UserWarning], caught
        assert caught[0].message.args == ("too fast", 3) and "stuck" in str(caught[2].message)
        assert caught[0].lineno == fit.__code__.co_firstlineno + 1
        afresh.isolated(lambda: warnings.warn("shown"))()
        """,
    )
    assert "UserWarning: shown" in stderr and "too fast" not in stderr


def test_a_trial_asks_for_input_if_its_own_cell_may(kernel):
    kernel.run("import afresh", allow_stdin=False)
    cell = kernel.send("name = afresh.isolated(lambda: input('Name? '))()", allow_stdin=True)
    assert kernel.client.get_stdin_msg(timeout=TIMEOUT)["content"]["prompt"] == "Name? "
    kernel.client.input("Ada")
    kernel.collect(cell)
    assert kernel.value("name") == "Ada"
